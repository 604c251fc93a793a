"""The kernels' rounding, for the reference.

torch's ``exp`` and the kernels' may differ in the last bit, which decides between scores that are
nearly equal. Under :class:`KernelArithmetic` the reference rounds as csrc/core/math.h does, so it
must give the same bits on any input, however small the margins.
"""

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

_LN2_HIGH, _LN2_LOW, _LOG2_E = 0.693359375, -2.121944400546905827679e-4, 1.442695040888963407360


def _polynomial(coefficients, x):
    value = np.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = value * x + coefficient
    return value


def _exp_near_zero(r):
    if r.dtype == np.float32:
        z = r * r
        high = z * 0.001381454 + (r * 0.008368745 + 0.04166839)
        return ((high * z + (r * 0.16666521 + 0.49999994)) * z + r) + 1
    series = [1.0]
    for power in range(1, 14):
        series.append(series[-1] / power)
    return _polynomial(series, r)


def _exp(x):
    limit = 105 if x.dtype == np.float32 else 747
    x = x.clip(-limit, limit)
    n = np.rint(x * _LOG2_E)
    rest = (x - n * _LN2_HIGH) - n * _LN2_LOW
    return np.ldexp(_exp_near_zero(rest), np.nan_to_num(n).astype(np.int32))


def _split_log(x):
    mantissa, exponent = np.frexp(x)
    low = mantissa < 0.7071067811865476
    f = np.where(low, 2 * mantissa, mantissa) - 1
    s = f / (f + 2)
    series = [2 / (2 * term + 1) for term in range(1, 5 if x.dtype == np.float32 else 11)]
    rest = f - s * (f - (s * s) * _polynomial(series, s * s))
    return (exponent - low).astype(x.dtype), np.where((x > 0) & np.isfinite(x), rest, np.log(x))


def _log(x):
    exponent, rest = _split_log(x)
    return (rest + exponent * _LN2_LOW) + exponent * _LN2_HIGH


def _log2(x):
    exponent, rest = _split_log(x)
    return exponent + rest * _LOG2_E


def _atan(x):
    steep = x > 1
    t = np.where(steep, 1 / x, x)
    for _ in range(2):
        t = t / (1 + np.sqrt(1 + t * t))
    series = [4 / (2 * term + 1) for term in range(5 if x.dtype == np.float32 else 11)]
    angle = _polynomial(series, -(t * t)) * t
    return np.where(steep, np.pi / 2 - angle, angle)


def _cosine_and_sine(x):
    wide = x.dtype == np.float64
    high, middle = ("0x1.921fb4p0", "0x1.4442dp-24") if wide else ("0x1.92p0", "0x1.fb4p-12")
    x = x.clip(-(2.0**22), 2.0**22)
    n = np.rint(x * 0.6366197723675814)
    r = (x - n * float.fromhex(high)) - n * float.fromhex(middle)
    r = r - n * (5.390302858158119e-15 if wide else 7.549789954891882e-8)

    def series(first, coefficient):
        terms = [coefficient]
        for power in range(first, 17 if wide else 9, 2):
            terms.append(terms[-1] / ((power + 1) * (power + 2)))
        return _polynomial(terms, -(r * r)) * (r * r)

    cos, sin = 1 - series(2, 1 / 2), r - series(3, 1 / 6) * r
    return np.where(n % 4 >= 2, -1, 1).astype(x.dtype) * np.where(n % 2, (-sin, cos), (cos, sin))


def _sum(x, axis):
    assert axis == -1
    runs = [x[..., first : first + 16].cumsum(-1)[..., -1] for first in range(0, x.shape[-1], 16)]
    return sum(runs)


def _softmax(x, axis):
    weights = _exp(x - x.max(axis, keepdims=True))
    return weights / _sum(weights, axis)[..., None]


_REPLACEMENTS = {
    torch.Tensor.atan: _atan,
    torch.Tensor.cos: lambda x: _cosine_and_sine(x)[0],
    torch.Tensor.sin: lambda x: _cosine_and_sine(x)[1],
    torch.Tensor.exp: _exp,
    torch.Tensor.log: _log,
    torch.Tensor.log2: _log2,
    torch.Tensor.sqrt: np.sqrt,
    torch.Tensor.sum: _sum,
    torch.Tensor.sigmoid: lambda x: 1 / (1 + _exp(-x)),
    torch.Tensor.softmax: _softmax,
}


class KernelArithmetic(TorchFunctionMode):
    """Replaces the values of the functions whose rounding IEEE 754 leaves open."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function not in _REPLACEMENTS or not result.is_floating_point():
            return result
        with np.errstate(all="ignore"):
            exact = torch.as_tensor(_REPLACEMENTS[function](args[0].detach().numpy(), *args[1:]))
        return result + (exact - result).detach() if result.requires_grad else exact
