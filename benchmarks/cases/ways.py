"""The other ways into a public function: its raw op, and under ``torch.compile``."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..case import Work, unchanged


class _OpRecorder(TorchDispatchMode):
    """Notes the arguments that a function hands to its op, so that no schema is repeated here."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace == "fastanchors":
            self.seen = op, args, kwargs or {}
        return op(*args, **(kwargs or {}))


def raw_op(work: Work) -> Work:
    """The public op, given the arguments that the function would work out."""
    calls = []
    for call in work.ours.calls:
        with _OpRecorder() as recorder:
            result = call()
        op, args, kwargs = recorder.seen
        calls.append(partial(op, *args, **kwargs))
    wrap = getattr(result, "_make", unchanged)
    ours = replace(work.ours, calls=calls, view=lambda outputs: work.ours.view(wrap(outputs)))
    return replace(work, ours=ours)


def compiled(work: Work) -> Work:
    torch.compiler.reset()
    run = torch.compile(lambda call: call(), fullgraph=True)
    calls = [partial(run, call) for call in work.ours.calls]
    for call in calls:
        call()
    return replace(work, ours=replace(work.ours, calls=calls, capturable=False))
