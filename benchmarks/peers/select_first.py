"""Eager torch as a careful user writes it: cached anchors, and only candidates scored or decoded.

Each function does one image, and returns its boxes, scores and labels.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
import torchvision
from torch import Tensor

from ..agreement import rows
from ..case import Contender, Inputs
from ..scenes import Pyramid

NAME = "select-first torch"

Found: TypeAlias = tuple[Tensor, ...]
Suppress: TypeAlias = Callable[[Tensor, Tensor], Tensor]

_LARGEST = math.log(1000 / 16)
_FEW = 1000  # boxes, up to which one NMS over all classes beats a loop


def ssd(inputs: Inputs, priors: Tensor) -> Contender:
    """SSD300 at torchvision's settings. ``priors`` are normalised centres and sizes."""
    priors = priors * 300
    variances = priors.new_tensor([0.1, 0.1, 0.2, 0.2])

    def image(logits: Tensor, deltas: Tensor) -> Found:
        # A class can pass 0.01 only if its logit comes that near to the background's.
        near = (logits[:, 1:].amax(1) - logits[:, 0] > math.log(0.01)).nonzero()[:, 0]
        scores = logits.index_select(0, near).softmax(1)[:, 1:]
        chosen = scores > 0.01
        if len(near) > 400 and chosen.sum(0).max() > 400:
            best = scores.topk(400, 0, sorted=False).indices
            chosen &= torch.zeros_like(chosen).scatter_(0, best, True)
        row, label = chosen.nonzero().unbind(1)
        anchor = near[row]
        moves = deltas.index_select(0, anchor) * variances
        boxes = _decoded(moves, priors.index_select(0, anchor)).clamp_(0, 300)
        return _per_class(boxes, scores[row, label], label + 1, 0.45, 200)

    return _contender(lambda *head: [image(*each) for each in zip(*head)], inputs)


def retinanet(inputs: Inputs, pyramid: Pyramid) -> Contender:
    """RetinaNet at torchvision's settings, from rows or from maps."""
    device = inputs[0][0][0].device
    anchors = _centers(pyramid.anchors).to(device).split(pyramid.grid().level_sizes())
    limits, cut = _limits(pyramid, device), math.log(0.05 / 0.95)
    slots = len(pyramid.grid().cells[0])

    def by_cell(level: Tensor) -> Tensor:
        """A view with a row for each cell, since torch reduces long rows much faster."""
        return level.flatten(1).T if level.dim() == 3 else level.view(len(level) // slots, -1)

    def image(levels: Sequence[Tensor], deltas: Sequence[Tensor]) -> Found:
        parts = []
        for level, moves, table in zip(levels, deltas, anchors):
            cells = by_cell(level)
            best = level.flatten(1).amax(0) if level.dim() == 3 else cells.amax(1)
            near = (best > cut).nonzero()[:, 0]
            logits = cells[near].view(-1)
            place = (logits > cut).nonzero()[:, 0]
            if len(place) > 1000:
                place = place[logits[place].topk(1000, sorted=False).indices]
            classes = cells.shape[1] // slots
            cell, slot = near[place // cells.shape[1]], place // classes % slots
            moves = by_cell(moves).unflatten(1, (slots, 4))[cell, slot]
            parts.append((moves, table[cell * slots + slot], logits[place], place % classes))
        moves, table, logits, labels = map(torch.cat, zip(*parts))
        boxes = _decoded(moves, table).clamp_(min=0).clamp_(max=limits)
        return _per_class(boxes, logits.sigmoid(), labels, 0.5, 300)

    return _contender(_image_by_image(image), inputs)


def rpn(inputs: Inputs, pyramid: Pyramid, top_k: int, suppress: Suppress) -> Contender:
    """An RPN at torchvision's settings, from maps."""
    device = inputs[0][0][0].device
    anchors = _centers(pyramid.anchors).to(device).split(pyramid.grid().level_sizes())
    limits = _limits(pyramid, device)

    def image(levels: Sequence[Tensor], deltas: Sequence[Tensor]) -> Found:
        parts = []
        for level, moves, table in zip(levels, deltas, anchors):
            logits, place = level.flatten().topk(min(top_k, level.numel()))
            slot, cell = place // level[0].numel(), place % level[0].numel()
            moves = moves.flatten(1).unflatten(0, (-1, 4))[slot, :, cell]
            boxes = _decoded(moves, table.index_select(0, cell * len(level) + slot))
            boxes.clamp_(min=0).clamp_(max=limits)
            large = ((boxes[:, 2:] - boxes[:, :2]).amin(1) >= 1e-3).nonzero()[:, 0]
            boxes, scores = boxes.index_select(0, large), logits[large].sigmoid()
            kept = suppress(boxes, scores)
            parts.append((boxes.index_select(0, kept), scores[kept]))
        boxes, scores = map(torch.cat, zip(*parts))
        scores, best = scores.topk(min(top_k, len(scores)))
        return boxes.index_select(0, best), scores

    return _contender(_image_by_image(image), inputs)


def yolo(inputs: Inputs, version: int, confidence: float, multi_label: bool, cap: int) -> Contender:
    """YOLOv5's or YOLOv8's decoded output at IoU 0.45."""

    def image(values: Tensor) -> Found:
        if version == 5:
            values = values.index_select(0, (values[:, 4] > confidence).nonzero()[:, 0])
            scores = values[:, 5:] * values[:, 4:5]
        else:
            values = values.T[(values[4:].amax(0) > confidence).nonzero()[:, 0]]
            scores = values[:, 4:]
        if multi_label:
            row, label = (scores > confidence).nonzero().unbind(1)
            values, best = values[row, :4], scores[row, label]
            if len(best) > 30000:
                best, top = best.topk(30000, sorted=False)
                values, label = values[top], label[top]
        else:
            best, label = scores.max(1)
            if version == 5:
                row = (best > confidence).nonzero()[:, 0]
                values, best, label = values[row, :4], best[row], label[row]
        half = values[:, 2:4] / 2
        boxes = torch.cat([values[:, :2] - half, values[:, :2] + half], 1)
        return _per_class(boxes, best, label, 0.45, cap)

    return _contender(lambda prediction: [image(each) for each in prediction], inputs)


def _per_class(boxes: Tensor, scores: Tensor, labels: Tensor, threshold: float, cap: int) -> Found:
    """NMS on the best candidates alone, and on more only if too few of them survive."""
    count = max(4 * cap, _FEW)
    while count < len(scores):
        values, best = scores.topk(count)
        kept = best[torchvision.ops.batched_nms(boxes[best], values, labels[best], threshold)]
        if len(kept) >= cap:
            break
        count *= 8
    else:
        kept = torchvision.ops.batched_nms(boxes, scores, labels, threshold)
    kept = kept[:cap]
    return boxes.index_select(0, kept), scores[kept], labels[kept]


def _decoded(deltas: Tensor, anchors: Tensor) -> Tensor:
    centers = torch.addcmul(anchors[:, :2], deltas[:, :2], anchors[:, 2:])
    half = deltas[:, 2:].clamp(max=_LARGEST).exp_().mul_(anchors[:, 2:]).mul_(0.5)
    return torch.cat([centers - half, centers + half], 1)


def _centers(corners: Tensor) -> Tensor:
    return torchvision.ops.box_convert(corners, "xyxy", "cxcywh")


def _limits(pyramid: Pyramid, device: torch.device) -> Tensor:
    return torch.tensor(pyramid.image[::-1] * 2, dtype=torch.float32, device=device)


def _image_by_image(image: Callable[..., Found]) -> Callable[..., list[Found]]:
    return lambda scores, deltas: [image(*each) for each in zip(zip(*scores), zip(*deltas))]


def _contender(run: Callable[..., Any], inputs: Inputs) -> Contender:
    return Contender.over(run, inputs, lambda found: [rows(*image) for image in found])
