"""With AVX-512, OpenVINO 2026.5 finds NaN greater than anything. It has "less" right."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ..._registration import Function

aten = torch.ops.aten

_MIRRORED: dict[Any, Any] = {aten.gt: torch.lt, aten.ge: torch.le}


class OnlyLess(TorchDispatchMode):
    """Turns each ``a > b`` on floating values into ``b < a``, and ``>=`` likewise."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.ops.higher_order.while_loop:
            goes_on, turn, *state = args
            return op(_within(goes_on), _within(turn), *state)
        mirrored = _MIRRORED.get(getattr(op, "overloadpacket", None))
        if mirrored is None or not args[0].is_floating_point():
            return op(*args, **kwargs or {})
        larger, smaller = args
        if not isinstance(smaller, Tensor):
            smaller = larger.new_full((), smaller)
        return mirrored(smaller, larger)


def _within(function: Function) -> Function:
    """A mode does not reach a loop's functions by itself."""

    def mirrored(*args: Tensor) -> Any:
        with OnlyLess():
            return function(*args)

    return mirrored
