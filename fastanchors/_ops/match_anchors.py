"""Training targets: each anchor's ground truth."""

from typing import Any, Literal

from torch import Tensor

from .. import _arguments, _overlap
from .. import _registration as register
from .._library import ops
from ..reference.box_iou import paired_overlap


def match_anchors(
    anchors: Tensor,
    boxes: Tensor,
    high_threshold: float,
    low_threshold: float | None = None,
    *,
    force: Literal["none", "low_quality", "best_anchor", "all_best_anchors"] = "none",
    min_force_iou: float = 0.0,
    plus_one: bool = False,
    frames: int | None = 1,
    rotation: _overlap.Rotation | None = None,
) -> tuple[Tensor, Tensor]:
    """Matches each anchor to a ground-truth box by IoU, without building the matrix of IoUs.

    An anchor's best box is the one of the largest IoU, and the first of equals. An empty or
    non-finite box counts as absent, so rows of 0 or NaN can pad a batch. A non-finite anchor, like
    every anchor of an image without boxes, is background with IoU 0.

    Args:
        anchors: corners, ``[P, 4 * T]``, or ``[N, P, 4 * T]`` per image.
        boxes: corners, ``[G, 4 * T]`` or ``[N, G, 4 * T]``.
        high_threshold: from this IoU up, an anchor matches its best box.
        low_threshold: below this IoU it is ``BACKGROUND`` (-1), and between the two it is
            ``IGNORED`` (-2). By default equal to ``high_threshold``.
        force: what matches whatever the thresholds say. ``low_quality`` is torchvision's rule:
            every anchor that reaches some box's best IoU, if that is above 0, keeps its own best
            box. ``best_anchor`` is SSD's: each box takes its best anchor (the first of equals),
            and of two that want one anchor the later gets it. ``all_best_anchors`` is
            mmdetection's: the same, but a box takes every anchor that reaches its best IoU, if that
            is above 0.
        min_force_iou: a box whose best IoU is below this forces nothing.
        plus_one: the legacy rule that a side is ``x2 - x1 + 1``.
        frames: T, for tubes.
        rotation: anchors and boxes are (cx, cy, w, h, angle), with angles in this direction and
            unit.

    Returns:
        int64 matches, and each anchor's largest IoU; both ``[P]``, or ``[N, P]`` for a batch.
        The IoUs are differentiable.
    """
    if not isinstance(force, str):  # torchvision's counterpart is a bool
        raise TypeError(f"force must be a name such as 'none' or 'low_quality', got {force!r}")
    high = _arguments.real(high_threshold, "high_threshold")
    anchors = _overlap.rows(anchors, "anchors", frames, rotation)
    boxes = _overlap.rows(boxes, "boxes", frames, rotation)
    op = ops._match_anchors if register.is_plain(anchors, boxes) else ops.match_anchors
    return op.default(
        anchors,
        boxes,
        high,
        high if low_threshold is None else _arguments.real(low_threshold, "low_threshold"),
        force,
        bool(plus_one),
        _arguments.real(min_force_iou, "min_force_iou"),
        _overlap.checked_rotation(rotation),
    )


@register.shapes(ops.match_anchors.default, ops._match_anchors.default)
def _shapes(anchors: Tensor, boxes: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
    shape = (*boxes.shape[:-2], anchors.shape[-2])
    return register.integers(shape, anchors), register.reals(shape, anchors, boxes)


@register.derivative(ops.match_anchors.default)
def _derivative(
    run: register.Function,
    anchors: Tensor,
    boxes: Tensor,
    plus_one: bool,
    rotation: str | None,
    **_: Any,
) -> tuple[Tensor, Tensor]:
    matches, ious = run()
    if boxes.shape[-2] == 0:
        return matches, ious
    best, _ious = ops._match_anchors.default(
        anchors, boxes, 0.0, 0.0, "none", plus_one, 0.0, rotation
    )
    partners = boxes.gather(
        -2, best.clamp(min=0).unsqueeze(-1).expand(*best.shape, boxes.shape[-1])
    )
    # An anchor that overlaps nothing may be non-finite, and must not spoil a gradient.
    live = (ious > 0).unsqueeze(-1)
    formula = paired_overlap(
        anchors.where(live, 0), partners.where(live, 0), "iou", rotation, plus_one
    )
    return matches, register.with_derivative_of(formula, ious)


register.without_derivative(ops._match_anchors.default)
