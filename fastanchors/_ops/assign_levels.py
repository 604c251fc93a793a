"""The pyramid level that pools a box."""

from typing import Any

from torch import Tensor

from .. import _arguments
from .. import _registration as register
from .._library import ops


def assign_levels(
    boxes: Tensor,
    min_level: int = 2,
    max_level: int = 5,
    *,
    canonical_scale: float = 224.0,
    canonical_level: int = 4,
    epsilon: float = 1e-6,
    plus_one: bool = False,
    frames: int | None = 1,
) -> Tensor:
    """The level of a feature pyramid from which each box is pooled, by the FPN paper's rule.

    It is ``floor(canonical_level + log2(sqrt(area) / canonical_scale + epsilon))``, limited to the
    range from ``min_level`` to ``max_level``.

    A tube's area is the mean over its frames. A negative or NaN area gets ``min_level``.

    Args:
        boxes: corners, ``[P, 4 * T]`` or ``[N, P, 4 * T]``.
        min_level: the lowest level, from 0.
        max_level: the highest, up to 64.
        canonical_scale: the side of a box that belongs to ``canonical_level``.
        canonical_level: that level.
        epsilon: 1e-6 in Detectron, 1e-8 in detectron2.
        plus_one: the legacy rule that a side is ``x2 - x1 + 1``.
        frames: T, for tubes.

    Returns:
        int64 level numbers (not counted from ``min_level``), ``[P]`` or ``[N, P]``.
    """
    return ops.assign_levels.default(
        _arguments.boxes(boxes, "boxes", frames),
        _arguments.integer(min_level, "min_level"),
        _arguments.integer(max_level, "max_level"),
        _arguments.real(canonical_scale, "canonical_scale"),
        _arguments.integer(canonical_level, "canonical_level"),
        _arguments.real(epsilon, "epsilon"),
        bool(plus_one),
    )


@register.shapes(ops.assign_levels.default)
def _shapes(boxes: Tensor, **_: Any) -> Tensor:
    return register.integers(boxes.shape[:-1], boxes)


register.without_derivative(ops.assign_levels.default)
