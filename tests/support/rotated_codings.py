"""Every kind of rotated box coding, with inputs that suit it."""

import dataclasses
import math

import torch

from fastanchors import AngleCoding, BoxCoding
from fastanchors._overlap import ROTATIONS

from . import codings, scenes

_MEANS, _STDS = (0.1, -0.2, 0.05, -0.1, 0.3), (0.1, 0.15, 0.2, 0.25, 0.5)
_PROJECTED = AngleCoding("ccw_degrees", 30, 5, range=(0, 180), anchor_axes=True, clipping="upright")

CODINGS = {
    "detectron2": BoxCoding.detectron2_rotated((10, 10, 5, 5, 60), scale_clamp=0.3),
    "mmrotate_oc": BoxCoding.mmrotate(ctr_clamp=20),
    "mmrotate_le90": BoxCoding.mmrotate(
        _MEANS, _STDS, angle_range="le90", edge_swap=True, proj_xy=True
    ),
    "mmrotate_le135": BoxCoding.mmrotate(angle_range="le135", norm_factor=1, proj_xy=True),
    "mmrotate_distance": BoxCoding.mmrotate_distance("le90"),
    "yolov8": BoxCoding.yolo_obb(5),
    "yolo26": BoxCoding.yolo_obb(1, sigmoid=False),
    "linear_yx": BoxCoding("rotated", _STDS[:4], "linear", _MEANS[:4], yx=True, angle=_PROJECTED),
    "from_corners": BoxCoding("corners", (0.1, 0.2), angle=AngleCoding("cw_degrees", 40)),
    "turned_sides": BoxCoding("rotated", (1, 1), "corners", angle=AngleCoding("ccw_radians")),
}


def boxes(rng, rotation, *shape, dtype=torch.float32):
    """``[*shape, 5]``, within an image of about 200 pixels. A third are nearly upright."""
    rows = codings.anchors(rng, "rotated", *shape, dtype=dtype)
    rows[..., 4] *= 1 if rotation.endswith("degrees") else math.pi / 180
    return rows


def inputs(rng, coding, *shape, sets=1, dtype=torch.float32):
    """Deltas ``[*shape, ...]``, and anchors that a batch shares."""
    deltas = scenes.normal(rng, *shape, sets * coding.channels, dtype=dtype)
    if coding.anchor_form == "rotated":
        return deltas, boxes(rng, coding.angle.rotation, shape[-1], dtype=dtype)
    return deltas, codings.anchors(rng, coding.anchor_form, shape[-1], dtype=dtype)


def with_any_angle(rng, coding):
    """A rotated form of an upright coding, with any mix of an angle's fields."""
    rotation = ROTATIONS[rng.integers(4)]
    half = 180 if rotation.endswith("degrees") else math.pi
    angle = AngleCoding(
        rotation,
        half * float(rng.choice([0.003, 0.3, 1])),
        half * float(rng.choice([0, -0.25])),
        rng.random() < 0.2,
        [None, (-half, half), (-half / 2, half / 2), (-half / 4, 0.75 * half)][rng.integers(4)],
        rng.random() < 0.5,
        rng.random() < 0.4,
        "upright" if rng.random() < 0.5 else "center",
    )
    form = coding.anchor_form
    form = "rotated" if form in ("corners", "centers") and rng.random() < 0.7 else form
    legacy = {"plus_one": False, "inclusive_corner": False}
    return dataclasses.replace(coding, anchor_form=form, angle=angle, **legacy)
