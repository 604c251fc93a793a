"""torchvision's detectors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import per_level
from .cells import LevelLists, Numbers, Row, Strides, corners, single, single_factors
from .weights import MAX_LOG_SIZE, ONES, inverse

if TYPE_CHECKING:
    from ..coding import BoxCoding
    from ..grid import AnchorGrid


def torchvision_grid(
    cls: "type[AnchorGrid]", sizes: LevelLists, aspect_ratios: LevelLists, strides: Strides
) -> "AnchorGrid":
    """torchvision's ``AnchorGenerator``: whole-pixel corners around each cell's corner.

    Ratios are height over width. torchvision takes a stride to be ``padded image // map``.
    """
    steps = per_level.pairs(strides, "strides")
    shapes = zip(
        per_level.lists(sizes, "sizes", len(steps)),
        per_level.shared_lists(aspect_ratios, "aspect_ratios", len(steps)),
    )
    return cls([_torchvision_cell(*shape) for shape in shapes], steps)


def torchvision_coding(
    cls: "type[BoxCoding]", weights: Sequence[float] = ONES, max_log_size: float = MAX_LOG_SIZE
) -> "BoxCoding":
    """torchvision's ``BoxCoder``. Box heads and SSD use weights (10, 10, 5, 5)."""
    return cls("corners", inverse(weights), max_log_size=max_log_size)


def _torchvision_cell(sizes: Numbers, ratios: Numbers) -> list[Row]:
    rows = []
    for ratio in ratios:
        for size in sizes:
            width, height = [single(factor * single(size)) for factor in single_factors(ratio)]
            rows.append(tuple([float(round(value)) for value in corners(width, height)]))
    return rows
