"""Overlapping boxes, merged into one."""

from typing import Any

import torch
from torch import Tensor

from .. import _arguments, _overlap
from .. import _registration as register
from .._library import ops
from .._overlap import Overlap, Rotation
from ..merging import BoxRule, MergedBoxes, ScoreRule
from ..reference._tensors import above
from ..reference.merge_boxes import Geometry, reached, reduced
from ._pairs import pairs
from .nms import batched_nms, nms, nms_padded


def merge_boxes(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    box: BoxRule = "mean",
    score: ScoreRule = "leader",
    beta: float = 1.0,
    vote_threshold: float | None = None,
    extras: Tensor | None = None,
    idxs: Tensor | None = None,
    indices: Tensor | None = None,
    score_threshold: float | None = None,
    max_output: int | None = None,
    plus_one: bool = False,
    frames: int | None = 1,
    overlap: Overlap = "iou",
    rotation: Rotation | None = None,
) -> MergedBoxes:
    """NMS in which each kept box is merged with the boxes that it removes.

    A kept box is a *leader*. Its *members* are itself and the boxes that it is the first to remove.
    A NaN score or a non-finite box is never a member. The merged boxes, scores and extras are
    differentiable, with the members held fixed.

    Args:
        boxes: ``[P, 4]`` corners or ``[P, 4 * T]`` tubes; or a batch of those, in which case the
            other tensors have N in front too.
        scores: ``[P]``.
        iou_threshold: in [0, 1]. A box joins a leader when their overlap is above it.
        box: the members' ``mean`` weighted by score, where a negative score weighs nothing; the
            box ``enclosing`` them; or the ``leader``'s own. A rotated member is averaged in the
            form whose angle is nearest the leader's, and the enclosing box has the leader's angle.
        score: the ``leader``'s own; or of the n members' scores s, the ``mean``; ``area_mean`` or
            ``overlap_mean``, weighted by area or by the overlap with the leader; ``power_mean``,
            ``mean(s ** beta) ** (1 / beta)``; ``quasi_sum``, ``sum(s) / n ** beta``; or
            ``tempered_mean``, ``mean(sigmoid(logit(s) / beta))``.
        beta: a positive number, for the last three of those.
        vote_threshold: makes it box voting: a leader's members are itself and all boxes whose
            overlap with it is above this, so a box may be a member of several or of none.
        extras: ``[P, E]`` values that go with each box, such as keypoints. They are averaged under
            ``box="mean"``, and are otherwise the leader's.
        idxs: ``[P]`` numbers that are equal within a group. Only boxes of one group are merged.
        indices: ``[K]`` leaders in place of those of NMS, such as the picks of :func:`soft_nms`.
            Any number outside the inputs is padding.
        score_threshold: only scores above it take part.
        max_output: stop after so many leaders. For a batch it fixes K, so that nothing waits for
            the GPU; without it, K is the largest count.
        plus_one: the legacy rule that a side is ``x2 - x1 + 1``.
        frames: T, for tubes.
        overlap: as for :func:`nms`.
        rotation: as for :func:`nms`: rows are (cx, cy, w, h, angle).
    """
    boxes = _overlap.rows(boxes, "boxes", frames, rotation)
    scores = _arguments.tensor(scores, "scores")
    floating = [boxes, scores]
    if extras is not None:
        floating.append(_arguments.tensor(extras, "extras"))
        if extras.dtype == torch.float64 and scores.is_floating_point():  # NMS will not see them
            scores = scores.double()
    _arguments.of_type(box, str, "box")
    _arguments.of_type(score, str, "score")
    if indices is None:
        rules: dict[str, Any] = {"score_threshold": score_threshold, "max_output": max_output}
        rules |= {"plus_one": plus_one, "frames": frames, "overlap": overlap, "rotation": rotation}
        if boxes.dim() > 2:
            indices, _ = nms_padded(boxes, scores, iou_threshold, idxs=idxs, **rules)
        elif idxs is None:
            indices = nms(boxes, scores, iou_threshold, **rules)
        else:
            indices = batched_nms(boxes, scores, idxs, iou_threshold, **rules)
    elif max_output is not None:
        raise ValueError("max_output must be None when indices are given; cut those instead")
    op = ops._merge_boxes if register.is_plain(*floating) else ops.merge_boxes
    merged = op.default(
        boxes,
        scores,
        None if idxs is None else _arguments.tensor(idxs, "idxs"),
        extras,
        _arguments.tensor(indices, "indices"),
        _arguments.real(iou_threshold, "iou_threshold"),
        _arguments.optional_real(vote_threshold, "vote_threshold"),
        box,
        score,
        _arguments.real(beta, "beta"),
        _arguments.optional_real(score_threshold, "score_threshold"),
        bool(plus_one),
        *_overlap.arguments(overlap, rotation),
    )
    return MergedBoxes(*merged)


@register.shapes(ops.merge_boxes.default, ops._merge_boxes.default)
def _shapes(
    boxes: Tensor, scores: Tensor, extras: Tensor | None, indices: Tensor, **_: Any
) -> tuple[Tensor, ...]:
    inputs = (boxes, scores) if extras is None else (boxes, scores, extras)
    return (
        register.reals((*indices.shape, boxes.shape[-1]), *inputs),
        register.reals(indices.shape, *inputs),
        register.reals((*indices.shape, 0 if extras is None else extras.shape[-1]), *inputs),
        register.integers(indices.shape, boxes),
        register.integers(scores.shape, boxes),
        register.integers(scores.shape[:-1], boxes),
    )


@register.derivative(ops.merge_boxes.default)
def _derivative(
    run: register.Function,
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    extras: Tensor | None,
    vote_threshold: float | None,
    score_threshold: float | None,
    **given: Any,
) -> tuple[Tensor, ...]:
    results = run()
    geometry = Geometry(given["overlap"], given["rotation"], given["plus_one"])
    extras = boxes[..., :0] if extras is None else extras
    groups = torch.zeros_like(results[4]) if idxs is None else idxs
    inputs = *[x.to(results[0].dtype) for x in (boxes, scores, extras)], groups, *results[3:5]
    boxes, scores, extras, groups, heads, leaders = [
        x[None] if boxes.dim() == 2 else x for x in inputs
    ]
    candidates = above(scores, score_threshold) & boxes.isfinite().all(-1)
    numbers = torch.ones_like(leaders).cumsum(1) - 1
    if vote_threshold is None:
        images = torch.ones_like(leaders).cumsum(0) - 1
        members = images.flatten(), leaders.where(candidates, -1).flatten(), numbers.flatten()
    else:

        def votes(rows: Tensor) -> Tensor:
            near = reached(boxes.detach(), groups, rows, vote_threshold, geometry)
            return (near | (rows[..., None] == numbers[:, None])) & candidates[:, None]

        members = pairs(heads, scores.shape[1], votes)
    rules = given["box"], given["score"], given["beta"], geometry
    formulas = reduced(boxes, scores, extras, heads, members, *rules)
    merged = [register.with_derivative_of(f.view_as(x), x) for f, x in zip(formulas, results)]
    return *merged, *results[3:]


register.without_derivative(ops._merge_boxes.default)
