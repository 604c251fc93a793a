"""Soft-NMS, as ONNX's Loop over the picks."""

import torch
from torch import Tensor

from ..._arguments import working_dtype
from ..._ops._pairs import at
from ...endings import Decay
from ...reference._tensors import above, is_finite
from ...reference.soft_nms import weights
from . import _loop, _places
from .nms import Rule, group_ids


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    method: Decay,
    sigma: float,
    iou_threshold: float,
    score_threshold: float | None,
    top_k: int | None,
    max_output: int | None,
    plus_one: bool,
    overlap: str,
    rotation: str | None,
) -> tuple[Tensor, Tensor]:
    idxs = None if idxs is None else idxs[None]
    rules = sigma, iou_threshold, score_threshold, top_k, max_output, plus_one, overlap, rotation
    indices, values, _ = soft_nms_padded(boxes[None], scores[None], idxs, method, *rules)
    return indices[indices >= 0], values[indices >= 0]


def soft_nms_padded(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    method: Decay,
    sigma: float,
    iou_threshold: float,
    score_threshold: float | None,
    top_k: int | None,
    max_output: int | None,
    plus_one: bool,
    overlap: str,
    rotation: str | None,
) -> tuple[Tensor, Tensor, Tensor]:
    def passing(values: Tensor) -> Tensor:
        return above(values, score_threshold) & (values >= 0)

    def decay(values: Tensor, overlaps: Tensor) -> Tensor:
        values = values * weights(overlaps, method, sigma, iou_threshold)
        return values.where(passing(values), -1)

    dtype = working_dtype(boxes, scores)
    boxes, scores = boxes.to(dtype), scores.to(dtype)
    chosen = _places.ranked(scores, passing(scores), top_k)
    # Equal scores go to the lower index, whatever they were at first.
    chosen = at(chosen, _places.ranked(-chosen.to(dtype), chosen >= 0), -1)
    boxes = at(boxes, chosen, 0)
    scores = at(scores, chosen, -1).where(is_finite(boxes).all(2), -1)
    groups = torch.zeros_like(chosen) if idxs is None else group_ids(idxs, chosen)
    overlaps = Rule(None, plus_one, overlap, rotation).overlaps
    turns, values = _loop.picks(boxes, scores, groups, max_output, overlaps, decay)
    order = _places.ranked(-turns.to(dtype), turns > 0)
    columns, counts = _places.results(order >= 0, max_output)
    columns = at(order, columns, -1)
    return at(chosen, columns, -1), at(values, columns, 0), counts
