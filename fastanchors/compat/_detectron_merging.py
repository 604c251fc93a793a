"""Detectron's soft-NMS and box voting. A side is ``x2 - x1 + 1`` throughout."""

from typing import Literal, TypeAlias, get_args

import torch
from torch import Tensor

import fastanchors
from fastanchors.merging import ScoreRule

from ._arrays import Array, as_rows, as_tensor, like
from ._internals import real, working_dtype

SoftMethod: TypeAlias = Literal["linear", "gaussian", "hard"]
VoteMethod: TypeAlias = Literal["ID", "AVG", "IOU_AVG", "GENERALIZED_AVG", "QUASI_SUM", "TEMP_AVG"]

_SCORES: dict[str, ScoreRule] = {
    "ID": "leader",
    "AVG": "mean",
    "IOU_AVG": "overlap_mean",
    "GENERALIZED_AVG": "power_mean",
    "QUASI_SUM": "quasi_sum",
    "TEMP_AVG": "tempered_mean",
}


def soft_nms(
    dets: Array,
    sigma: float = 0.5,
    overlap_thresh: float = 0.3,
    score_thresh: float = 0.001,
    method: SoftMethod = "linear",
    *,
    frames: int = 1,
) -> tuple[Array, Array]:
    """Soft-NMS on ``[n, 4 * T + 1]``, whose last column is the score.

    Returns:
        The picked rows with their decayed scores, in the order of picking, and their int64 numbers.
        A row goes when a pick overlaps it and leaves its score below ``score_thresh``.
    """
    rows = as_tensor(as_rows(dets, "dets", extra_columns=1))
    boxes, scores = rows[:, :-1], rows[:, -1]
    least = real(score_thresh, "score_thresh")
    floor = fastanchors.just_below(least, working_dtype(rows)) if least > 0 else None
    if checked_method(method) != "hard":
        kept, scores = fastanchors.soft_nms(
            boxes,
            scores,
            method="linear" if method == "linear" else "gaussian",
            sigma=sigma,
            iou_threshold=overlap_thresh,
            score_threshold=floor,
            plus_one=True,
            frames=frames,
        )
    else:
        kept = fastanchors.nms(
            boxes, scores, overlap_thresh, score_threshold=floor, plus_one=True, frames=frames
        )
        if floor is None:  # the removed boxes then follow, with a score of 0
            decayed = torch.zeros_like(scores).index_copy(0, kept, scores[kept])
            scores, kept = decayed.sort(descending=True, stable=True)
        else:
            scores = scores[kept]
    if floor is not None:
        weak = _untouched(boxes, rows[:, -1], kept, floor, frames)
        kept, scores = torch.cat([kept, weak]), torch.cat([scores, rows[weak, -1]])
    return like(torch.cat([boxes[kept], scores[:, None]], 1), dets), like(kept, dets)


def _untouched(boxes: Tensor, scores: Tensor, picks: Tensor, floor: float, frames: int) -> Tensor:
    """The rows that start at or below ``floor`` and that no pick overlaps, best first.

    They come after ``picks``, which are all above it, and each is then a pick itself.
    """
    weak = (scores.to(working_dtype(scores)) <= floor).nonzero()[:, 0]
    if not torch.compiler.is_compiling() and len(weak) == 0:
        return weak
    corners = boxes.detach()
    _, ious = fastanchors.match_anchors(
        corners[weak], corners[picks], 1, plus_one=True, frames=frames
    )
    weak = weak[ious == 0]
    return weak[fastanchors.nms(corners[weak], scores[weak], 0, plus_one=True, frames=frames)]


def box_voting(
    top_dets: Array,
    all_dets: Array,
    thresh: float,
    scoring_method: VoteMethod = "ID",
    beta: float = 1.0,
    *,
    frames: int = 1,
) -> Array:
    """``top_dets``, each moved to the mean of the ``all_dets`` that it overlaps enough.

    That is an IoU of at least ``thresh``. Both are ``[n, 4 * T + 1]`` with the score last, by
    which the mean is weighted. A row that gets no vote stays as it is.
    """
    top = as_tensor(as_rows(top_dets, "top_dets", extra_columns=1))
    voters = as_tensor(as_rows(all_dets, "all_dets", extra_columns=1)).to(top.device)
    if len(top) and len(voters) and top.shape[1] != voters.shape[1]:
        raise ValueError(
            f"top_dets and all_dets must have rows of one length, got {list(top.shape)} and "
            f"{list(voters.shape)}"
        )
    voters = voters.reshape(-1, top.shape[1]) if len(top) else top
    boxes, scores = voting(
        (top[:, :-1], top[:, -1]),
        (voters[:, :-1], voters[:, -1]),
        thresh,
        scoring_method,
        beta,
        frames=frames,
    )
    return like(torch.cat([boxes, scores[:, None]], 1).to(top.dtype), top_dets)


def checked_method(method: SoftMethod) -> SoftMethod:
    if method not in get_args(SoftMethod):
        raise ValueError(f"the soft-NMS method must be in {get_args(SoftMethod)}, got {method!r}")
    return method


def voting(
    top: tuple[Tensor, Tensor],
    voters: tuple[Tensor, Tensor],
    thresh: float,
    method: VoteMethod,
    beta: float = 1.0,
    *,
    idxs: Tensor | None = None,
    frames: int,
) -> tuple[Tensor, Tensor]:
    """New boxes and scores for ``top``. ``idxs`` are the groups of those and then of ``voters``."""
    if method not in _SCORES:
        raise ValueError(f"the scoring method must be in {tuple(_SCORES)}, got {method!r}")
    if not 0 < real(thresh, "the voting threshold") <= 1:
        raise ValueError(f"the voting threshold must be in (0, 1], got {thresh}")
    boxes, own_scores = torch.cat([top[0], voters[0]]), top[1]
    threshold = fastanchors.just_below(thresh, working_dtype(boxes))
    # With a score of NaN, the top rows lead but do not vote.
    merged = fastanchors.merge_boxes(
        boxes,
        torch.cat([torch.full_like(own_scores, torch.nan), voters[1]]),
        threshold,
        score=_SCORES[method],
        beta=beta if method in ("GENERALIZED_AVG", "QUASI_SUM", "TEMP_AVG") else 1.0,
        vote_threshold=threshold,
        idxs=idxs,
        indices=torch.arange(own_scores.shape[0], device=boxes.device),
        plus_one=True,
        frames=frames,
    )
    return merged.boxes, torch.where(merged.scores.isnan(), own_scores, merged.scores)
