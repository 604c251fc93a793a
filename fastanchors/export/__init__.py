"""What lets a model that calls the ops leave Python.

A recorded program holds each op as one node. Whatever takes the program further traces it again to
remove its side effects, and during that pass a call can be restated. No eager call comes near this.
"""

from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensorMode

from .._registration import by_name, library
from . import aotinductor, onnx


def register_rules() -> None:
    """For every op that exists by now. torch allows an op one rule, so all targets share it."""
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("fastanchors::"):
            torch.library.register_torch_dispatch(name, FunctionalTensorMode, _rule, lib=library)


def _rule(mode: Any, op: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if onnx.is_recording():
        form = onnx.form_of(op, by_name(op)(*args, **kwargs))
        with mode:
            return form()
    if aotinductor.is_compiling():
        given = by_name(op)(*args, **kwargs)
        with mode:
            if op in aotinductor.SUBSTITUTES:
                return aotinductor.SUBSTITUTES[op](**given)
            args, kwargs = aotinductor.passable(op, given)
    return mode.__torch_dispatch__(op, types, args, kwargs)
