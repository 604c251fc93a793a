"""Training targets: each anchor's ground truth."""

from typing import Literal

from torch import Tensor

from . import _arguments
from ._library import ops

BACKGROUND = -1
IGNORED = -2


def match_anchors(
    anchors: Tensor,
    boxes: Tensor,
    high_threshold: float,
    low_threshold: float | None = None,
    *,
    force: Literal["none", "low_quality", "best_anchor"] = "none",
    plus_one: bool = False,
) -> tuple[Tensor, Tensor]:
    """Each anchor's ground-truth box, in memory linear in anchors plus boxes.

    An anchor's best box is the one of the largest IoU, and the first of equals. A non-finite box
    counts as absent, so NaN rows can pad a batch. A non-finite anchor, like every anchor of an
    image without boxes, is background with IoU 0.

    Args:
        anchors: corners, ``[P, 4 * T]``, or ``[N, P, 4 * T]`` per image.
        boxes: corners, ``[G, 4 * T]`` or ``[N, G, 4 * T]``.
        high_threshold: from this IoU up, an anchor matches its best box.
        low_threshold: below this IoU it is ``BACKGROUND`` (-1), and between the two it is
            ``IGNORED`` (-2). By default equal to ``high_threshold``.
        force: what matches whatever the thresholds say. ``low_quality`` is torchvision's rule:
            every anchor that reaches some box's best IoU, if that is above 0, keeps its own best
            box. ``best_anchor`` is SSD's: each box takes its best anchor (the first of equals),
            and the later box wins a clash.
        plus_one: the legacy rule that a side is ``x2 - x1 + 1``.

    Returns:
        int64 matches, and each anchor's largest IoU; both ``[P]``, or ``[N, P]`` for a batch.
    """
    if not isinstance(force, str):  # torchvision's counterpart is a bool
        raise TypeError(f"force must be 'none', 'low_quality' or 'best_anchor', got {force!r}")
    high = _arguments.real(high_threshold, "high_threshold")
    return ops.match_anchors.default(
        _arguments.tensor(anchors, "anchors"),
        _arguments.tensor(boxes, "boxes"),
        high,
        high if low_threshold is None else _arguments.real(low_threshold, "low_threshold"),
        force,
        bool(plus_one),
    )
