"""Neighbouring floats, which turn one kind of comparison into another."""

import math

import torch

from . import _arguments

_FORMATS = {torch.float32: (24, -149), torch.float64: (53, -1074)}  # digits, least exponent
_AROUND_ZERO = {
    torch.float32: (-(2.0**-149), 2.0**-149),
    torch.float64: (math.nextafter(0, -1), math.nextafter(0, 1)),
}


def just_above(value: float, dtype: torch.dtype = torch.float32) -> float:
    """The smallest ``dtype`` number above ``value`` rounded to ``dtype``.

    ``min_size`` is inclusive, so ``just_above(s)`` gives a detector's ``> s``. Pass
    ``torch.float64`` for float64 inputs.
    """
    return _next(value, dtype, 1)


def just_below(value: float, dtype: torch.dtype = torch.float32) -> float:
    """The largest ``dtype`` number below ``value`` rounded to ``dtype``.

    Score and IoU thresholds are strict, so ``just_below(t)`` gives a detector's ``>= t``.
    """
    return _next(value, dtype, -1)


def _next(value: float, dtype: torch.dtype, direction: int) -> float:
    if dtype not in _FORMATS:
        raise ValueError(f"dtype must be torch.float32 or torch.float64, got {dtype}")
    value = _arguments.real(value, "value")
    if not math.isfinite(value):
        raise ValueError(f"value must be finite, got {value}")
    if value == 0:  # torch.set_flush_denormal(True) would round a computed neighbour to 0
        return _AROUND_ZERO[dtype][direction > 0]
    # Plain arithmetic, because a tensor's value could not be read under torch.compile or export.
    step = _spacing(value, dtype)
    rounded = round(value / step) * step
    return rounded + direction * _spacing(math.nextafter(rounded, direction * math.inf), dtype)


def _spacing(value: float, dtype: torch.dtype) -> float:
    digits, least = _FORMATS[dtype]
    return math.ldexp(1.0, max(math.frexp(value)[1] - digits, least) if value else least)
