"""Decoding, matching and the fused call on rotated boxes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor

import fastanchors
from fastanchors import AnchorGrid, BoxCoding, reference
from fastanchors.compat import yolov8

from .. import scenes
from ..agreement import engine_rows, rows, same_matches, same_rows, same_values
from ..case import FLOOR, TORCHVISION, Case, Contender, Peers, Settings, Unavailable, Work, case
from ..peers import compiled, floors, plain, require
from .shapes import beside, deltas_of, with_backward

_STRIDES = (4, 8, 16, 32, 64)
_GRID = AnchorGrid.detectron2_rotated(
    [[8 * stride] for stride in _STRIDES], [0.3], _STRIDES, [-60, 0, 60], offset=0
)
_CODING = BoxCoding.detectron2_rotated()
_CLASSES = 15


def cases() -> Iterator[Case]:
    yield case("rotated decode 268,569", decode)
    yield case("rotated match 12 boxes", match, 12)
    yield case("oriented YOLO NMS, 2,000 candidates", oriented_yolo, 2000)


def _maps(image: tuple[int, int]) -> list[list[int]]:
    return [[-(-side // stride) for side in image] for stride in _STRIDES]


def _anchors(settings: Settings, image: tuple[int, int]) -> Tensor:
    return fastanchors.grid_anchors(_GRID, _maps(image), device=settings.device)


def _objects(
    count: int,
    sides: tuple[int, int],
    generator: torch.Generator,
    image: tuple[int, int] = scenes.IMAGE,
) -> Tensor:
    low, high = scenes.objects(count, image, sides, generator).chunk(2, 1)
    angles = 180 * torch.rand(count, 1, generator=generator) - 90
    return torch.cat([(low + high) / 2, high - low, angles], 1)


def _decoded_in_torch(deltas: Tensor, anchors: Tensor) -> Tensor:
    centers = deltas[:, :2] * anchors[:, 2:4] + anchors[:, :2]
    sizes = deltas[:, 2:4].clamp(max=_CODING.max_log_size).exp() * anchors[:, 2:4]
    angles = (deltas[:, 4:] * (180 / math.pi) + anchors[:, 4:] + 180) % 360 - 180
    return torch.cat([centers, sizes, angles], 1)


def decode(settings: Settings, image: tuple[int, int] = scenes.IMAGE) -> Work:
    anchors = _anchors(settings, image)
    stream = scenes.stream(lambda draw: 0.2 * torch.randn(anchors.shape, generator=draw), settings)
    inputs = [(deltas, anchors) for deltas in stream]
    peers: Peers = {"plain torch": lambda: Contender.over(_decoded_in_torch, inputs)}
    if settings.device == "cpu":
        peers[compiled.NAME] = lambda: compiled.contender(_decoded_in_torch, inputs)
    return Work(
        Contender.over(partial(fastanchors.decode_boxes, coding=_CODING), inputs, capturable=True),
        f"{len(anchors):,} boxes",
        same_values,
        peers=peers,
        yardsticks={FLOOR: Contender.over(torch.add, inputs, capturable=True)},
    )


def decode_backward(settings: Settings, image: tuple[int, int]) -> Work:
    anchors = _anchors(settings, image)
    deltas = deltas_of(settings, *anchors.shape).requires_grad_()
    ours = with_backward(partial(fastanchors.decode_boxes, deltas, anchors, _CODING), deltas)
    theirs = with_backward(partial(_decoded_in_torch, deltas, anchors), deltas)
    return beside(ours, theirs, f"{len(anchors):,} boxes")


def encode(settings: Settings, count: int) -> Work:
    def in_torch() -> Tensor:
        shifts, sizes = (boxes[:, :2] - anchors[:, :2]), boxes[:, 2:4] / anchors[:, 2:4]
        angles = ((boxes[:, 4:] - anchors[:, 4:] + 180) % 360 - 180) * (math.pi / 180)
        return torch.cat([shifts / anchors[:, 2:4], sizes.log(), angles], 1)

    both = _objects(2 * count, (16, 480), settings.generator())
    boxes, anchors = both.to(settings.device).split(count)
    ours = partial(fastanchors.encode_boxes, boxes, anchors, _CODING)
    return beside(ours, in_torch, f"{count:,} boxes")


def fused(
    settings: Settings, image: tuple[int, int], top_k: int, classes: int = 0, batch: int = 1
) -> Work:
    """``detections``, or without classes ``proposals``, beside the reference's plain torch."""

    def head(draw: torch.Generator) -> list[list[Tensor]]:
        return [
            [scale * torch.randn(batch, 3 * width, *size, generator=draw) for size in _maps(image)]
            for width, scale in ((classes or 1, 1), (5, 0.2))
        ]

    def contender(module: Any) -> Contender:
        call = partial(module.detections if classes else module.proposals, **options)
        return Contender.over(call, inputs, engine_rows)

    inputs = [(*each, _GRID, _CODING, image) for each in scenes.stream(head, settings)]
    options = {"activation": "sigmoid", "top_k": top_k, "iou_threshold": 0.5, "max_output": top_k}
    ours = contender(fastanchors)
    scene = f"{int(ours.first().counts.sum()):,} kept"
    return Work(ours, scene, same_rows, peers={plain.NAME: lambda: contender(reference)})


def match(
    settings: Settings,
    objects: int,
    image: tuple[int, int] = scenes.IMAGE,
    sides: tuple[int, int] = (16, 480),
) -> Work:
    def by_matrix(anchors: Tensor, boxes: Tensor) -> Tensor:
        ious, best = torchvision.ops.box_iou(boxes, anchors, fmt="cxcywhr").max(0)
        return best.where(ious >= 0.5, fastanchors.BACKGROUND)

    def matrix() -> Contender:
        try:
            by_matrix(inputs[0][1], inputs[0][1])
        except (ValueError, NotImplementedError) as error:
            raise Unavailable(f"this torchvision has no rotated IoU here: {error}") from error
        return Contender.over(by_matrix, inputs)

    anchors, short = _anchors(settings, image), replace(settings, inputs=min(settings.inputs, 4))
    inputs = [
        (anchors, each)
        for each in scenes.stream(partial(_objects, objects, sides, image=image), short)
    ]
    call = partial(fastanchors.match_anchors, high_threshold=0.5, rotation="ccw_degrees")
    ours = Contender.over(call, inputs, lambda matched: matched[0], capturable=True)
    return Work(
        ours,
        f"{len(anchors):,} anchors, {int((ours.first()[0] >= 0).sum()):,} matched",
        lambda ours, theirs: same_matches(ours + 1, theirs + 1),
        peers={TORCHVISION: matrix},
        yardsticks={FLOOR: Contender.over(torch.clone, [[anchors]] * len(inputs), capturable=True)},
    )


def oriented_yolo(settings: Settings, candidates: int, anchors: int = 21_504) -> Work:
    """The prediction for a 1024x1024 image, with ten candidates around each object."""

    def prediction(draw: torch.Generator) -> Tensor:
        boxes = _objects(candidates // 10, (12, 80), draw).repeat(anchors * 10 // candidates + 1, 1)
        boxes = boxes[:anchors] + 1.5 * torch.randn(anchors, 5, generator=draw)
        scores = 0.01 * torch.rand(anchors, _CLASSES, generator=draw)
        chosen = torch.arange(candidates)
        scores[chosen, chosen % 5] = 0.3 + 0.7 * torch.rand(candidates, generator=draw)
        table = torch.cat([boxes[:, :4], scores, boxes[:, 4:].deg2rad()], 1)
        return table[torch.randperm(anchors, generator=draw)].T.contiguous()[None]

    def view(images: list[Tensor]) -> list[Tensor]:
        return [rows(image[:, [0, 1, 2, 3, 6]], image[:, 4], image[:, 5]) for image in images]

    def ultralytics() -> Contender:
        require("benchmarks.frameworks._ultralytics")  # it keeps ultralytics offline
        stock = require("ultralytics.utils.nms").non_max_suppression
        return Contender.over(partial(stock, **options), inputs, view)

    options = {"iou_thres": 0.7, "max_det": 300, "nc": _CLASSES, "rotated": True}
    short = replace(settings, inputs=min(settings.inputs, 8))
    inputs = [(each,) for each in scenes.stream(prediction, short)]
    ours = Contender.over(partial(yolov8.non_max_suppression, **options), inputs, view)
    return Work(
        ours,
        f"{candidates:,} candidates, {len(ours.first()[0])} kept",
        same_rows,
        peers={"ultralytics": ultralytics},
        yardsticks={FLOOR: floors.read_pass(inputs)},
    )
