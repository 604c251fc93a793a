"""Non-maximum suppression, one box at a time."""

import torch
from torch import Tensor

from .._arguments import working_dtype
from .._overlap import Overlap, Rotation
from ._tensors import above, is_finite, padded, ranked
from .box_iou import paired_overlap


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
    """See :func:`fastanchors.nms`."""
    return batched_nms(
        boxes,
        scores,
        torch.zeros_like(scores, dtype=torch.int64),
        iou_threshold,
        score_threshold=score_threshold,
        top_k=top_k,
        max_output=max_output,
        plus_one=plus_one,
        overlap=overlap,
        rotation=rotation,
        greedy=greedy,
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
    """See :func:`fastanchors.batched_nms`."""
    dtype = working_dtype(boxes, scores)
    boxes, scores = boxes.detach().to(dtype), scores.detach().to(dtype)
    waiting = ranked(scores, above(scores, score_threshold))
    if top_k is not None:
        waiting = waiting[: min(top_k, len(waiting))]
    waiting = waiting[is_finite(boxes[waiting]).all(-1)]
    kept: list[int] = []
    removed = torch.zeros_like(scores, dtype=torch.bool)
    while len(waiting) and len(kept) != max_output:
        best, rest = waiting[:1], waiting[1:]
        if not removed[best]:
            kept.append(int(best))
        overlaps = paired_overlap(boxes[best], boxes[rest], overlap, rotation, plus_one)
        removed[rest] |= (overlaps > iou_threshold) & (idxs[rest] == idxs[best])
        waiting = rest[~removed[rest]] if greedy else rest
    return waiting.new_tensor(kept)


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
    """See :func:`fastanchors.nms_padded`."""
    if idxs is None:
        idxs = torch.zeros_like(scores, dtype=torch.int64)
    kept = [
        batched_nms(
            boxes[image],
            scores[image],
            idxs[image],
            iou_threshold,
            score_threshold=score_threshold,
            top_k=top_k,
            max_output=max_output,
            plus_one=plus_one,
            overlap=overlap,
            rotation=rotation,
            greedy=greedy,
        )
        for image in range(len(boxes))
    ]
    counts = scores.new_tensor([len(indices) for indices in kept], dtype=torch.int64)
    return padded(kept, max_output, -1, like=counts), counts
