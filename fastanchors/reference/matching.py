"""Training targets, through the full IoU matrix."""

from typing import Literal

import torch
from torch import Tensor

from ..matching import BACKGROUND, IGNORED
from ._tensors import working_dtype
from .iou import box_iou


def match_anchors(
    anchors: Tensor,
    boxes: Tensor,
    high_threshold: float,
    low_threshold: float | None = None,
    *,
    force: Literal["none", "low_quality", "best_anchor"] = "none",
    plus_one: bool = False,
) -> tuple[Tensor, Tensor]:
    """See :func:`fastanchors.match_anchors`."""
    images = torch.broadcast_shapes(anchors.shape[:-2], boxes.shape[:-2])
    shape = (*images, anchors.shape[-2])
    matches = anchors.new_full(shape, BACKGROUND, dtype=torch.int64)
    best_ious = anchors.new_zeros(shape, dtype=working_dtype(anchors, boxes))
    if images:
        for image in range(images[0]):
            matches[image], best_ious[image] = match_anchors(
                anchors.expand(*images, -1, -1)[image],
                boxes.expand(*images, -1, -1)[image],
                high_threshold,
                low_threshold,
                force=force,
                plus_one=plus_one,
            )
        return matches, best_ious

    anchor_numbers = anchors.isfinite().all(-1).nonzero()[:, 0]
    box_numbers = boxes.isfinite().all(-1).nonzero()[:, 0]
    if len(anchor_numbers) == 0 or len(box_numbers) == 0:
        return matches, best_ious
    ious = box_iou(anchors.detach()[anchor_numbers], boxes.detach()[box_numbers], plus_one=plus_one)
    best_iou, best_box = ious.max(dim=1)

    match = box_numbers[best_box]
    match[best_iou < high_threshold] = IGNORED
    match[best_iou < (high_threshold if low_threshold is None else low_threshold)] = BACKGROUND
    if force == "low_quality":
        forced = ((ious == ious.amax(dim=0)) & (ious > 0)).any(dim=1)
        match[forced] = box_numbers[best_box[forced]]
    elif force == "best_anchor":
        for box, anchor in zip(box_numbers, ious.argmax(dim=0)):
            match[anchor] = box
    matches[anchor_numbers], best_ious[anchor_numbers] = match, best_iou
    return matches, best_ious
