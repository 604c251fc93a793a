"""``box_iou``, NMS by other overlaps, soft-NMS and merging."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchvision import ops

import fastanchors
from fastanchors import reference
from fastanchors.compat import detectron

from ... import scenes
from ...agreement import same_indices
from ...case import TORCHVISION, Call, Case, Settings, Work
from ...peers import plain
from .. import merging, overlaps
from ..shapes import beside, boxes_of, deltas_of, with_backward
from .rows import OTHER_DTYPES, Draw, every_way, full_row

_UNTIED = scenes.UNKIND_BOXES[1:]  # the peers order equal scores in other ways


def cases(near: Draw) -> Iterator[Case]:
    yield from _matrices(near)
    yield from _suppression(near)
    yield from _merging(near)


def _matrices(near: Draw) -> Iterator[Case]:
    def upright(count: int, others: int, **options: Any) -> Case:
        sizes = {"count": near(count), "others": near(others)}
        return full_row("box_iou", overlaps.upright_iou, **sizes, **options)

    yield from every_way(upright(10, 10), upright(1000, 1000))
    yield from (upright(1, 200_000), upright(200_000, 1), upright(200_000, 12), upright(12, 9000))
    yield from (upright(3000, 3000), upright(1000, 1000, kind="everything overlaps"))

    def rotated(count: int, spread: int) -> Case:
        return full_row("box_iou, rotated", overlaps.rotated_iou, count=near(count), spread=spread)

    yield from every_way(rotated(10, 100), rotated(500, 1000))
    yield from (rotated(2000, 4000), rotated(300, 15))

    def other(count: int, **options: Any) -> Case:
        return full_row("box_iou, options", _iou, count=near(count), **options)

    for count in (10, 1000):
        yield from (other(count, overlap=overlap) for overlap in ("ios", "iof", "diou"))
        yield other(count, backward=True)
    yield from (other(1000, dtype=dtype) for dtype in OTHER_DTYPES)
    for count in (10, 1000, 100_000):
        for overlap in ("iou", "diou"):
            yield other(count, overlap=overlap, aligned=True)
            yield other(count, overlap=overlap, aligned=True, backward=True)


def _suppression(near: Draw) -> Iterator[Case]:
    for overlap in ("ios", "iof", "diou"):
        upright = partial(full_row, f"nms, {overlap}", _nms, overlap)
        yield from every_way(upright(count=near(10)), upright(count=near(2000)))
        yield upright(count=near(20_000))
        yield from (upright(count=near(2000), kind=kind) for kind in _UNTIED)
    fast = partial(full_row, "nms, not greedy", partial(_nms, greedy=False), "iou")
    yield from (fast(count=near(count)) for count in (10, 2000))
    yield from (fast(count=near(2000), kind=kind) for kind in _UNTIED)

    def rotated(count: int, **options: Any) -> Case:
        return full_row("nms, rotated", overlaps.rotated_nms, count=near(count), **options)

    yield from every_way(rotated(10), rotated(2000))
    yield from (rotated(20_000), rotated(2000, copies=1), rotated(2000, copies=200))
    yield from (rotated(2000, spread=15), rotated(2000, spread=100, threshold=0.9))
    probiou = partial(full_row, "nms, probiou", overlaps.probiou_nms)
    yield from every_way(probiou(count=near(10)), probiou(count=near(1000)))
    yield probiou(count=near(1000), threshold=0.05)


def _merging(near: Draw) -> Iterator[Case]:
    # The op of merge_boxes takes the leaders as given, which is only a part of the peer's work.
    for name, build in (("soft_nms", merging.soft_nms), ("merge_boxes", merging.merge_tiles)):
        each = partial(full_row, name, build)
        yield from every_way(each(count=near(10)), each(count=near(1000)), name == "soft_nms")
        yield each(count=near(10_000))
        yield from (each(count=near(1500), kind=kind) for kind in _UNTIED)
    for count, cap in ((10_000, 1), (10_000, 100), (100_000, 100)):
        yield full_row("soft_nms", merging.soft_nms, count=near(count), cap=cap)
    for count in (10, 1000):
        yield full_row("soft_nms_padded", _soft_nms_padded, count=near(count), batch=8)
        yield full_row("detectron.soft_nms", _detectron_soft_nms, count=near(count))
        yield full_row("detectron.box_voting", _box_voting, count=near(count))


def _overlap_in_torch(a: Tensor, b: Tensor, overlap: str) -> Tensor:
    """Of the rows that broadcasting pairs, without a care for bad ones."""
    if overlap == "diou":
        return 1 - ops.distance_box_iou_loss(*torch.broadcast_tensors(a, b))
    sides = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    width, height = sides.clamp(min=0).unbind(-1)
    shared = width * height
    first, second = ((x[..., 2] - x[..., 0]) * (x[..., 3] - x[..., 1]) for x in (a, b))
    if overlap == "iou":
        return shared / (first + second - shared)
    return shared / (first if overlap == "iof" else torch.minimum(first, second))


def _matrix(overlap: str) -> Callable[[Tensor, Tensor], Tensor]:
    stock = {"iou": ops.box_iou, "diou": ops.distance_box_iou}
    return stock.get(overlap, lambda a, b: _overlap_in_torch(a[:, None], b, overlap))


def _iou(
    settings: Settings,
    count: int,
    overlap: Any = "iou",
    aligned: bool = False,
    dtype: torch.dtype = torch.float32,
    backward: bool = False,
) -> Work:
    """Predicted boxes against the true ones. Only the former have a gradient."""
    truth = boxes_of(settings, count)
    moved = (truth + 4 * deltas_of(settings, count, 4)).to(dtype).requires_grad_(backward)
    truth, working = truth.to(dtype), torch.promote_types(dtype, torch.float32)
    theirs = partial(_overlap_in_torch, overlap=overlap) if aligned else _matrix(overlap)
    calls: list[Call] = [
        partial(fastanchors.box_iou, moved, truth, overlap=overlap, aligned=aligned),
        lambda: theirs(moved.to(working), truth.to(working)),
    ]
    ours, peer = [with_backward(call, moved) if backward else call for call in calls]
    return beside(ours, peer, f"{count:,} boxes")


def _scene(settings: Settings, count: int, kind: str = "") -> tuple[Tensor, Tensor]:
    boxes, scores = scenes.jittered_boxes(count, settings.generator(), kind=kind)
    return boxes.to(settings.device), scores.to(settings.device)


def _nms(settings: Settings, overlap: Any, count: int, kind: str = "", greedy: bool = True) -> Work:
    boxes, scores = _scene(settings, count, kind)
    matrix = _matrix(overlap)

    def by_loop() -> Tensor:
        kept, rest = [], scores.argsort(descending=True)
        while len(rest):
            best, rest = rest[:1], rest[1:]
            kept.append(best)
            rest = rest[matrix(boxes[best], boxes[rest])[0] <= 0.5]
        return torch.cat(kept)

    def by_matrix() -> Tensor:
        order = scores.argsort(descending=True)
        return order[matrix(boxes[order], boxes[order]).triu_(1).amax(0) <= 0.5]

    ours = partial(fastanchors.nms, boxes, scores, 0.5, overlap=overlap, greedy=greedy)
    scene = f"{count:,} -> {len(ours()):,}"
    return beside(ours, by_loop if greedy else by_matrix, scene, agreement=same_indices)


def _soft_nms_padded(settings: Settings, count: int, batch: int) -> Work:
    boxes, scores = _scene(settings, batch * count)
    images = boxes.view(batch, count, 4), scores.view(batch, count)
    ours, theirs = (
        partial(module.soft_nms_padded, *images, method="linear", max_output=100)
        for module in (fastanchors, reference)
    )
    return beside(ours, theirs, f"{batch} x {count:,} boxes")


def _detectron_soft_nms(settings: Settings, count: int) -> Work:
    boxes, scores = _scene(settings, count)
    dets = torch.cat([boxes, scores[:, None]], 1)
    theirs = partial(reference.soft_nms, boxes, scores, method="linear", plus_one=True)
    return beside(
        lambda: detectron.soft_nms(dets)[1],
        lambda: theirs()[0],
        f"{count:,} boxes",
        plain.NAME,
        same_indices,
    )


def _box_voting(settings: Settings, count: int) -> Work:
    boxes, scores = _scene(settings, count)
    dets, one = torch.cat([boxes, scores[:, None]], 1), boxes.new_tensor([0, 0, 1, 1])
    top = dets[ops.nms(boxes, scores, 0.5)]

    def theirs() -> Tensor:
        weights = (ops.box_iou(top[:, :4] + one, dets[:, :4] + one) >= 0.8) * dets[:, 4]
        return torch.cat([weights @ dets[:, :4] / weights.sum(1, keepdim=True), top[:, 4:]], 1)

    ours = partial(detectron.box_voting, top, dets, 0.8)
    return beside(ours, theirs, f"{count:,} -> {len(top):,}", TORCHVISION)
