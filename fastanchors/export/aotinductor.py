"""Restates a call, while AOTInductor compiles it, in the arguments that a package can pass.

A package hands an op None for an empty list of tensors or integers, and its own device for any
device. Its JSON has no infinity and no nested list. Exported programs keep the plain call.
"""

import functools
import math
import sys
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .. import _arguments
from .._library import ops
from .._ops.ssd_priors import grid_arguments, pairs

_LOST_WHEN_EMPTY = (torch.ListType.ofTensors(), torch.ListType.ofInts())


def is_compiling() -> bool:
    from torch._inductor.virtualized import V  # slow to import, unless a compiler has run

    return V.aot_compilation


def passable(op: Any, given: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """From all of a call's arguments by name, the ``args`` and ``kwargs`` of an equal call."""
    given = tree_map_only(float, _finite, given)
    if given.get("factors") == []:  # csrc/ops/detections.cpp knows this stand-in
        given["factors"] = [given["scores"][0].new_empty(0, dtype=torch.bool)]
    if given.get("classes") == []:
        given |= {"classes": None, "top_k": 0}
    if given.get("device") == torch.device("cpu"):
        given["device"] = None
    for argument in op._schema.arguments:
        may_be_lost = any([kind.isSubtypeOf(argument.type) for kind in _LOST_WHEN_EMPTY])
        if may_be_lost and given[argument.name] == []:
            raise ValueError(
                f"{argument.name} must not be empty, since AOTInductor cannot pass that to {op}"
            )
    return tuple([given.pop(a.name) for a in op._schema.arguments if not a.kwarg_only]), given


def _finite(value: float) -> float:
    return math.copysign(sys.float_info.max, value) if math.isinf(value) else value


def _ssd_priors(
    image_size: Any, feature_maps: Any, steps: Any, dtype: Any, device: Any, **given: Any
) -> Tensor:
    """Cell anchors are plain floats, so a dynamic image size divides the finished priors."""
    if _arguments.is_sequence(image_size):
        feature_maps, steps = pairs(feature_maps, "feature_maps"), pairs(steps, "steps")
    height, width = _arguments.pair(image_size, "image_size")
    sizes = _arguments.flat_sizes(feature_maps, "feature_maps")
    maps = [1] * len(feature_maps)  # only their number shapes the cells
    lists = maps, steps, given["min_sizes"], given["max_sizes"], given["aspect_ratios"]
    clip, offset = given["clip"], given["offset"]
    place = functools.partial(ops.grid_anchors.default, sizes, device=device)
    if type(height) is type(width) is int:
        return place(*grid_arguments(image_size, *lists, clip, offset), dtype=dtype)
    pixels = place(*grid_arguments(1, *lists, False, offset), dtype=torch.float64)
    priors = torch.stack([x / side for x, side in zip(pixels.unbind(1), [width, height] * 2)], 1)
    return (priors.clamp(0, 1) if clip else priors).to(dtype or torch.float32)


# The ops that are written in Python, which a package lacks, as calls of the C++ ops.
SUBSTITUTES = {ops.ssd_priors.default: _ssd_priors, ops.ssd_priors.pairs: _ssd_priors}
