"""Runs rounds of cases. A case is one call with its own arguments, and it must give the reference's
answer or a clear error. A round is a valid call, copies in other layouts, and mutations of it."""

import collections
import re

import torch
from torch.utils._pytree import tree_leaves

from ..support import backends, scenes
from ..support.arithmetic import KernelArithmetic
from ..support.layouts import LAYOUTS, map_tensors
from ..support.parity import assert_close, assert_identical
from ..support.problems import pick
from ..support.raw import RawCall
from .calls import GENERATORS, valid_call
from .mutations import mutated
from .oracle import answer

MUTATIONS = 8

_NAMES = [*GENERATORS, "nms", "detections", "detections"]
_CLEAR = re.compile(r"\w .*(must|cannot) ")


def run_round(seed, number):
    """Counts the round's cases by outcome. Its two arguments are all that it depends on."""
    rng, outcomes = scenes.seeded(seed, number), collections.Counter()
    first, *others = [backends.CPU_BACKENDS[i] for i in rng.permutation(len(backends.CPU_BACKENDS))]
    call = valid = valid_call(rng, _NAMES[number % len(_NAMES)])
    try:
        with backends.use(first):
            result = call()
            verify(call, result)
            outcomes["valid"] += 1
            for _ in range(MUTATIONS):
                call = mutated(rng, valid)
                outcomes[_try(call)] += 1
        for backend in others:
            call = RawCall(valid.name, {k: _stored(rng, v) for k, v in valid.arguments.items()})
            with backends.use(backend):
                assert_identical(call(), result, f"on {backend} against {first}")
            outcomes["repeated on other kernels and layouts"] += 1
    except Exception as error:
        raise AssertionError(f"seed {seed}, round {number}: {describe(call)}") from error
    return outcomes


def describe(call):
    def brief(tensor):
        return f"<{tensor.dtype} {list(tensor.shape)}>"

    return f"{call.name} {map_tensors(brief, call.arguments)}"


def _stored(rng, value):
    if isinstance(value, list) and value and isinstance(value[0], torch.Tensor):
        return [_stored(rng, level) for level in value]
    return pick(rng, *LAYOUTS)(value) if isinstance(value, torch.Tensor) else value


def _try(call):
    try:
        result = call()
    except ValueError as error:
        assert _CLEAR.search(str(error)), f"an unclear message: {error}"
        return "mutated and refused"
    verify(call, result)
    return "mutated and answered"


def verify(call, result):
    """Near a tie, only the reference under the kernels' own rounding can tell."""
    if call.name.endswith("backward"):
        return _verify_gradients(call, result)
    try:
        assert_close(result, answer(call))
    except AssertionError:
        with KernelArithmetic():
            exact = answer(call)
        assert_close(result, exact, 0)


def _verify_gradients(call, result):
    """autograd multiplies in another order, so only moderate numbers can be compared."""
    numbers = [x for x in tree_leaves(call.arguments) if isinstance(x, (float, torch.Tensor))]
    with KernelArithmetic():
        result, expected = tree_leaves(result), tree_leaves(answer(call))
    magnitudes = [torch.as_tensor(x, dtype=torch.float64).abs() for x in (*numbers, *expected)]
    if all(bool((x < 1e6).all()) for x in magnitudes):
        assert_close(result, expected, 1e-3 if result[0].dtype == torch.float32 else 1e-10)
    else:
        assert [(x.shape, x.dtype) for x in result] == [(x.shape, x.dtype) for x in expected]
