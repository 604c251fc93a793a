"""Soft non-maximum suppression."""

from typing import Any

import torch
from torch import Tensor

from .. import _arguments, _overlap
from .. import _registration as register
from .._library import ops
from .._overlap import Overlap, Rotation
from ..endings import Decay
from ..reference.box_iou import paired_overlap
from ..reference.soft_nms import weights
from ._pairs import at, pairs


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    *,
    method: Decay,
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float | None = 0.001,
    idxs: Tensor | None = None,
    top_k: int | None = None,
    max_output: int | None = None,
    plus_one: bool = False,
    frames: int | None = 1,
    overlap: Overlap = "iou",
    rotation: Rotation | None = None,
) -> tuple[Tensor, Tensor]:
    """Exact soft-NMS: the int64 indices of the picked boxes, and their decayed scores.

    It picks the box with the best current score, lowers the scores of those that it overlaps, and
    repeats. So the results come best first. Equal scores go to the lower index. A NaN or negative
    score or a non-finite box is never picked and lowers nothing. The scores are differentiable in
    ``scores`` and ``boxes``, with the order of the picks held fixed.

    Args:
        boxes: ``[P, 4]`` corners, or tubes ``[P, 4 * T]``, whose IoU is the mean over frames.
        scores: ``[P]`` probabilities, not logits.
        method: with an overlap o, ``linear`` multiplies a score by ``1 - o`` if o is above
            ``iou_threshold``, and ``gaussian`` always multiplies it by ``exp(-o * o / sigma)``.
        sigma: for ``gaussian`` only.
        iou_threshold: in [0, 1], for ``linear`` only.
        score_threshold: a box goes as soon as its score is not above it. It is at least 0, or None
            to keep scores of 0 too.
        idxs: ``[P]`` numbers that are equal within a group. A box lowers only those of its group,
            and the limits count over all groups together.
        top_k: only so many of the best scores take part.
        max_output: stop after so many picks.
        plus_one: the legacy rule that a side is ``x2 - x1 + 1``.
        frames: T, for tubes.
        overlap: as for :func:`nms`.
        rotation: as for :func:`nms`: rows are (cx, cy, w, h, angle).
    """
    boxes = _overlap.rows(boxes, "boxes", frames, rotation)
    scores = _arguments.tensor(scores, "scores")
    op = ops._soft_nms if register.is_plain(boxes, scores) else ops.soft_nms
    options = idxs, method, sigma, iou_threshold, score_threshold, top_k, max_output, plus_one
    return op.default(boxes, scores, *_options(*options), *_overlap.arguments(overlap, rotation))


def soft_nms_padded(
    boxes: Tensor,
    scores: Tensor,
    *,
    method: Decay,
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float | None = 0.001,
    idxs: Tensor | None = None,
    top_k: int | None = None,
    max_output: int | None = None,
    plus_one: bool = False,
    frames: int | None = 1,
    overlap: Overlap = "iou",
    rotation: Rotation | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """:func:`soft_nms` on each image of a batch.

    ``boxes`` is ``[N, P, 4 * T]``; ``scores`` and ``idxs`` are ``[N, P]``.

    Returns:
        Indices ``[N, K]`` padded with -1, scores ``[N, K]`` padded with 0, and counts ``[N]``. K is
        ``max_output``, in which case nothing waits for the GPU, or else the largest count.
    """
    boxes = _overlap.rows(boxes, "boxes", frames, rotation)
    scores = _arguments.tensor(scores, "scores")
    op = ops._soft_nms_padded if register.is_plain(boxes, scores) else ops.soft_nms_padded
    options = idxs, method, sigma, iou_threshold, score_threshold, top_k, max_output, plus_one
    return op.default(boxes, scores, *_options(*options), *_overlap.arguments(overlap, rotation))


def _options(
    idxs: Tensor | None,
    method: Decay,
    sigma: float,
    iou_threshold: float,
    score_threshold: float | None,
    top_k: int | None,
    max_output: int | None,
    plus_one: bool,
) -> tuple[Any, ...]:
    _arguments.of_type(method, str, "method")
    return (
        None if idxs is None else _arguments.tensor(idxs, "idxs"),
        method,
        _arguments.real(sigma, "sigma"),
        _arguments.real(iou_threshold, "iou_threshold"),
        _arguments.optional_real(score_threshold, "score_threshold"),
        _arguments.optional_integer(top_k, "top_k"),
        _arguments.optional_integer(max_output, "max_output"),
        bool(plus_one),
    )


@register.shapes(ops.soft_nms.default, ops._soft_nms.default)
def _shapes(boxes: Tensor, scores: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
    shape = (register.places(None),)
    return register.integers(shape, boxes), register.reals(shape, boxes, scores)


@register.shapes(ops.soft_nms_padded.default, ops._soft_nms_padded.default)
def _padded_shapes(
    boxes: Tensor, scores: Tensor, max_output: int | None, **_: Any
) -> tuple[Tensor, Tensor, Tensor]:
    shape = boxes.shape[0], register.places(max_output)
    counts = register.integers(shape[:1], boxes)
    return register.integers(shape, boxes), register.reals(shape, boxes, scores), counts


@register.derivative(ops.soft_nms.default)
def _derivative(
    run: register.Function, boxes: Tensor, scores: Tensor, idxs: Tensor | None, **rules: Any
) -> tuple[Tensor, Tensor]:
    indices, values = run()
    batch = boxes[None], scores[None], None if idxs is None else idxs[None]
    formula = decayed(*_picked(*batch, indices[None], values.dtype), **rules)
    return indices, register.with_derivative_of(formula[0], values)


@register.derivative(ops.soft_nms_padded.default)
def _padded_derivative(
    run: register.Function, boxes: Tensor, scores: Tensor, idxs: Tensor | None, **rules: Any
) -> tuple[Tensor, Tensor, Tensor]:
    indices, values, counts = run()
    formula = decayed(*_picked(boxes, scores, idxs, indices, values.dtype), **rules)
    return indices, register.with_derivative_of(formula, values), counts


def _picked(
    boxes: Tensor, scores: Tensor, idxs: Tensor | None, picks: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor | None]:
    groups = None if idxs is None else at(idxs, picks, 0)
    return at(boxes.to(dtype), picks, 0), at(scores.to(dtype), picks, 0), groups


def decayed(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    method: Decay,
    sigma: float,
    iou_threshold: float,
    plus_one: bool,
    overlap: str = "iou",
    rotation: str | None = None,
    **_: Any,
) -> Tensor:
    """In plain torch, the scores of a batch of boxes that are picked in their order."""
    order = torch.ones_like(scores, dtype=torch.int64).cumsum(1) - 1
    groups = torch.zeros_like(order) if idxs is None else idxs
    how = overlap, rotation, plus_one
    least = iou_threshold if method == "linear" else 0

    def lowers(places: Tensor) -> Tensor:
        fixed = boxes.detach()
        overlaps = paired_overlap(at(fixed, places, 0)[:, :, None], fixed[:, None], *how)
        same = at(groups, places, 0)[:, :, None] == groups[:, None]
        return (overlaps > least) & same & (places[:, :, None] < order[:, None])

    image, pick, other = pairs(order, order.shape[1], lowers)
    overlaps = paired_overlap(boxes[image, pick], boxes[image, other], *how).where(pick >= 0, 0)
    logs = (
        weights(overlaps, method, sigma, iou_threshold)
        .clamp(min=torch.finfo(scores.dtype).tiny)
        .log()
    )
    sums = logs.new_zeros(order.numel()).index_add(0, image * order.shape[1] + other, logs)
    return scores * sums.view_as(scores).exp()


register.without_derivative(ops._soft_nms.default, ops._soft_nms_padded.default)
