"""mmrotate's anchor generator, and its delta and point coders."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from .. import _arguments
from ..angles import AngleCoding
from . import per_level
from .cells import Row, Strides
from .weights import ONES, five_positive

if TYPE_CHECKING:
    from ..coding import BoxCoding
    from ..grid import AnchorGrid

AngleRange: TypeAlias = Literal["oc", "le90", "le135"]

_RANGES = {
    "oc": None,  # mmrotate never wraps into this one
    "le90": (-math.pi / 2, math.pi / 2),
    "le135": (-math.pi / 4, 3 * math.pi / 4),
}


def mmrotate_grid(
    cls: "type[AnchorGrid]",
    strides: Strides,
    ratios: Sequence[float],
    scales: Sequence[float] | None = None,
    **options: Any,
) -> "AnchorGrid":
    """mmrotate's ``RotatedAnchorGenerator``: mmdetection's anchors as rotated boxes of angle 0.

    The arguments are those of :meth:`AnchorGrid.mmdetection`.
    """
    upright = cls.mmdetection(strides, ratios, scales, **options)
    cells = [[_unturned(*row) for row in level] for level in upright.cells]
    return cls(cells, upright.strides, form="rotated")


def mmrotate_coding(
    cls: "type[BoxCoding]",
    target_means: Sequence[float] = (0.0, 0.0, 0.0, 0.0, 0.0),
    target_stds: Sequence[float] = (*ONES, 1.0),
    *,
    angle_range: AngleRange = "oc",
    norm_factor: float | None = None,
    edge_swap: bool = False,
    proj_xy: bool = False,
    wh_ratio_clip: float = 16 / 1000,
    ctr_clamp: float | None = None,
) -> "BoxCoding":
    """mmrotate's ``DeltaXYWHAOBBoxCoder``. A ``ctr_clamp`` stands for ``add_ctr_clamp``."""
    means = _arguments.reals(target_means, "target_means")
    if len(means) != 5:
        raise ValueError(f"target_means must be 5 numbers, got {target_means!r}")
    stds = five_positive(target_stds, "target_stds")
    unit = math.pi * per_level.positive_number(norm_factor, "norm_factor") if norm_factor else 1.0
    upright = cls.mmdetection(means[:4], stds[:4], wh_ratio_clip=wh_ratio_clip, ctr_clamp=ctr_clamp)
    return cls(
        "rotated",
        upright.variances,
        means=upright.means,
        min_log_size=upright.min_log_size,
        max_log_size=upright.max_log_size,
        max_shift=None if proj_xy else ctr_clamp,  # mmrotate projects the shift without its limit
        angle=AngleCoding(
            "cw_radians",
            stds[4] * unit,
            means[4] * unit,
            range=_range(angle_range, "angle_range"),
            anchor_axes=proj_xy,
            long_side_first=edge_swap,
        ),
    )


def mmrotate_distance_coding(
    cls: "type[BoxCoding]", angle_version: AngleRange = "oc"
) -> "BoxCoding":
    """mmrotate's ``DistanceAnglePointCoder``: four distances from a point, and an angle."""
    angle = AngleCoding("cw_radians", range=_range(angle_version, "angle_version"))
    return cls("points", ONES, "distance", angle=angle)


def _unturned(x1: float, y1: float, x2: float, y2: float) -> Row:
    return (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, 0.0


def _range(name: str, argument: str) -> tuple[float, float] | None:
    if name not in _RANGES:
        raise ValueError(f"{argument} must be one of {list(_RANGES)}, got {name!r}")
    return _RANGES[name]
