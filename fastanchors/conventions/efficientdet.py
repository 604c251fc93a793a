"""EfficientDet."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import _arguments
from . import per_level
from .cells import Numbers, Row, corners, covering_map, divide
from .weights import ONES

if TYPE_CHECKING:
    from ..coding import BoxCoding
    from ..grid import AnchorGrid


def efficientdet_grid(
    cls: "type[AnchorGrid]",
    image_size: _arguments.Size,
    min_level: int = 3,
    max_level: int = 7,
    num_scales: int = 3,
    aspect_ratios: Sequence[float | Sequence[float]] = ((1, 1), (1.4, 0.7), (0.7, 1.4)),
    anchor_scale: float | Sequence[float] = 4.0,
) -> "AnchorGrid":
    """efficientdet-pytorch's ``Anchors``, but with x first.

    An aspect ratio is width over height, or the factors for x and y. ``anchor_scale`` is one
    number, or one per level.
    """
    image = per_level.positive_pair(image_size, "image_size")
    low = _arguments.integer(min_level, "min_level")
    high = _arguments.integer(max_level, "max_level")
    octaves = _arguments.integer(num_scales, "num_scales")
    if not 0 <= low <= high or octaves < 1:
        raise ValueError(
            f"expected 0 <= min_level <= max_level and num_scales >= 1, got {low}, {high} and "
            f"{octaves}"
        )
    ratios = _arguments.sequence(aspect_ratios, "aspect_ratios")
    shapes = [per_level.positive(shape, "aspect_ratios") for shape in ratios]
    if not shapes or max([len(shape) for shape in shapes]) > 2:
        raise ValueError(f"aspect_ratios must be numbers or pairs, got {aspect_ratios!r}")
    maps = [covering_map(image, (2**level, 2**level)) for level in range(low, high + 1)]
    steps = [divide(image, size) for size in maps]
    scales = anchor_scale if _arguments.is_sequence(anchor_scale) else [anchor_scale] * len(maps)
    cells = [
        _cell(step, scale, octaves, shapes)
        for step, scale in zip(steps, per_level.numbers(scales, "anchor_scale", len(maps)))
    ]
    return cls(cells, steps, 0.5, feature_sizes=maps)


def efficientdet_coding(cls: "type[BoxCoding]") -> "BoxCoding":
    """EfficientDet: deltas in (y, x, h, w) order, no clamp."""
    return cls("corners", ONES, yx=True)


def _cell(
    stride: Numbers, anchor_scale: float, octaves: int, shapes: Sequence[Numbers]
) -> list[Row]:
    """A shape is one width-over-height ratio, or the factors for x and y."""
    rows = []
    for octave in range(octaves):
        height, width = [anchor_scale * step * 2 ** (octave / octaves) for step in stride]
        for shape in shapes:
            x, y = shape if len(shape) == 2 else (math.sqrt(shape[0]), 1 / math.sqrt(shape[0]))
            rows.append(corners(width * x, height * y))
    return rows
