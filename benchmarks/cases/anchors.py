"""Anchors as tensors. The stream varies the priors' sizes, or the image's shape."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

import fastanchors
from fastanchors import reference

from ..agreement import same_values
from ..case import FLOOR, TORCHVISION, Contender, Settings, Work
from ..peers import floors, torchvision, vectorised
from ..scenes import IMAGE, SSD300, Pyramid


def ssd_priors(settings: Settings) -> Work:
    device = settings.device
    configs: list[dict[str, Any]] = [
        SSD300 | {key: [size + more for size in SSD300[key]] for key in ("min_sizes", "max_sizes")}
        for more in (0, 3, 6, 9)
    ]
    calls = [partial(fastanchors.ssd_priors, **config, device=device) for config in configs]
    stock = [torchvision.default_boxes(1, device, clip=True, config=config) for config in configs]
    return Work(
        Contender(calls, capturable=True),
        f"{len(calls[0]()):,} priors",
        same_values,
        peers={
            TORCHVISION: lambda: Contender(stock, _as_priors),
            vectorised.NAME: lambda: Contender.over(
                partial(vectorised.ssd_priors, device=device), zip(configs)
            ),
        },
        reference=lambda: reference.ssd_priors(**SSD300),
        yardsticks={FLOOR: floors.write_pass([call() for call in calls])},
    )


def pyramid_anchors(settings: Settings, image: tuple[int, int] = IMAGE) -> Work:
    device, (height, width) = settings.device, image
    wider = height - 32, width + 64
    pyramids = [Pyramid.rpn(size) for size in (image, image[::-1], wider, wider[::-1])]
    grids = [(pyramid.grid(),) for pyramid in pyramids]
    ours = Contender.over(partial(fastanchors.grid_anchors, device=device), grids, capturable=True)
    stock = [torchvision.pyramid_anchors(pyramid, 1, device) for pyramid in pyramids]
    results = [call() for call in ours.calls]
    floor = floors.write_pass(results) if device == "cpu" else floors.copy_pass(list(zip(results)))
    return Work(
        ours,
        f"{len(results[0]):,} anchors",
        same_values,
        peers={
            TORCHVISION: lambda: Contender(stock, lambda images: images[0]),
            vectorised.NAME: lambda: Contender.over(
                partial(vectorised.grid_anchors, device=device), grids
            ),
        },
        reference=lambda: reference.grid_anchors(*grids[0]),
        yardsticks={FLOOR: floor},
    )


def _as_priors(images: list[Tensor]) -> Tensor:
    low, high = (images[0] / 300).chunk(2, 1)
    return torch.cat([(low + high) / 2, high - low], 1).clamp(0, 1)
