"""Heads that predict from points, and heads that give boxes outright."""

from typing import TYPE_CHECKING, Literal

from .._overlap import Rotation
from ..angles import AngleCoding
from . import per_level
from .cells import Strides
from .weights import ONES

if TYPE_CHECKING:
    from ..coding import AnchorForm, BoxCoding
    from ..grid import AnchorGrid


def points_grid(cls: "type[AnchorGrid]", strides: Strides, offset: float = 0.5) -> "AnchorGrid":
    """One (x, y) per cell, in pixels: FCOS, and mmdetection's ``MlvlPointGenerator``."""
    steps = per_level.pairs(strides, "strides")
    return cls([[(0.0, 0.0)]] * len(steps), steps, offset, "points")


def squares_grid(cls: "type[AnchorGrid]", strides: Strides, offset: float = 0.5) -> "AnchorGrid":
    """One centre-form anchor per cell, as large as the cell, for heads that count in strides.

    NanoDet and YOLOv8 use the default offset, and YOLOX uses 0.
    """
    steps = per_level.pairs(strides, "strides")
    return cls([[(0.0, 0.0, x, y)] for y, x in steps], steps, offset, "centers")


def distance_coding(
    cls: "type[BoxCoding]", anchor_form: "AnchorForm", bins: int = 1
) -> "BoxCoding":
    """Distances to the left, top, right and bottom sides (FCOS, NanoDet, YOLOv8).

    They count in anchor sizes, or in pixels from ``points``.
    """
    return cls(anchor_form, ONES, "distance", bins=bins)


def decoded_coding(
    cls: "type[BoxCoding]",
    form: Literal["corners", "centers"] = "corners",
    *,
    rotation: Rotation | None = None,
) -> "BoxCoding":
    """For :func:`detections`, when the head's values are boxes already and there are no anchors.

    With a ``rotation``, the form must be ``centers``, and each box is followed by its angle.
    """
    if form not in ("corners", "centers"):
        raise ValueError(f"form must be 'corners' or 'centers', got {form!r}")
    if rotation is not None and form != "centers":
        raise ValueError(f"form must be 'centers' for rotated boxes, got {form!r}")
    angle = None if rotation is None else AngleCoding(rotation)
    return cls("none", ONES, "corners" if form == "corners" else "linear", angle=angle)
