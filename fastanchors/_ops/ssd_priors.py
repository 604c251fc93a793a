"""SSD's priors, which are a grid of centre-form cell anchors in fractions of the image."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _arguments, _packing
from .. import _registration as register
from .._library import ops
from ..conventions.ssd import ssd_cells
from . import grid_anchors

_SIGNATURE = (
    " image_size, SymInt[] feature_maps, float[] steps, float[] min_sizes, float[] max_sizes, "
    "float[][] aspect_ratios, bool clip=True, *, float offset=0.5, ScalarType? dtype=None, "
    "Device? device=None) -> Tensor"
)
_LISTS = frozenset([list, tuple])


def ssd_priors(
    image_size: _arguments.Size,
    feature_maps: Sequence[_arguments.Size],
    steps: Sequence[float | Sequence[float]],
    min_sizes: Sequence[float],
    max_sizes: Sequence[float],
    aspect_ratios: Sequence[Sequence[float]],
    clip: bool = True,
    *,
    offset: float = 0.5,
    dtype: torch.dtype = torch.float32,
    device: _arguments.Device = None,
) -> Tensor:
    """SSD's priors: ``[P, 4]`` (cx, cy, w, h) as fractions of the image, cell by cell.

    A cell has a square of the level's min size, a square of ``sqrt(min * max)``, and for each
    ratio r a box of ``min * sqrt(r)`` by ``min / sqrt(r)`` followed by its transpose.

    Args:
        image_size: one number or (height, width), in pixels.
        feature_maps: per level, one number or (height, width).
        steps: per level, the pixels between cells: one number or (vertical, horizontal).
        min_sizes: per level, in pixels.
        max_sizes: per level, in pixels; or empty, to leave the second square out.
        aspect_ratios: per level, the ratios other than 1.
        clip: limit cx, cy, w and h to [0, 1].
        offset: where in its cell a prior is centred.
        dtype: float32 or float64.
        device: by default torch's default device.
    """
    if dtype is not torch.float32:
        _arguments.of_type(dtype, torch.dtype, "dtype")
    lists = (feature_maps, steps, min_sizes, max_sizes, aspect_ratios)
    offset, device = _arguments.real(offset, "offset"), _arguments.device(device)
    if register.is_plain():
        return _priors(image_size, *lists, bool(clip), offset=offset, dtype=dtype, device=device)
    # Dynamo keeps the sizes symbolic only through one op, whose nested list torch 2.10 cannot save.
    needs_one_op = torch.compiler.is_dynamo_compiling() or not torch.compiler.is_exporting()
    return (ops.ssd_priors.pairs if needs_one_op else on_the_grid_op)(
        _arguments.flat_sizes([image_size], "image_size"),
        _arguments.flat_sizes(feature_maps, "feature_maps"),
        _arguments.reals(_arguments.flat_pairs(steps, "steps"), "steps"),
        _arguments.reals(min_sizes, "min_sizes"),
        _arguments.reals(max_sizes, "max_sizes"),
        [
            _arguments.reals(level, "each level of aspect_ratios")
            for level in _arguments.sequence(aspect_ratios, "aspect_ratios")
        ],
        bool(clip),
        offset=offset,
        dtype=dtype,
        device=device,
    )


def ssd_sizes(
    image_size: float, num_levels: int, s_min: float = 0.2, s_max: float = 0.9
) -> tuple[list[float], list[float]]:
    """``min_sizes`` and ``max_sizes`` in pixels by the SSD paper's rule.

    Scales run evenly from ``s_min`` to ``s_max``. A level's max size is the next level's min size,
    and the last one continues the series.
    """
    num_levels = _arguments.integer(num_levels, "num_levels")
    image_size = _arguments.real(image_size, "image_size")
    s_min, s_max = _arguments.real(s_min, "s_min"), _arguments.real(s_max, "s_max")
    if num_levels < 2:
        raise ValueError(f"num_levels must be at least 2, got {num_levels}")
    if not 0 < s_min <= s_max:
        raise ValueError(f"scales must have 0 < s_min <= s_max, got {s_min} and {s_max}")
    step = (s_max - s_min) / (num_levels - 1)
    sizes = [image_size * (s_min + step * level) for level in range(num_levels + 1)]
    return sizes[:-1], sizes[1:]


def _priors(
    image_size: Any,
    feature_maps: Any,
    steps: Any,
    min_sizes: Any,
    max_sizes: Any,
    aspect_ratios: Any,
    clip: bool = True,
    *,
    offset: float = 0.5,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
) -> Tensor:
    lists, plan = (feature_maps, steps, min_sizes, max_sizes), None
    try:  # A set would pass as a tuple, and has no order.
        if _LISTS.issuperset(map(type, (*lists, aspect_ratios, *aspect_ratios))):
            ratios = tuple(map(tuple, aspect_ratios))
            plan = _remembered_plan(image_size, *map(tuple, lists), ratios, clip, offset)
    except TypeError:
        pass  # What follows takes an unhashable argument, or names a wrong one.
    plan = plan or _plan(image_size, *lists, aspect_ratios, clip, offset)
    return ops._grid_anchors.default(*plan, dtype, device)


def _plan(image_size: Any, feature_maps: Any, *rest: Any) -> tuple[bytes, list[int]]:
    """The grid's packed settings, and its feature sizes."""
    grid = grid_arguments(image_size, feature_maps, *rest)
    sizes = _arguments.flat_sizes(feature_maps, "feature_maps")
    return grid_anchors.packed_settings(grid, 1, False), sizes


def grid_arguments(*arguments: Any) -> tuple[Any, ...]:
    """As ``AnchorGrid.op_arguments``."""
    *shape, clip, offset = arguments
    if not math.isfinite(offset):
        raise ValueError(f"offset must be finite, got {offset}")
    cells, strides = ssd_cells(*shape)
    return (
        tuple([value for cell in cells for row in cell for value in row]),
        tuple(map(len, cells)),
        sum(strides, ()),
        (offset,) * (2 * len(cells)),
        "centers",
        clip,
    )


@functools.lru_cache(maxsize=64)
def _remembered_plan(*arguments: Any) -> tuple[bytes, list[int]]:
    _packing.require_constant(*arguments)
    return _plan(*arguments)


def _priors_of_pairs(
    image_size: Any, feature_maps: Any, steps: Any, *rest: Any, **more: Any
) -> Tensor:
    levels = pairs(feature_maps, "feature_maps"), pairs(steps, "steps")
    return _priors(tuple(image_size), *levels, *rest, **more)


def pairs(flat: list[Any], name: str) -> list[tuple[Any, Any]]:
    if len(flat) % 2:
        raise ValueError(f"{name} must hold (height, width) pairs, got {flat}")
    return list(zip(flat[::2], flat[1::2]))


def on_the_grid_op(
    image_size: Any,
    feature_maps: Any,
    steps: Any,
    min_sizes: Any,
    max_sizes: Any,
    aspect_ratios: Any,
    clip: bool,
    *,
    offset: float,
    dtype: torch.dtype | None,
    device: torch.device | None,
) -> Tensor:
    """Either op, as a call of ``grid_anchors``.

    Cell anchors are plain floats, so a dynamic image size divides the finished priors.
    """
    if _arguments.is_sequence(image_size):
        feature_maps, steps = pairs(feature_maps, "feature_maps"), pairs(steps, "steps")
    height, width = _arguments.pair(image_size, "image_size")
    sizes = _arguments.flat_sizes(feature_maps, "feature_maps")
    maps = [1] * len(feature_maps)  # only their number shapes the cells
    lists = maps, steps, min_sizes, max_sizes, aspect_ratios
    place = functools.partial(ops.grid_anchors.default, sizes, device=device)
    if type(height) is type(width) is int:
        return place(*grid_arguments(image_size, *lists, clip, offset), dtype=dtype)
    pixels = place(*grid_arguments(1, *lists, False, offset), dtype=torch.float64)
    priors = torch.stack([x / side for x, side in zip(pixels.unbind(1), [width, height] * 2)], 1)
    return (priors.clamp(0, 1) if clip else priors).to(dtype or torch.float32)


register.library.define("ssd_priors(SymInt" + _SIGNATURE)
register.library.impl("ssd_priors", _priors, "CompositeExplicitAutograd")
# The image size, feature maps and steps are flat (height, width) pairs.
register.library.define("ssd_priors.pairs(SymInt[]" + _SIGNATURE)
register.library.impl("ssd_priors.pairs", _priors_of_pairs, "CompositeExplicitAutograd")


@register.shapes(ops.ssd_priors.default, ops.ssd_priors.pairs)
def _shape(
    image_size: Any,
    feature_maps: list[int],
    max_sizes: list[float],
    aspect_ratios: list[list[float]],
    dtype: Any,
    device: Any,
    **_: Any,
) -> Tensor:
    if not isinstance(image_size, (list, tuple)):
        feature_maps = [side for size in feature_maps for side in (size, size)]
    per_cell = [1 + bool(max_sizes) + 2 * len(ratios) for ratios in aspect_ratios]
    return grid_anchors.shape(feature_maps, per_cell, "centers", 1, dtype, device)
