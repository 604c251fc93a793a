"""Refusing what acceleration would silently change: customised parts, scripting and tracing."""

from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn

import torch
from torch import nn


class Part(NamedTuple):
    """An object whose work is taken over, so that it has to be torchvision's own.

    Attributes:
        path: its dotted name within the accelerated module, or "" for that module.
        types: the classes whose behaviour is reproduced. Their subclasses may differ.
        methods: those that are no longer called.
    """

    path: str
    types: tuple[type, ...]
    methods: tuple[str, ...] = ()

    def check(self, owner: nn.Module, owner_name: str) -> None:
        part, name = self._find(owner, owner_name)
        if self.types and type(part) not in self.types:
            raise refusal(name, part, self.types)
        attributes = vars(part)
        for method in self.methods:
            if method in attributes:
                raise customised(f"{name}.{method}", "has been replaced")
        if self.path and (attributes.get("_forward_hooks") or attributes.get("_forward_pre_hooks")):
            raise customised(name, "has forward hooks")

    def check_class(self, owner: nn.Module, owner_name: str) -> None:
        """Users also customise a model by assigning to the methods of torchvision's classes."""
        part, name = self._find(owner, owner_name)
        for method in self.methods:
            # Unlike __module__, a function's globals are not copied by functools.wraps.
            origin = getattr(getattr(type(part), method), "__globals__", {}).get("__name__", "")
            if not origin.startswith(("torchvision.", "fastanchors.")):
                raise customised(f"{name}.{method}", "has been replaced in its class")

    def _find(self, owner: nn.Module, owner_name: str) -> tuple[Any, str]:
        if not self.path:
            return owner, owner_name
        return attrgetter(self.path)(owner), f"{owner_name}.{self.path}"


class Eager(nn.Module):
    """Refuses scripting, and tracing, which would fix the image size in the recorded program."""

    remedy: ClassVar[str]

    def check_eager(self) -> None:
        if torch.jit.is_tracing() or torch.onnx.is_in_onnx_export():
            self.__prepare_scriptable__()

    def __prepare_scriptable__(self) -> NoReturn:
        raise RuntimeError(
            f"{type(self).__name__} cannot be scripted, traced or exported to ONNX; {self.remedy}"
        )


class Accelerated(Eager):
    """The first base of each class that stands in for one of torchvision's."""

    remedy = "call fastanchors.compat.torchvision.restore(model) first"
    stock: ClassVar[type]
    parts: ClassVar[tuple[Part, ...]]

    if TYPE_CHECKING:  # the attributes come from torchvision's class, which has no type stubs

        def __getattr__(self, name: str) -> Any: ...

    @classmethod
    def check_parts(cls, module: nn.Module, name: str) -> None:
        for part in cls.parts:
            part.check(module, name)

    def check_call(self, name: str) -> None:
        """Runs before each forward pass, since parts can be replaced after ``accelerate``."""
        self.check_eager()
        self.check_parts(self, name)


def refusal(name: str, part: Any, types: tuple[type, ...]) -> TypeError:
    known = ", ".join(dict.fromkeys(known.__name__ for known in types))
    kind = type(part)
    return customised(name, f"is a {kind.__module__}.{kind.__qualname__} (known: {known})")


def customised(name: str, how: str) -> TypeError:
    return TypeError(
        f"{name} {how}, and acceleration covers only torchvision's own. Use that, or run the "
        "model unaccelerated: restore(model) undoes accelerate(model)"
    )
