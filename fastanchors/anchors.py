"""Anchors as tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _arguments
from ._library import ops
from .grid import AnchorGrid

_LIST_TYPES = frozenset([list, tuple])


def grid_anchors(
    grid: AnchorGrid,
    feature_sizes: Sequence[_arguments.Size] | None = None,
    *,
    anchor_major: bool = False,
    dtype: torch.dtype = torch.float32,
    device: _arguments.Device = None,
) -> Tensor:
    """Every level's anchors, joined: ``[P, T * columns]`` in the grid's form.

    Args:
        grid: the convention.
        feature_sizes: each level's (height, width); by default the grid's own.
        anchor_major: order a level by place in the cell, row, column (NVIDIA's SSD, YOLOv5),
            instead of row, column, place.
        dtype: float32 or float64. Half precision cannot hold pixel coordinates.
        device: by default torch's default device.
    """
    if not isinstance(grid, AnchorGrid):
        raise TypeError(f"grid must be an AnchorGrid, got {type(grid).__name__}")
    _arguments.of_type(dtype, torch.dtype, "dtype")
    return ops.grid_anchors.default(
        grid.flat_sizes(feature_sizes),
        *grid.op_arguments,
        grid.frames,
        bool(anchor_major),
        dtype,
        _arguments.device(device),
    )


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
    ratios = _arguments.sequence(aspect_ratios, "aspect_ratios")
    # Each keyword costs the op half a microsecond, so its defaults are left out.
    options: dict[str, Any] = {}
    if (offset := _arguments.real(offset, "offset")) != 0.5:
        options["offset"] = offset
    if dtype is not torch.float32:
        _arguments.of_type(dtype, torch.dtype, "dtype")
        options["dtype"] = dtype
    if (device := _arguments.device(device)) is not None:
        options["device"] = device
    # The op's parser refuses whatever is not a number, sooner than Python could. It must not see
    # a set, whose order it would trust, or a NumPy float for an integer, which it would truncate.
    lists = (feature_maps, steps, min_sizes, max_sizes)
    if (
        not torch.compiler.is_compiling()
        and _LIST_TYPES.issuperset(map(type, (*lists, *ratios)))
        and {type(image_size), *map(type, feature_maps)} == {int}
    ):
        try:
            return ops.ssd_priors.default(image_size, *lists, ratios, bool(clip), **options)
        except RuntimeError:
            pass  # What follows converts the argument, or names it.
    return ops.ssd_priors.pairs(
        _arguments.flat_sizes([image_size], "image_size"),
        _arguments.flat_sizes(feature_maps, "feature_maps"),
        _arguments.reals(_arguments.flat_pairs(steps, "steps"), "steps"),
        _arguments.reals(min_sizes, "min_sizes"),
        _arguments.reals(max_sizes, "max_sizes"),
        [_arguments.reals(level, "each level of aspect_ratios") for level in ratios],
        bool(clip),
        **options,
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
