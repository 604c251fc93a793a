"""Seeded head outputs that behave like a trained detector's.

They are made in plain torch, so they do not depend on the kernels that they exercise.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

SSD300: dict[str, Any] = {
    "image_size": 300,
    "feature_maps": [38, 19, 10, 5, 3, 1],
    "steps": [8, 16, 32, 64, 100, 300],
    "min_sizes": [21, 45, 99, 153, 207, 261],
    "max_sizes": [45, 99, 153, 207, 261, 315],
    "aspect_ratios": [[2], [2, 3], [2, 3], [2, 3], [2], [2]],
}


class Response(NamedTuple):
    """Per anchor: its largest IoU with an object, that object, and noisy deltas that lead to it."""

    overlap: Tensor
    owner: Tensor
    deltas: Tensor


def corners(centers: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centers - sizes / 2, centers + sizes / 2], -1)


def objects(
    count: int, image_size: Sequence[float], sides: Sequence[float], generator: torch.Generator
) -> Tensor:
    """``[count, 4]`` corners inside the image, of log-uniform size and ratios from 1:2 to 2:1."""
    draw = torch.rand(count, 4, generator=generator)
    side = sides[0] * (sides[1] / sides[0]) ** draw[:, 0]
    stretch = math.sqrt(2) ** (2 * draw[:, 1] - 1)
    extent = torch.tensor([image_size[1], image_size[0]], dtype=torch.float32)
    sizes = torch.stack([side * stretch, side / stretch], 1).minimum(extent)
    return corners(sizes / 2 + draw[:, 2:] * (extent - sizes), sizes)


def respond(anchors: Tensor, boxes: Tensor, noise: float, generator: torch.Generator) -> Response:
    """What a head sees of the objects ``boxes`` from corner-form ``anchors``. Variances are 1."""
    sizes, box_sizes = anchors[:, 2:] - anchors[:, :2], boxes[:, 2:] - boxes[:, :2]
    low = anchors[:, None, :2].maximum(boxes[:, :2])
    shared = (anchors[:, None, 2:].minimum(boxes[:, 2:]) - low).clamp(min=0).prod(2)
    overlap, owner = (shared / (sizes.prod(1)[:, None] + box_sizes.prod(1) - shared)).max(1)
    shift = (boxes[owner, :2] + boxes[owner, 2:] - anchors[:, :2] - anchors[:, 2:]) / 2
    exact = torch.cat([shift / sizes, (box_sizes[owner] / sizes).log()], 1)
    # The less of an object an anchor sees, the less of the way it gets.
    reach = (overlap / 0.3).clamp(max=1)[:, None]
    deltas = exact * reach + noise * torch.randn(exact.shape, generator=generator)
    return Response(overlap, owner, deltas)


def class_logits(
    response: Response, classes: int, rest: float, gain: float, generator: torch.Generator
) -> Tensor:
    """``[P, classes]`` noise around ``rest``; an object's class rises by ``gain`` per unit IoU."""
    logits = torch.empty(len(response.owner), classes).normal_(rest, 0.7, generator=generator)
    labels = torch.randint(classes, (int(response.owner.max()) + 1,), generator=generator)
    return logits.scatter_add_(1, labels[response.owner, None], gain * response.overlap[:, None])


def ssd_outputs(priors: Tensor, classes: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """One image's logits ``[P, classes]``, background first, and deltas ``[P, 4]``."""
    boxes = objects(8, (1, 1), (0.1, 0.6), generator)
    response = respond(corners(priors[:, :2], priors[:, 2:]), boxes, 0.08, generator)
    foreground = class_logits(response, classes - 1, -8.4, 12.0, generator)
    background = 0.3 * torch.randn(len(priors), 1, generator=generator)
    variances = torch.tensor([0.1, 0.1, 0.2, 0.2])
    return torch.cat([background, foreground], 1), response.deltas / variances
