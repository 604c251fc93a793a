"""The other ways into a public function: its raw op, and under ``torch.compile``."""

from dataclasses import replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..case import Work


class _OpRecorder(TorchDispatchMode):
    """Notes the arguments that a function hands to its op, so that no schema is repeated here."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace == "fastanchors":
            self.seen = op, args, kwargs or {}
        return op(*args, **(kwargs or {}))


def raw_op(work: Work) -> Work:
    """The public op, given the arguments that the function would work out."""
    with _OpRecorder() as recorder:
        result = work.ours.call()
    seen, args, kwargs = recorder.seen
    op = getattr(getattr(torch.ops.fastanchors, seen._opname.lstrip("_")), seen._overloadname)
    wrap = getattr(result, "_make", lambda outputs: outputs)
    ours = replace(
        work.ours,
        call=lambda: op(*args, **kwargs),
        view=lambda outputs: work.ours.view(wrap(outputs)),
    )
    return replace(work, ours=ours)


def compiled(work: Work) -> Work:
    torch.compiler.reset()
    call = work.ours.call
    ours = replace(work.ours, call=torch.compile(lambda: call(), fullgraph=True), capturable=False)
    return replace(work, ours=ours)
