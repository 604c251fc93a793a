"""py-faster-rcnn and its heirs: Detectron, Detect-and-Track and detectron2."""

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

from .. import _arguments
from ..angles import AngleCoding
from . import per_level
from .cells import (
    LevelLists,
    Numbers,
    Row,
    Strides,
    corners,
    single,
)
from .weights import MAX_LOG_SIZE, ONES, five_positive, inverse

if TYPE_CHECKING:
    from ..coding import BoxCoding
    from ..grid import AnchorGrid

TubeStyle: TypeAlias = Literal["replicate", "combinations", "permutations"]


def py_faster_rcnn_grid(
    cls: "type[AnchorGrid]",
    stride: float = 16,
    scales: Sequence[float] = (8, 16, 32),
    ratios: Sequence[float] = (0.5, 1, 2),
    base_size: float = 16,
) -> "AnchorGrid":
    """py-faster-rcnn's ``generate_anchors``, on its one level. Ratios are height over width."""
    cell = _py_faster_rcnn_cell(
        per_level.positive_number(base_size, "base_size"),
        per_level.positive(scales, "scales"),
        per_level.positive(ratios, "ratios"),
    )
    return cls([cell], [per_level.positive_pair(stride, "stride")])


def detectron_grid(
    cls: "type[AnchorGrid]",
    strides: float | Sequence[float],
    sizes: LevelLists,
    aspect_ratios: LevelLists,
    time_dim: int = 1,
    style: TubeStyle = "replicate",
) -> "AnchorGrid":
    """Detectron's anchors, and Detect-and-Track's tubes of ``time_dim`` frames.

    A tube repeats one of the cell's boxes (``replicate``), or is any non-decreasing choice of
    them (``combinations``), or any choice without repeats (``permutations``).
    """
    steps = per_level.numbers(strides, "strides")
    frames = _arguments.integer(time_dim, "time_dim")
    boxes = [
        _py_faster_rcnn_cell(step, [size / step for size in level_sizes], ratios)
        for step, level_sizes, ratios in zip(
            steps,
            per_level.lists(sizes, "sizes", len(steps)),
            per_level.shared_lists(aspect_ratios, "aspect_ratios", len(steps)),
        )
    ]
    return cls([_tubes(level, frames, style) for level in boxes], steps)


def detectron2_grid(
    cls: "type[AnchorGrid]",
    sizes: LevelLists,
    aspect_ratios: LevelLists,
    strides: Strides,
    *,
    offset: float,
) -> "AnchorGrid":
    """detectron2's ``DefaultAnchorGenerator``. As there, flat ``sizes`` serve every level.

    ``offset`` has no default, since it is 0 in detectron2's configs and 0.5 in its class.
    """
    steps = per_level.pairs(strides, "strides")
    shapes = zip(
        per_level.shared_lists(sizes, "sizes", len(steps)),
        per_level.shared_lists(aspect_ratios, "aspect_ratios", len(steps)),
    )
    return cls([_detectron2_cell(*shape) for shape in shapes], steps, offset)


def detectron2_rotated_grid(
    cls: "type[AnchorGrid]",
    sizes: LevelLists,
    aspect_ratios: LevelLists,
    strides: Strides,
    angles: LevelLists,
    *,
    offset: float,
) -> "AnchorGrid":
    """detectron2's ``RotatedAnchorGenerator``, with angles in degrees, anticlockwise.

    The other arguments are those of :meth:`AnchorGrid.detectron2`.
    """
    upright = cls.detectron2(sizes, aspect_ratios, strides, offset=offset)
    turns = per_level.shared_entries(angles, "angles", len(upright.cells))
    cells = [
        [
            (0.0, 0.0, x2 - x1, y2 - y1, single(angle))
            for x1, y1, x2, y2 in level
            for angle in _arguments.reals(per_level.entries(own, "angles"), "angles")
        ]
        for level, own in zip(upright.cells, turns)
    ]
    return cls(cells, upright.strides, offset, "rotated")


def py_faster_rcnn_coding(cls: "type[BoxCoding]") -> "BoxCoding":
    """py-faster-rcnn: +1 sizes, no clamp."""
    return cls("corners", ONES, plus_one=True)


def detectron_coding(cls: "type[BoxCoding]", weights: Sequence[float] = ONES) -> "BoxCoding":
    """Detectron: +1 sizes, taken off x2 and y2 again."""
    return cls(
        "corners",
        inverse(weights),
        max_log_size=MAX_LOG_SIZE,
        plus_one=True,
        inclusive_corner=True,
    )


def detect_and_track_coding(cls: "type[BoxCoding]", weights: Sequence[float] = ONES) -> "BoxCoding":
    """Detect-and-Track: +1 sizes, so zero deltas enlarge x2 and y2 by 1."""
    return cls("corners", inverse(weights), max_log_size=MAX_LOG_SIZE, plus_one=True)


def detectron2_coding(
    cls: "type[BoxCoding]", weights: Sequence[float] = ONES, scale_clamp: float = MAX_LOG_SIZE
) -> "BoxCoding":
    """detectron2's ``Box2BoxTransform``."""
    return cls.torchvision(weights, scale_clamp)


def detectron2_rotated_coding(
    cls: "type[BoxCoding]",
    weights: Sequence[float] = (*ONES, 1.0),
    scale_clamp: float = MAX_LOG_SIZE,
) -> "BoxCoding":
    """detectron2's ``Box2BoxTransformRotated``, with the clipping of its ``RotatedBoxes``."""
    *sides, turn = five_positive(weights, "weights")
    angle = AngleCoding("ccw_degrees", 180 / math.pi / turn, range=(-180, 180), clipping="upright")
    return cls("rotated", inverse(sides), max_log_size=scale_clamp, angle=angle)


def _py_faster_rcnn_cell(base: float, scales: Numbers, ratios: Numbers) -> list[Row]:
    center = (base - 1) / 2
    rows = []
    for ratio in ratios:
        width = round(math.sqrt(base * base / ratio))
        height = round(width * ratio)
        rows += [corners(width * k - 1, height * k - 1, center, center) for k in scales]
    return rows


def _tubes(boxes: Sequence[Row], frames: int, style: TubeStyle) -> list[Row]:
    if frames < 1:
        raise ValueError(f"time_dim must be at least 1, got {frames}")
    if style == "replicate":
        return [box * frames for box in boxes]
    if style == "combinations":
        return [sum(tube, ()) for tube in itertools.combinations_with_replacement(boxes, frames)]
    if style != "permutations":
        raise ValueError(
            f"style must be 'replicate', 'combinations' or 'permutations', got {style!r}"
        )
    if frames > len(boxes):
        raise ValueError(
            f"permutations need at least time_dim = {frames} anchors in a cell, got {len(boxes)}"
        )
    return [sum(tube, ()) for tube in itertools.permutations(boxes, frames)]


def _detectron2_cell(sizes: Numbers, ratios: Numbers) -> list[Row]:
    rows = []
    for size in sizes:
        for ratio in ratios:
            width = math.sqrt(size * size / ratio)
            rows.append(tuple([single(value) for value in corners(width, ratio * width)]))
    return rows
