"""Head outputs that behave like a trained detector's."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fastanchors import AnchorGrid, reference

from .anchors import SSD300, Pyramid
from .boxes import corners, jittered_boxes, objects

UNKIND_SCORES = ("equal scores", "untrained", "ascending", "float16 ties", "far outlier")


UNKIND_HEADS = (
    "equal scores",
    "untrained",
    "nothing overlaps",
    "everything overlaps",
    "tiny and huge",
    "far outlier",
)


class Head(NamedTuple):
    """A batch's logits ``[N, P, C]`` and deltas ``[N, P, 4 * T]``."""

    logits: Tensor
    deltas: Tensor

    def to(self, dtype: torch.dtype) -> "Head":
        return Head(self.logits.to(dtype), self.deltas.to(dtype))


class _Response(NamedTuple):
    """Per anchor: its largest IoU with an object, that object, and noisy deltas that lead to it."""

    overlap: Tensor
    owner: Tensor
    deltas: Tensor


def objectness(pyramid: Pyramid, generator: torch.Generator, kind: str = "") -> Tensor:
    """The logits ``[1, P]`` of a pyramid's first level."""
    logits = pyramid.levels(rpn_head(pyramid, 1, generator).logits)[0][..., 0].contiguous()
    if kind == "ascending":
        return logits.sort().values
    if kind == "float16 ties":
        return (logits / 4 + 6).sigmoid().half().float()
    if kind == "far outlier":
        logits[0, logits.shape[1] // 2] = 1e30
    return _unkind_logits(logits, kind, generator)


def rpn_head(pyramid: Pyramid, batch: int, generator: torch.Generator, frames: int = 1) -> Head:
    """An RPN's outputs for 12 objects an image. A tube's frames differ by a small motion."""
    head = _pyramid_head(pyramid, batch, 1, generator, rest=-6.0, noise=0.15)
    deltas = head.deltas.repeat(1, 1, frames)
    deltas[..., 4:] += 0.02 * torch.randn(deltas[..., 4:].shape, generator=generator)
    return Head(head.logits, deltas)


def retinanet_head(pyramid: Pyramid, batch: int, classes: int, generator: torch.Generator) -> Head:
    return _pyramid_head(pyramid, batch, classes, generator, rest=-6.4, noise=0.1)


def ssd_head(batch: int, classes: int, generator: torch.Generator) -> Head:
    priors = reference.ssd_priors(**SSD300, clip=False)
    logits, deltas = zip(*[_ssd_outputs(priors, classes, generator) for _ in range(batch)])
    return Head(torch.stack(logits), torch.stack(deltas))


def box_head(
    regions: int, batch: int, classes: int, generator: torch.Generator
) -> tuple[Tensor, Head]:
    """Proposals ``[N, P, 4]`` around objects, and a box head's outputs with per-class deltas."""
    images = []
    for _ in range(batch):
        proposals = jittered_boxes(regions, generator, copies=25)[0]
        response = _respond(proposals, proposals[:12], 0.05, generator)
        logits = _class_logits(response, classes, -3 - math.log(classes), 12.0, generator)
        logits[:, 0] = 0
        deltas = (response.deltas * torch.tensor([10, 10, 5, 5])).repeat(1, classes)
        images.append((proposals, logits, deltas))
    proposals, logits, deltas = map(torch.stack, zip(*images))
    return proposals, Head(logits, deltas)


def unkind_head(
    head: Head, anchors: Tensor, weights: Sequence[float], kind: str, generator: torch.Generator
) -> Head:
    """``head`` made into one of ``UNKIND_HEADS``. The anchors are corners."""
    deltas = head.deltas / torch.tensor(weights)
    sizes = anchors[:, 2:] - anchors[:, :2]
    if kind in ("untrained", "equal scores"):
        deltas = 0.02 * torch.randn(deltas.shape, generator=generator)
    elif kind == "nothing overlaps":
        deltas[..., :2] = 0.2 * torch.randn(deltas[..., :2].shape, generator=generator)
        deltas[..., 2:] = -4.0
    elif kind == "everything overlaps":
        centers = anchors[:, :2] + sizes / 2
        middle = centers.mean(0)
        deltas[..., :2] = (middle - centers) / sizes
        deltas[..., 2:] = (middle / sizes).log() + 0.02 * deltas[..., 2:].clamp(-1, 1)
    elif kind == "tiny and huge":
        huge = torch.rand(*deltas.shape[:2], 1, generator=generator) < 0.1
        deltas[..., 2:] += torch.where(huge, 2.5, -2.5)
    elif kind == "far outlier":
        deltas[:, head.logits[0, :, -1].argmax(), :2] = 1e5
    return Head(_unkind_logits(head.logits, kind, generator), deltas * torch.tensor(weights))


def yolo_prediction(version: int, batch: int, classes: int, generator: torch.Generator) -> Tensor:
    """A 640x640 YOLO's decoded output: v5's ``[N, 25200, 5 + C]`` or v8's ``[N, 4 + C, 8400]``."""
    strides = (8, 16, 32)
    shapes = [(1.5, 2), (3, 4), (6, 5)] if version == 5 else [(5, 5)]
    cells = [[(-w * s / 2, -h * s / 2, w * s / 2, h * s / 2) for w, h in shapes] for s in strides]
    grid = AnchorGrid(cells, strides, 0.5, feature_sizes=[640 // stride for stride in strides])
    anchors = reference.grid_anchors(grid, anchor_major=True)
    sizes = anchors[:, 2:] - anchors[:, :2]
    images = []
    for _ in range(batch):
        truths = objects(12, (640, 640), (24, 320), generator)
        response = _respond(anchors, truths, 0.08, generator)
        centers = anchors[:, :2] + sizes * (0.5 + response.deltas[:, :2])
        columns = [centers, sizes * response.deltas[:, 2:].exp()]
        if version == 5:
            columns.append(_class_logits(response, 1, -8.0, 15.0, generator).sigmoid())
        rest, gain = (-5.0, 14.0) if version == 5 else (-8.4, 16.0)
        columns.append(_class_logits(response, classes, rest, gain, generator).sigmoid())
        images.append(torch.cat(columns, 1))
    prediction = torch.stack(images)
    return prediction if version == 5 else prediction.transpose(1, 2).contiguous()


def _respond(anchors: Tensor, boxes: Tensor, noise: float, generator: torch.Generator) -> _Response:
    """What a head sees of the objects ``boxes`` from corner-form ``anchors``. Variances are 1."""
    sizes, box_sizes = anchors[:, 2:] - anchors[:, :2], boxes[:, 2:] - boxes[:, :2]
    # One coordinate at a time, with the anchors innermost, is several times quicker in torch.
    (x1, y1, x2, y2), (left, top, right, bottom) = anchors.T.contiguous(), boxes.T[..., None]
    shared = x2.minimum(right).sub_(x1.maximum(left)).clamp_(min=0)
    shared *= y2.minimum(bottom).sub_(y1.maximum(top)).clamp_(min=0)
    overlap, owner = (shared / (sizes.prod(1) + box_sizes.prod(1)[:, None] - shared)).max(0)
    shift = (boxes[owner, :2] + boxes[owner, 2:] - anchors[:, :2] - anchors[:, 2:]) / 2
    exact = torch.cat([shift / sizes, (box_sizes[owner] / sizes).log()], 1)
    # The less of an object an anchor sees, the less of the way it gets.
    reach = (overlap / 0.3).clamp(max=1)[:, None]
    deltas = exact * reach + noise * torch.randn(exact.shape, generator=generator)
    return _Response(overlap, owner, deltas)


def _class_logits(
    response: _Response, classes: int, rest: float, gain: float, generator: torch.Generator
) -> Tensor:
    """``[P, classes]`` noise around ``rest``; an object's class rises by ``gain`` per unit IoU."""
    logits = torch.empty(len(response.owner), classes).normal_(rest, 0.7, generator=generator)
    labels = torch.randint(classes, (int(response.owner.max()) + 1,), generator=generator)
    return logits.scatter_add_(1, labels[response.owner, None], gain * response.overlap[:, None])


def _ssd_outputs(priors: Tensor, classes: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """One image's logits ``[P, classes]``, background first, and deltas ``[P, 4]``."""
    boxes = objects(8, (1, 1), (0.1, 0.6), generator)
    response = _respond(corners(priors[:, :2], priors[:, 2:]), boxes, 0.08, generator)
    foreground = _class_logits(response, classes - 1, -8.4, 12.0, generator)
    background = 0.3 * torch.randn(len(priors), 1, generator=generator)
    variances = torch.tensor([0.1, 0.1, 0.2, 0.2])
    return torch.cat([background, foreground], 1), response.deltas / variances


def _pyramid_head(
    pyramid: Pyramid,
    batch: int,
    classes: int,
    generator: torch.Generator,
    rest: float,
    noise: float,
) -> Head:
    anchors = pyramid.anchors
    logits, deltas = [], []
    for _ in range(batch):
        truths = objects(12, pyramid.image, (32, 0.6 * min(pyramid.image)), generator)
        response = _respond(anchors, truths, noise, generator)
        logits.append(_class_logits(response, classes, rest, 12.0, generator))
        deltas.append(response.deltas)
    return Head(torch.stack(logits), torch.stack(deltas))


def _unkind_logits(logits: Tensor, kind: str, generator: torch.Generator) -> Tensor:
    if kind == "equal scores":
        return torch.zeros_like(logits)
    if kind == "untrained":
        return 0.02 * torch.randn(logits.shape, generator=generator)
    return logits
