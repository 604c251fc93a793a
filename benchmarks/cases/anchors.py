"""Anchors as tensors."""

from functools import partial

import torch
from torch import Tensor

import fastanchors
from fastanchors import reference

from ..agreement import same_values
from ..case import FLOOR, TORCHVISION, Contender, Settings, Work
from ..heads import SSD300
from ..peers import plain, torchvision
from ..scenes import Pyramid


def ssd_priors(settings: Settings) -> Work:
    call = partial(fastanchors.ssd_priors, **SSD300, device=settings.device)
    boxes = torchvision.default_boxes(1, settings.device, clip=True)
    return Work(
        Contender(call, capturable=True),
        f"{len(call()):,} priors",
        same_values,
        peers={
            TORCHVISION: lambda: Contender(boxes, _as_priors),
            "Python loop": lambda: Contender(lambda: plain.ssd_priors(SSD300)),
        },
        reference=lambda: reference.ssd_priors(**SSD300),
        yardsticks={FLOOR: plain.write_pass(call())},
    )


def pyramid_anchors(settings: Settings, pyramid: Pyramid) -> Work:
    grid = pyramid.grid()
    call = partial(fastanchors.grid_anchors, grid, device=settings.device)
    generate = torchvision.pyramid_anchors(pyramid, 1, settings.device)
    floor = plain.write_pass if settings.device == "cpu" else plain.copy_pass
    return Work(
        Contender(call, capturable=True),
        f"{len(call()):,} anchors",
        same_values,
        peers={TORCHVISION: lambda: Contender(generate, lambda images: images[0])},
        reference=lambda: reference.grid_anchors(grid),
        yardsticks={FLOOR: floor(call())},
    )


def _as_priors(images: list[Tensor]) -> Tensor:
    low, high = (images[0] / 300).chunk(2, 1)
    return torch.cat([(low + high) / 2, high - low], 1).clamp(0, 1)
