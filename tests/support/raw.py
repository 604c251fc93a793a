"""Calls of ``torch.ops.fastanchors``, as a schema spells them."""

from typing import NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from .parity import with_frames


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
