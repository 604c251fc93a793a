"""Matching, through a batch's full IoU matrices."""

import torch
from torch import Tensor

from ..._arguments import working_dtype
from ..._marks import BACKGROUND, IGNORED
from ...reference._tensors import is_finite
from ...reference.box_iou import paired_overlap
from ...reference.match_anchors import is_present


def match_anchors(
    anchors: Tensor,
    boxes: Tensor,
    high_threshold: float,
    low_threshold: float,
    force: str,
    plus_one: bool,
    min_force_iou: float,
    rotation: str | None,
) -> tuple[Tensor, Tensor]:
    # An absent pair has an IoU of -1. With an absent row at the end, neither list is empty.
    dtype = working_dtype(anchors, boxes)
    anchors, boxes = [
        torch.constant_pad_nd(rows.to(dtype), (0, 0, 0, 1), torch.nan) for rows in (anchors, boxes)
    ]
    solid = is_present(boxes, plus_one, rotation)
    present = is_finite(anchors).all(-1)[..., None] & solid[..., None, :]
    pairs = anchors[..., None, :], boxes[..., None, :, :]
    ious = paired_overlap(*pairs, "iou", rotation, plus_one).where(present, -1)
    best_ious, best_boxes = ious.amax(-1), _first(ious == ious.amax(-1, keepdim=True), -1)

    matches = torch.where(best_ious < high_threshold, IGNORED, best_boxes)
    matches = torch.where(best_ious < max(low_threshold, 0), BACKGROUND, matches)
    if force != "none":
        reaches = (ious == ious.amax(-2, keepdim=True)) & (ious >= min_force_iou) & present
        reaches = reaches & (reaches.cumsum(-2) == 1 if force == "best_anchor" else ious > 0)
        numbers = torch.arange(boxes.shape[-2], device=boxes.device)
        last = torch.where(reaches, numbers, -1).amax(-1)
        matches = torch.where(last >= 0, best_boxes if force == "low_quality" else last, matches)
    return matches[..., :-1], best_ious[..., :-1].clamp(min=0)


def _first(marks: Tensor, dim: int) -> Tensor:
    """OpenVINO's ArgMax does not always give the first of equals."""
    return (marks.cumsum(dim) == 0).sum(dim)
