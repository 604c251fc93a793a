"""The ops at any size, batch, dtype and number of frames, beside torchvision or plain torch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor
from torchvision.models.detection._utils import BoxCoder
from torchvision.ops.poolers import LevelMapper

import fastanchors
from fastanchors import BoxCoding, reference

from .. import scenes
from ..agreement import same_indices, same_values
from ..case import TORCHVISION, Agreement, Call, Contender, Settings, Work
from ..peers import plain
from ..peers.torchvision import UNIT_WEIGHTS, match


def beside(
    ours: Call, theirs: Call, scene: str, name: str = plain.NAME, agreement: Agreement = same_values
) -> Work:
    """The work on one input. The wide suite joins those of several seeds into a stream."""
    return Work(Contender([ours]), scene, agreement, peers={name: lambda: Contender([theirs])})


def boxes_of(settings: Settings, count: int, frames: int = 1, salt: int = 0) -> Tensor:
    generator = torch.Generator().manual_seed(settings.seed + salt)
    boxes = scenes.objects(count * frames, scenes.IMAGE, (16, 512), generator)
    return boxes.view(count, -1).to(settings.device)


def deltas_of(settings: Settings, *shape: int) -> Tensor:
    return 0.3 * torch.randn(shape, generator=settings.generator()).to(settings.device)


def priors_of(settings: Settings, count: int) -> Tensor:
    return torchvision.ops.box_convert(boxes_of(settings, count), "xyxy", "cxcywh") / 1344


def decode(
    settings: Settings,
    count: int,
    batch: int = 1,
    classes: int = 1,
    frames: int = 1,
    dtype: torch.dtype = torch.float32,
    transposed: bool = False,
    backward: bool = False,
) -> Work:
    """Only one of ``classes`` and ``frames`` may be above 1, as torchvision has no tubes."""
    anchors = boxes_of(settings, count, frames).to(_working(dtype))
    deltas = deltas_of(settings, batch, count, 4 * classes * frames).to(dtype)
    deltas = (deltas.mT.contiguous().mT if transposed else deltas).requires_grad_(backward)
    coder, repeated = BoxCoder(UNIT_WEIGHTS), anchors.repeat(batch, 1).view(-1, 4)

    def theirs() -> Tensor:
        rows = deltas.to(anchors.dtype).reshape(len(repeated), -1)
        return coder.decode_single(rows, repeated).view(deltas.shape)

    ours: Call = partial(
        fastanchors.decode_boxes, deltas, anchors, BoxCoding.torchvision(), frames=frames
    )
    calls = [with_backward(call, deltas) if backward else call for call in (ours, theirs)]
    return beside(calls[0], calls[1], _shape(deltas), TORCHVISION)


def decode_points(settings: Settings, count: int, batch: int = 1, backward: bool = False) -> Work:
    priors = priors_of(settings, count)
    deltas = deltas_of(settings, batch, count, 10).requires_grad_(backward)
    calls: list[Call] = [
        partial(fastanchors.decode_points, deltas, priors, BoxCoding.ssd()),
        partial(plain.ssd_points, deltas, priors),
    ]
    ours, theirs = [with_backward(call, deltas) if backward else call for call in calls]
    return beside(ours, theirs, _shape(deltas))


def encode(settings: Settings, count: int, dtype: torch.dtype = torch.float32) -> Work:
    boxes, anchors = (boxes_of(settings, count, salt=salt).to(dtype) for salt in (0, 1))
    ours = partial(fastanchors.encode_boxes, boxes, anchors, BoxCoding.torchvision())
    theirs = partial(BoxCoder(UNIT_WEIGHTS).encode_single, boxes, anchors)
    return beside(ours, theirs, _shape(boxes), TORCHVISION)


def top_k(
    settings: Settings,
    side: int,
    k: int,
    batch: int = 1,
    dtype: torch.dtype = torch.float32,
    layout: torch.memory_format = torch.contiguous_format,
) -> Work:
    """Three levels of maps. torch is spared the permutation into anchor order."""
    levels = [
        deltas_of(settings, batch, 3, size, size).to(dtype, memory_format=layout)
        for size in (side, side // 2 + 1, side // 4 + 1)
    ]
    rows = [level.flatten(1) for level in levels]

    def theirs() -> list[Any]:
        return [level.topk(min(k, level.shape[1])) for level in rows]

    return beside(
        partial(fastanchors.topk_per_level, levels, k),
        theirs,
        f"{_shape(levels[0])} and 2 more levels",
        agreement=lambda ours, found: same_values(ours[0], torch.cat([v for v, _ in found], 1)),
    )


def nms(
    settings: Settings, count: int, dtype: torch.dtype = torch.float32, frames: int = 1
) -> Work:
    """Boxes in ``dtype``, and columns of one tensor, as detectors often hold them."""
    boxes, scores = scenes.jittered_boxes(count, settings.generator(), frames=frames)
    boxes = torch.cat([boxes, scores[:, None]], 1).to(settings.device, dtype)[:, :-1]
    scores = scores.to(settings.device, _working(dtype))
    ours = partial(fastanchors.nms, boxes, scores, 0.5, frames=frames)
    scene = f"{count:,} -> {len(ours()):,}"
    if frames > 1:
        return beside(
            ours, partial(reference.nms, *ours.args, frames=frames), scene, agreement=same_indices
        )

    def theirs() -> Tensor:
        return torchvision.ops.nms(boxes.to(scores.dtype), scores, 0.5)

    return beside(ours, theirs, scene, TORCHVISION, same_indices)


def nms_padded(settings: Settings, count: int, batch: int) -> Work:
    generator = settings.generator()
    images = [scenes.jittered_boxes(count, generator) for _ in range(batch)]
    boxes, scores = (torch.stack(column).to(settings.device) for column in zip(*images))
    ours = partial(fastanchors.nms_padded, boxes, scores, 0.5, max_output=100)

    def agreement(padded: tuple[Tensor, Tensor], lists: list[Tensor]) -> float:
        return min(same_indices(row[:n], kept) for row, n, kept in zip(*padded, lists))

    def theirs() -> list[Tensor]:
        return [torchvision.ops.nms(*image, 0.5)[:100] for image in zip(boxes, scores)]

    scene = f"{batch * count:,} -> {int(ours()[1].sum()):,}"
    return beside(ours, theirs, scene, TORCHVISION, agreement)


def assign_levels(settings: Settings, count: int, frames: int = 1) -> Work:
    boxes = boxes_of(settings, count, frames)
    ours = partial(fastanchors.assign_levels, boxes, frames=frames)
    if frames > 1:
        return beside(ours, partial(reference.assign_levels, boxes, frames=frames), _shape(boxes))

    def agreement(levels: Tensor, from_zero: Tensor) -> float:
        """torchvision adds its epsilon elsewhere, which moves a box on a boundary."""
        return float((levels == from_zero + 2).double().mean())

    return beside(ours, partial(LevelMapper(2, 5), [boxes]), _shape(boxes), TORCHVISION, agreement)


def match_anchors(
    settings: Settings, count: int, objects: int, batch: int = 1, frames: int = 1
) -> Work:
    """Anchors in no order, as an R-CNN's proposals are."""
    anchors = boxes_of(settings, count, frames)
    # Each box overlaps some anchor. For one that does not, torchvision would force every anchor.
    near = torch.randint(count, (batch, objects), generator=settings.generator())
    boxes = anchors[near] + 4 * deltas_of(settings, batch, objects, 4 * frames)
    ours = partial(
        fastanchors.match_anchors, anchors, boxes, 0.5, 0.4, force="low_quality", frames=frames
    )
    scene = f"{_shape(anchors)} to {_shape(boxes)}"
    if frames > 1:
        return beside(ours, partial(reference.match_anchors, *ours.args, **ours.keywords), scene)
    images = match([(anchors, image) for image in boxes], 0.5, 0.4).calls

    def agreement(matched: tuple[Tensor, Tensor], lists: list[Tensor]) -> float:
        return same_values(matched[0], torch.stack(lists))

    return beside(ours, lambda: [call() for call in images], scene, TORCHVISION, agreement)


def with_backward(call: Call, deltas: Tensor) -> Callable[[], tuple[Tensor, ...]]:
    upstream = torch.ones_like(call())
    return lambda: torch.autograd.grad(call(), deltas, upstream)


def _working(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def _shape(tensor: Tensor) -> str:
    return "x".join(map(str, tensor.shape))
