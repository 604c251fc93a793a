"""Training targets, through the full IoU matrix."""

from typing import Literal

import torch
from torch import Tensor

from .._arguments import working_dtype
from .._marks import BACKGROUND, IGNORED
from .._overlap import Rotation
from ._tensors import in_frames, is_finite
from .box_iou import paired_overlap
from .iou import sides
from .rotated import is_solid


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
    rotation: Rotation | None = None,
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
                min_force_iou=min_force_iou,
                plus_one=plus_one,
                rotation=rotation,
            )
        return matches, best_ious

    anchor_numbers = is_finite(anchors).all(-1).nonzero()[:, 0]
    box_numbers = is_present(boxes.to(best_ious.dtype), plus_one, rotation).nonzero()[:, 0]
    if len(anchor_numbers) == 0 or len(box_numbers) == 0:
        return matches, best_ious
    pairs = anchors[anchor_numbers, None], boxes[None, box_numbers]
    ious = paired_overlap(*pairs, "iou", rotation, plus_one)
    best_iou, best_box = ious.max(dim=1)

    match = box_numbers[best_box]
    match[best_iou < high_threshold] = IGNORED
    match[best_iou < (high_threshold if low_threshold is None else low_threshold)] = BACKGROUND
    forces = ious.amax(dim=0) >= min_force_iou
    reaches = (ious == ious.amax(dim=0)) & (ious > 0) & forces
    if force == "low_quality":
        forced = reaches.any(dim=1)
        match[forced] = box_numbers[best_box[forced]]
    elif force == "best_anchor":
        for box, anchor in zip(box_numbers[forces], ious.argmax(dim=0)[forces]):
            match[anchor] = box
    elif force == "all_best_anchors":
        for box, forced in zip(box_numbers, reaches.T):
            match[forced] = box
    matches[anchor_numbers], best_ious[anchor_numbers] = match, best_iou
    return matches, best_ious


def is_present(boxes: Tensor, plus_one: bool, rotation: str | None) -> Tensor:
    """Which ground-truth boxes are finite and have an area, in some frame."""
    if rotation is not None:
        return is_solid(boxes)
    return is_finite(boxes).all(-1) & (sides(in_frames(boxes), plus_one) > 0).all(-1).any(-1)
