"""Runs a public function on a device, and holds it to the reference and to the baseline kernels."""

import contextlib
import hashlib

import torch
from torch.utils._pytree import tree_leaves

import fastanchors
from fastanchors import reference

from . import backends
from .arithmetic import KernelArithmetic
from .layouts import FLOAT_DTYPES, LAYOUTS, map_tensors, needing_grad, to_device
from .raw import with_frames

TOLERANCE = {torch.float32: 2e-6, torch.float64: 1e-13, torch.float16: 0, torch.bfloat16: 0}

_FACTORIES = ("grid_anchors", "ssd_priors")
_expected = {}  # The reference is slow, and every backend asks it the same questions.


def run(device, name, /, *args, **kwargs):
    """The function's result for CPU arguments that are moved to ``device``, back on the CPU."""
    args, kwargs = to_device((args, with_frames(name, args, kwargs)), device)
    if name in _FACTORIES:
        kwargs["device"] = device
    result = getattr(fastanchors, name)(*args, **kwargs)
    assert all(tensor.device == device for tensor in tree_leaves(result))
    return map_tensors(torch.Tensor.cpu, result)


def check(device, name, /, *args, **kwargs):
    """As :func:`run`. Integers must equal the reference's, and floats be within ``TOLERANCE``."""
    return _check(device, name, args, kwargs, exactly=False)


def check_exactly(device, name, /, *args, **kwargs):
    """For inputs without a margin: all must equal the reference's under the kernels' rounding."""
    return _check(device, name, args, kwargs, exactly=True)


def check_layouts(device, name, /, *args, **kwargs):
    """:func:`check`, and the same bits however the tensors are stored."""
    expected = check(device, name, *args, **kwargs)
    for layout in [*LAYOUTS, needing_grad]:
        other_args, other_kwargs = map_tensors(layout, (args, kwargs))
        assert_identical(run(device, name, *other_args, **other_kwargs), expected, layout.__name__)
    return expected


def check_dtypes(device, name, /, *args, **kwargs):
    """Checks each dtype on all floating arguments at once, and on the first one alone."""
    for dtype in FLOAT_DTYPES:
        cast_args, cast_kwargs = map_tensors(
            lambda x, dtype=dtype: x.to(dtype) if x.is_floating_point() else x, (args, kwargs)
        )
        check_exactly(device, name, *cast_args, **cast_kwargs)
        check_exactly(device, name, cast_args[0], *args[1:], **kwargs)
        check_exactly(device, name, args[0], *cast_args[1:], **cast_kwargs)


def _check(device, name, args, kwargs, exactly):
    inputs = _fingerprint((args, kwargs))
    result = run(device, name, *args, **kwargs)
    assert _fingerprint((args, kwargs)) == inputs, "an input was written to"
    key = (name, exactly, inputs)
    if key not in _expected:
        with KernelArithmetic() if exactly else contextlib.nullcontext():
            plain = getattr(reference, name)(*args, **kwargs)
        with backends.use(backends.BASELINE) as cpu:
            _expected[key] = plain, run(cpu, name, *args, **kwargs)
    plain, baseline = _expected[key]
    assert_close(result, plain, 0 if exactly else None, "against the reference")
    assert_identical(result, baseline, "against the baseline kernels")
    return result


def _fingerprint(arguments):
    def digest(tensor):
        values = tensor.detach().reshape(-1).clone(memory_format=torch.contiguous_format)
        return tensor.shape, tensor.dtype, hashlib.sha1(values.view(torch.uint8).numpy()).digest()

    return repr(map_tensors(digest, arguments))


def _pairs(actual, expected, context):
    actual, expected = tree_leaves(actual), tree_leaves(expected)
    assert len(actual) == len(expected), context
    for place, (a, b) in enumerate(zip(actual, expected)):
        where = f"result {place} {context}"
        assert (a.shape, a.dtype) == (b.shape, b.dtype), (
            f"{where}: got {a.dtype} {list(a.shape)}, expected {b.dtype} {list(b.shape)}"
        )
        yield a.detach().cpu(), b.detach().cpu(), where


def _require(same, actual, expected, where):
    if not same.all():
        first = tuple((~same).nonzero()[0].tolist())
        raise AssertionError(
            f"{where}: {int((~same).sum())} of {same.numel()} values differ; at {first} got "
            f"{actual[first].item()!r}, expected {expected[first].item()!r}"
        )


def assert_close(actual, expected, tolerance=None, context=""):
    """Floats may differ by ``tolerance`` times the largest finite magnitude in their row, or 1."""
    for a, b, where in _pairs(actual, expected, context):
        if torch.equal(a, b):
            continue
        same = a == b
        if a.is_floating_point():
            scale = b.nan_to_num(0, 0, 0).abs().amax(-1, keepdim=True).clamp(min=1)
            allowed = TOLERANCE[a.dtype] if tolerance is None else tolerance
            same |= (a.isnan() & b.isnan()) | ((a - b).abs() <= allowed * scale)
        _require(same, a, b, where)


def assert_identical(actual, expected, context=""):
    """The same bits, but for a NaN's sign and payload, which processors choose."""
    for a, b, where in _pairs(actual, expected, context):
        same = a == b
        if a.is_floating_point():
            same = (same & (a.signbit() == b.signbit())) | (a.isnan() & b.isnan())
        _require(same, a, b, where)
