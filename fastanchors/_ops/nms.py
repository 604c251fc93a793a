"""Non-maximum suppression."""

from typing import Any

from torch import Tensor

from .. import _arguments, _overlap
from .. import _registration as register
from .._library import ops
from .._overlap import Overlap, Rotation


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    score_threshold: float | None = None,
    top_k: int | None = None,
    max_output: int | None = None,
    plus_one: bool = False,
    frames: int | None = 1,
    overlap: Overlap = "iou",
    rotation: Rotation | None = None,
    greedy: bool = True,
) -> Tensor:
    """Exact NMS: the int64 indices of the kept boxes, best first.

    Equal scores go to the lower index. A NaN score or a non-finite box is never kept and
    suppresses nothing. An empty or inverted box overlaps nothing.

    Args:
        boxes: ``[P, 4]`` corners, or tubes ``[P, 4 * T]``, whose IoU is the mean over frames.
            With ``rotation``, ``[P, 5]``.
        scores: ``[P]``.
        iou_threshold: in [0, 1]. A box goes when its overlap with a kept box is above it.
        score_threshold: only scores above it take part.
        top_k: only so many of the best scores take part.
        max_output: stop after keeping so many.
        plus_one: the legacy rule that a side is ``x2 - x1 + 1``.
        frames: T, for tubes.
        overlap: as for :func:`box_iou`. ``"iof"`` divides by the better box's area.
        rotation: as for :func:`box_iou`: rows are (cx, cy, w, h, angle).
        greedy: if False, removed boxes still remove worse ones ("Fast NMS").
    """
    return ops.nms.default(
        _overlap.rows(boxes, "boxes", frames, rotation),
        _arguments.tensor(scores, "scores"),
        *_options(
            iou_threshold, score_threshold, top_k, max_output, plus_one, overlap, rotation, greedy
        ),
    )


def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float,
    *,
    score_threshold: float | None = None,
    top_k: int | None = None,
    max_output: int | None = None,
    plus_one: bool = False,
    frames: int | None = 1,
    overlap: Overlap = "iou",
    rotation: Rotation | None = None,
    greedy: bool = True,
) -> Tensor:
    """As :func:`nms`, but boxes suppress only those of the same group.

    ``idxs`` is ``[P]``: any integers, or floats, that are equal within a group. The limits count
    over all groups together.
    """
    return ops.batched_nms.default(
        _overlap.rows(boxes, "boxes", frames, rotation),
        _arguments.tensor(scores, "scores"),
        _arguments.tensor(idxs, "idxs"),
        *_options(
            iou_threshold, score_threshold, top_k, max_output, plus_one, overlap, rotation, greedy
        ),
    )


def nms_padded(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    idxs: Tensor | None = None,
    score_threshold: float | None = None,
    top_k: int | None = None,
    max_output: int | None = None,
    plus_one: bool = False,
    frames: int | None = 1,
    overlap: Overlap = "iou",
    rotation: Rotation | None = None,
    greedy: bool = True,
) -> tuple[Tensor, Tensor]:
    """:func:`nms`, or with ``idxs`` :func:`batched_nms`, on each image of a batch.

    ``boxes`` is ``[N, P, 4 * T]`` or ``[N, P, 5]``; ``scores`` and ``idxs`` are ``[N, P]``.

    Returns:
        Indices ``[N, K]`` padded with -1, and counts ``[N]``. K is ``max_output``, in which case
        nothing waits for the GPU, or else the largest count.
    """
    return ops.nms_padded.default(
        _overlap.rows(boxes, "boxes", frames, rotation),
        _arguments.tensor(scores, "scores"),
        None if idxs is None else _arguments.tensor(idxs, "idxs"),
        *_options(
            iou_threshold, score_threshold, top_k, max_output, plus_one, overlap, rotation, greedy
        ),
    )


def _options(
    iou_threshold: float,
    score_threshold: float | None,
    top_k: int | None,
    max_output: int | None,
    plus_one: bool,
    overlap: Overlap,
    rotation: Rotation | None,
    greedy: bool,
) -> tuple[Any, ...]:
    """Trailing defaults are left out, which is quicker."""
    threshold = _arguments.real(iou_threshold, "iou_threshold")
    plain = overlap == "iou" and rotation is None and greedy
    if plain and score_threshold is None and top_k is None and max_output is None and not plus_one:
        return (threshold,)
    options = (
        threshold,
        _arguments.optional_real(score_threshold, "score_threshold"),
        _arguments.optional_integer(top_k, "top_k"),
        _arguments.optional_integer(max_output, "max_output"),
        bool(plus_one),
    )
    return options if plain else (*options, *_overlap.arguments(overlap, rotation), bool(greedy))


@register.shapes(ops.nms.default, ops.batched_nms.default)
def _shapes(boxes: Tensor, **_: Any) -> Tensor:
    return register.integers((register.places(None),), boxes)


@register.shapes(ops.nms_padded.default)
def _padded_shapes(boxes: Tensor, max_output: int | None, **_: Any) -> tuple[Tensor, Tensor]:
    shape = boxes.shape[0], register.places(max_output)
    return register.integers(shape, boxes), register.integers(shape[:1], boxes)


register.without_derivative(ops.nms.default, ops.batched_nms.default, ops.nms_padded.default)
