"""Pooling regions from a pyramid, or from one map."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchvision import ops

import fastanchors

from .. import scenes
from ..agreement import same_values
from ..case import FLOOR, TORCHVISION, Contender, Inputs, Peers, Settings, View, Work, unchanged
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
    accelerated: bool = False,
) -> Work:
    inputs = _stream(settings, regions, layout, image)
    pool = _torchvision(bins, image, fastanchors.accelerate) if accelerated else _ours(bins)
    ours = Contender.over(pool, inputs, capturable=not accelerated)
    peers: Peers = {TORCHVISION: lambda: Contender.over(_torchvision(bins, image), inputs)}
    if settings.device == "cpu" and layout == torch.contiguous_format:
        peers[openvino.NAME] = lambda: openvino.roi_align(
            inputs, STRIDES, bins, SAMPLES, settings.threads
        )
    floor = floors.write_pass([ours.first()] * len(inputs))
    return Work(ours, _scene(inputs), _same_regions, peers=peers, yardsticks={FLOOR: floor})


def backward(
    settings: Settings, regions: int, image: tuple[int, int] = scenes.IMAGE, compiled: bool = False
) -> Work:
    inputs = _stream(settings, regions, torch.contiguous_format, image)
    grad = torch.randn(regions, CHANNELS, 7, 7, generator=settings.generator()).to(settings.device)
    ours = torch.compile(_ours(7), fullgraph=True) if compiled else _ours(7)
    fill = Contender.over(lambda maps, _: [torch.zeros_like(level) for level in maps], inputs)
    return Work(
        _backward_passes(ours, inputs, grad),
        _scene(inputs),
        same_values,
        peers={TORCHVISION: lambda: _backward_passes(_torchvision(7, image), inputs, grad)},
        yardsticks={FLOOR: fill},
    )


def one_map(
    settings: Settings,
    regions: int,
    channels: int = CHANNELS,
    side: int = 50,
    stride: int = 16,
    boxes: tuple[int, int] = (16, 640),
    bins: int = 7,
    samples: int = SAMPLES,
    batch: int = 1,
    layout: torch.memory_format = torch.contiguous_format,
    dtype: torch.dtype = torch.float32,
    backward: bool = False,
) -> Work:
    """Beside torchvision's bare op. The map has this ``side``, and ``boxes`` bounds theirs."""

    def make(generator: torch.Generator) -> tuple[list[Tensor], Tensor]:
        features = torch.rand(batch, channels, side, side, generator=generator)
        images = torch.randint(batch, (regions, 1), generator=generator)
        corners = scenes.objects(regions, [side * stride] * 2, boxes, generator)
        rows = torch.cat([images, corners], 1).to(torch.promote_types(dtype, torch.float32))
        return [features.to(dtype, memory_format=layout)], rows

    def ours(maps: Sequence[Tensor], rows: Tensor) -> Tensor:
        images, corners = columns[id(rows)]
        return fastanchors.roi_align(
            maps[0], corners, bins, stride, images=images, sampling_ratio=samples
        )

    def theirs(maps: Sequence[Tensor], rows: Tensor) -> Tensor:
        """As under autocast, since its boxes must have the dtype of its map."""
        wide = maps[0].to(rows.dtype)
        return ops.roi_align(wide, rows, bins, 1 / stride, samples, aligned=True).to(dtype)

    def contender(pool: Pool) -> Contender:
        if not backward:
            return Contender.over(pool, inputs)
        grad = torch.rand(regions, channels, bins, bins, generator=settings.generator())
        return _backward_passes(pool, inputs, grad.to(settings.device, dtype))

    def agreement(mine: Any, other: Any) -> float:
        mine, other = (mine[0], other[0]) if backward else (mine, other)
        rounding = max(torch.finfo(dtype).eps, 1e-4) * float(other.abs().max())
        return float(torch.allclose(mine, other, rtol=0, atol=rounding))

    inputs = scenes.stream(make, settings)
    columns = {id(rows): (rows[:, 0], rows[:, 1:]) for _, rows in inputs}
    scene = f"{regions:,} regions of {batch}x{channels}x{side}x{side}"
    return Work(contender(ours), scene, agreement, peers={TORCHVISION: lambda: contender(theirs)})


@torch.enable_grad()
def _backward_passes(pool: Pool, inputs: Inputs, grad: Tensor) -> Contender:
    leaves = [[level.detach().requires_grad_() for level in maps] for maps, _ in inputs]
    graphs = [(pool(maps, boxes), maps, grad) for maps, (_, boxes) in zip(leaves, inputs)]
    passes = partial(torch.autograd.grad, retain_graph=True, materialize_grads=True)
    return Contender.over(passes, graphs)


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


def _torchvision(bins: int, image: tuple[int, int], change: View = unchanged) -> Pool:
    names = list(map(str, STRIDES))
    pooler = change(ops.MultiScaleRoIAlign(names, bins, SAMPLES))
    return lambda maps, boxes: pooler(dict(zip(names, maps)), [boxes], [image])


def _scene(inputs: Inputs) -> str:
    counts = (fastanchors.assign_levels(inputs[0][1]) - 2).bincount(minlength=len(STRIDES))
    return f"{' + '.join(map(str, counts.tolist()))} regions on the four levels"


def _same_regions(ours: Tensor, theirs: Tensor) -> float:
    """A peer may round the level of a box that lies between two the other way."""
    return float(((ours - theirs).flatten(1).abs().amax(1) < 1e-4).float().mean())
