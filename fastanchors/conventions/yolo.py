"""YOLOv3 to YOLOv7, YOLOX, and oriented YOLO."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from ..angles import AngleCoding
from . import per_level
from .cells import LevelLists, Strides, corners
from .weights import ONES

if TYPE_CHECKING:
    from ..coding import BoxCoding
    from ..grid import AnchorGrid


def yolo_grid(
    cls: "type[AnchorGrid]",
    anchor_sizes: LevelLists | Sequence[Sequence[Sequence[float]]],
    strides: Strides,
    form: Literal["strided", "corners"] = "strided",
) -> "AnchorGrid":
    """YOLOv3 to YOLOv7: given sizes at each cell's centre.

    A level's sizes are in pixels and width first, as YOLO configs list them: (w, h) pairs, or
    w, h, w, h, ... The YOLO codings need the ``strided`` form; ``corners`` is what
    mmdetection's ``YOLOAnchorGenerator`` gives.
    """
    if form not in ("strided", "corners"):
        raise ValueError(f"form must be 'strided' or 'corners', got {form!r}")
    steps = per_level.pairs(strides, "strides")
    cells = []
    for level, (y, x) in zip(per_level.entries(anchor_sizes, "anchor_sizes", len(steps)), steps):
        sides = [
            side
            for size in per_level.entries(level, "anchor_sizes")
            for side in per_level.positive(size, "anchor_sizes")
        ]
        if len(sides) % 2:
            raise ValueError(f"anchor_sizes must hold (width, height) pairs, got {level!r}")
        cells.append(
            [
                (0.0, 0.0, *size, x, y) if form == "strided" else corners(*size)
                for size in zip(sides[::2], sides[1::2])
            ]
        )
    return cls(cells, steps, 0.5, form)


def yolov3_coding(cls: "type[BoxCoding]", scale_x_y: float = 1.0) -> "BoxCoding":
    """YOLOv3, and YOLOv4 with its ``scale_x_y``."""
    return cls("strided", (per_level.positive_number(scale_x_y, "scale_x_y"), 1.0), "yolov3")


def yolov5_coding(cls: "type[BoxCoding]") -> "BoxCoding":
    """YOLOv5 and YOLOv7."""
    return cls("strided", (2.0, 2.0), "yolov5")


def yolox_coding(cls: "type[BoxCoding]") -> "BoxCoding":
    """YOLOX, on square anchors of one stride at each cell's top left corner."""
    return cls("centers", ONES)


def yolo_obb_coding(cls: "type[BoxCoding]", bins: int = 16, *, sigmoid: bool = True) -> "BoxCoding":
    """ultralytics' oriented heads, on :meth:`AnchorGrid.squares`. Angles are radians, clockwise.

    The angle is ``(sigmoid(delta) - 1/4) * pi``, or without ``sigmoid`` the delta itself. YOLO26
    has one bin and no sigmoid.
    """
    scale = (math.pi, -math.pi / 4) if sigmoid else (1.0, 0.0)
    angle = AngleCoding("cw_radians", *scale, sigmoid=sigmoid)
    return cls("centers", ONES, "distance", bins=bins, angle=angle)
