"""Soft-NMS, one pick at a time."""

import torch
from torch import Tensor

from .._arguments import working_dtype
from .._overlap import Overlap, Rotation
from ..endings import Decay
from ._tensors import above, is_finite, padded, ranked
from .box_iou import paired_overlap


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
    """See :func:`fastanchors.soft_nms`."""
    dtype = working_dtype(boxes, scores)
    boxes, scores = boxes.to(dtype), scores.to(dtype)

    def passing(values: Tensor) -> Tensor:
        return above(values, score_threshold) & (values >= 0)

    waiting = ranked(scores.detach(), passing(scores))
    if top_k is not None:
        waiting = waiting[: min(top_k, len(waiting))]
    waiting = waiting[is_finite(boxes[waiting]).all(-1)].sort().values
    current = scores[waiting]
    picks, decayed = [waiting[:0]], [current[:0]]
    while len(waiting) and len(picks) - 1 != max_output:
        place = int(current.argmax())  # the first of equals
        best = waiting[place : place + 1]
        picks.append(best)
        decayed.append(current[place : place + 1])
        overlaps = paired_overlap(boxes[best], boxes[waiting], overlap, rotation, plus_one)
        if idxs is not None:
            overlaps = overlaps.where(idxs[waiting] == idxs[best], 0)
        current = current * weights(overlaps, method, sigma, iou_threshold)
        stays = passing(current) & (waiting != best)
        waiting, current = waiting[stays], current[stays]
    return torch.cat(picks), torch.cat(decayed)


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
    """See :func:`fastanchors.soft_nms_padded`."""
    found = [
        soft_nms(
            boxes[image],
            scores[image],
            method=method,
            sigma=sigma,
            iou_threshold=iou_threshold,
            score_threshold=score_threshold,
            idxs=None if idxs is None else idxs[image],
            top_k=top_k,
            max_output=max_output,
            plus_one=plus_one,
            overlap=overlap,
            rotation=rotation,
        )
        for image in range(len(boxes))
    ]
    counts = scores.new_tensor([len(indices) for indices, _ in found], dtype=torch.int64)
    like = counts.to(working_dtype(boxes, scores))
    return (
        padded([indices for indices, _ in found], max_output, -1, like=counts),
        padded([decayed for _, decayed in found], max_output, 0, like=like),
        counts,
    )


def weights(overlaps: Tensor, method: Decay, sigma: float, iou_threshold: float) -> Tensor:
    """What a pick multiplies the score of a box by."""
    if method == "linear":
        return (1 - overlaps).clamp(min=0).where(overlaps > iou_threshold, 1)
    rate = -min(1 / sigma, torch.finfo(overlaps.dtype).max)
    return (overlaps * overlaps * rate).exp().where(overlaps > 0, 1)
