"""Calls of ``torch.ops.fastanchors``, as a schema spells them."""

import inspect
from typing import NamedTuple

import torch
from torch.overrides import TorchFunctionMode

import fastanchors
from fastanchors._arguments import FORM_COLUMNS


class RawCall(NamedTuple):
    """An op's name, such as ``nms`` or ``ssd_priors.pairs``, and every argument by name."""

    name: str
    arguments: dict

    @property
    def op(self):
        packet, _, overload = self.name.partition(".")
        return getattr(getattr(torch.ops.fastanchors, packet), overload or "default")

    def __call__(self):
        return self.op(**self.arguments)

    def changed(self, **arguments):
        return RawCall(self.name, self.arguments | arguments)


def op_names():
    """Every registered op, private ones too, but for the packed twins."""
    names = torch._C._dispatch_get_all_op_names()
    own = sorted(name.split("::")[1] for name in names if name.startswith("fastanchors::"))
    return [name for name in own if not is_packed(name)]


def is_packed(name):
    return RawCall(name, {}).op._schema.arguments[0].name == "settings"


def with_frames(name, args, kwargs):
    """Adds ``frames`` where the width of the boxes or anchors shows tubes."""
    function = getattr(fastanchors, name)
    signature = inspect.signature(function)
    if "frames" not in signature.parameters or "frames" in kwargs or kwargs.get("rotation"):
        return kwargs
    given = signature.bind_partial(*args, **kwargs).arguments
    rows = given.get("anchors", given.get("boxes", given.get("a")))
    columns = FORM_COLUMNS[given["coding"].anchor_form] if "coding" in given else 4
    if not isinstance(rows, torch.Tensor) or rows.dim() < 2 or not 0 < columns < rows.shape[-1]:
        return kwargs
    return kwargs | {"frames": rows.shape[-1] // columns}


class _Reached(Exception):
    pass


class _StopAtOp(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if getattr(function, "namespace", None) != "fastanchors":
            return function(*args, **(kwargs or {}))
        arguments = {item.name: item.default_value for item in function._schema.arguments}
        arguments |= dict(zip(arguments, args)) | (kwargs or {})
        raise _Reached(RawCall(function.name().split("::")[1], arguments))


def raw_call(function, /, *args, **kwargs):
    """The call that a public function would make."""
    try:
        with _StopAtOp():
            function(*args, **with_frames(function.__name__, args, kwargs))
    except _Reached as reached:
        return reached.args[0]
    raise AssertionError(f"{function.__name__} called no op")
