"""Pooling regions from a pyramid of 256 channels."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torchvision.ops import MultiScaleRoIAlign

import fastanchors

from .. import scenes
from ..agreement import same_values
from ..case import FLOOR, TORCHVISION, Contender, Inputs, Peers, Settings, Work
from ..peers import floors, openvino

STRIDES = (4, 8, 16, 32)
CHANNELS = 256
SAMPLES = 2

Pool = Callable[[Sequence[Tensor], Tensor], Tensor]


def forward(
    settings: Settings,
    regions: int,
    bins: int = 7,
    layout: torch.memory_format = torch.contiguous_format,
    image: tuple[int, int] = scenes.IMAGE,
) -> Work:
    inputs = _stream(settings, regions, layout, image)
    ours = Contender.over(_ours(bins), inputs, capturable=True)
    peers: Peers = {TORCHVISION: lambda: Contender.over(_torchvision(bins, image), inputs)}
    if settings.device == "cpu" and layout == torch.contiguous_format:
        peers[openvino.NAME] = lambda: openvino.roi_align(
            inputs, STRIDES, bins, SAMPLES, settings.threads
        )
    floor = floors.write_pass([ours.first()] * len(inputs))
    return Work(ours, _scene(inputs), _same_regions, peers=peers, yardsticks={FLOOR: floor})


def backward(settings: Settings, regions: int, image: tuple[int, int] = scenes.IMAGE) -> Work:
    inputs = _stream(settings, regions, torch.contiguous_format, image)
    grad = torch.randn(regions, CHANNELS, 7, 7, generator=settings.generator()).to(settings.device)

    @torch.enable_grad()
    def passes(pool: Pool) -> Contender:
        leaves = [[level.detach().requires_grad_() for level in maps] for maps, _ in inputs]
        graphs = [(pool(maps, boxes), maps, grad) for maps, (_, boxes) in zip(leaves, inputs)]
        return Contender.over(partial(torch.autograd.grad, retain_graph=True), graphs)

    fill = Contender.over(lambda maps, _: [torch.zeros_like(level) for level in maps], inputs)
    return Work(
        passes(_ours(7)),
        _scene(inputs),
        same_values,
        peers={TORCHVISION: lambda: passes(_torchvision(7, image))},
        yardsticks={FLOOR: fill},
    )


def _stream(
    settings: Settings, regions: int, layout: torch.memory_format, image: tuple[int, int]
) -> Inputs:
    def make(generator: torch.Generator) -> tuple[list[Tensor], Tensor]:
        shapes = [(1, CHANNELS, image[0] // stride, image[1] // stride) for stride in STRIDES]
        maps = [torch.empty(shape, memory_format=layout) for shape in shapes]
        boxes = scenes.objects(regions, image, (16, 640), generator)
        return [level.uniform_(generator=generator) for level in maps], boxes

    return scenes.stream(make, settings)


def _ours(bins: int) -> Pool:
    return partial(
        fastanchors.roi_align,
        output_size=bins,
        strides=STRIDES,
        levels=fastanchors.LevelRule.torchvision(),
        sampling_ratio=SAMPLES,
        aligned=False,
    )


def _torchvision(bins: int, image: tuple[int, int]) -> Pool:
    names = list(map(str, STRIDES))
    pooler = MultiScaleRoIAlign(names, bins, SAMPLES)
    return lambda maps, boxes: pooler(dict(zip(names, maps)), [boxes], [image])


def _scene(inputs: Inputs) -> str:
    counts = (fastanchors.assign_levels(inputs[0][1]) - 2).bincount(minlength=len(STRIDES))
    return f"{' + '.join(map(str, counts.tolist()))} regions on the four levels"


def _same_regions(ours: Tensor, theirs: Tensor) -> float:
    """A peer may round the level of a box that lies between two the other way."""
    return float(((ours - theirs).flatten(1).abs().amax(1) < 1e-4).float().mean())
