"""Seeded inputs. They are made on the CPU, so every device gets the same ones."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastanchors import AnchorGrid, reference

from . import heads
from .case import Unavailable

IMAGE = (800, 1344)
RATIOS = (0.5, 1.0, 2.0)

UNKIND_BOXES = (
    "equal scores",
    "nothing overlaps",
    "everything overlaps",
    "tiny and huge",
    "far outlier",
    "one crowded image",
)
UNKIND_SCORES = ("equal scores", "untrained", "ascending", "float16 ties", "far outlier")
UNKIND_HEADS = (
    "equal scores",
    "untrained",
    "nothing overlaps",
    "everything overlaps",
    "tiny and huge",
    "far outlier",
)


@dataclass(frozen=True)
class Pyramid:
    """The anchors of one of torchvision's feature pyramids on an image."""

    sizes: Sequence[Sequence[int]]
    first_stride: int
    image: tuple[int, int] = IMAGE

    @classmethod
    def rpn(cls, image: tuple[int, int] = IMAGE) -> "Pyramid":
        return cls([(32 << level,) for level in range(5)], 4, image)

    @classmethod
    def retinanet(cls, image: tuple[int, int] = IMAGE) -> "Pyramid":
        octaves = [[int((32 << level) * 2 ** (i / 3)) for i in range(3)] for level in range(5)]
        return cls(octaves, 8, image)

    @property
    def maps(self) -> list[tuple[int, int]]:
        strides = [self.first_stride << level for level in range(len(self.sizes))]
        return [(math.ceil(self.image[0] / s), math.ceil(self.image[1] / s)) for s in strides]

    def grid(self, frames: int = 1) -> AnchorGrid:
        strides = [(self.image[0] // h, self.image[1] // w) for h, w in self.maps]
        grid = AnchorGrid.torchvision(self.sizes, [RATIOS] * len(self.sizes), strides)
        cells = [[tuple(row) * frames for row in level] for level in grid.cells]
        return replace(grid, cells=cells, feature_sizes=self.maps)

    def anchors(self) -> Tensor:
        return reference.grid_anchors(self.grid())

    def levels(self, joined: Tensor) -> list[Tensor]:
        """``[N, P, K]`` as one view ``[N, P_level, K]`` a level."""
        return list(joined.split(self.grid().level_sizes(), 1))

    def as_maps(self, joined: Tensor) -> list[Tensor]:
        """``[N, P, K]`` as the contiguous maps ``[N, A * K, H, W]`` of a convolutional head."""
        return [
            level.reshape(len(level), *size, -1).permute(0, 3, 1, 2).contiguous()
            for level, size in zip(self.levels(joined), self.maps)
        ]


@dataclass(frozen=True)
class Head:
    """A batch's logits ``[N, P, C]`` and deltas ``[N, P, 4 * T]``."""

    logits: Tensor
    deltas: Tensor

    def to(self, device: str, dtype: torch.dtype = torch.float32) -> "Head":
        return Head(self.logits.to(device, dtype), self.deltas.to(device, dtype))


def jittered_boxes(
    count: int, generator: torch.Generator, copies: int = 10, kind: str = "", frames: int = 1
) -> tuple[Tensor, Tensor]:
    """Input for NMS: jittered copies of objects in random order, and distinct scores in (0, 1].

    The canvas grows from 300 objects up, so that the share of kept boxes stays the same.
    """
    number = math.ceil(count / copies)
    growth = 1.0 if kind == "one crowded image" else max(math.sqrt(number / 300), 1.0)
    canvas = (IMAGE[0] * growth, IMAGE[1] * growth)
    objects = heads.objects(number, canvas, (16, 256), generator)
    if kind == "tiny and huge":
        objects = heads.objects(number, canvas, (2, 8), generator)
        huge = (canvas[0] / 2, canvas[0])
        objects[::10] = heads.objects(len(objects[::10]), canvas, huge, generator)
    elif kind == "everything overlaps":
        objects = objects[:1].expand(number, 4)
    boxes = objects.repeat_interleave(copies, 0)[:count, None].expand(count, frames, 4)
    sizes = boxes[..., 2:] - boxes[..., :2]
    noise = torch.randn(count, frames, 4, generator=generator)
    noise *= 0.02 if kind == "everything overlaps" else 0.07
    centers = boxes[..., :2] + sizes * (0.5 + noise[..., :2])
    boxes = heads.corners(centers, sizes * noise[..., 2:].exp())
    if kind == "nothing overlaps":
        side, place = math.ceil(math.sqrt(count)), torch.arange(count)
        centers = 32.0 * torch.stack([place % side, place // side], 1)[:, None]
        boxes = heads.corners(centers, 16 + 15 * torch.rand(sizes.shape, generator=generator))
    elif kind == "far outlier":
        boxes[0] += 1e7
    # lsnms refuses negative coordinates.
    boxes = (boxes - boxes.min().clamp(max=0)).flatten(1)
    scores = (torch.randperm(count, generator=generator) + 1) / count
    if kind == "equal scores":
        scores.fill_(0.5)
    return boxes[torch.randperm(count, generator=generator)], scores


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
    priors = reference.ssd_priors(**heads.SSD300, clip=False)
    logits, deltas = zip(*[heads.ssd_outputs(priors, classes, generator) for _ in range(batch)])
    return Head(torch.stack(logits), torch.stack(deltas))


def box_head(
    regions: int, batch: int, classes: int, generator: torch.Generator
) -> tuple[Tensor, Head]:
    """Proposals ``[N, P, 4]`` around objects, and a box head's outputs with per-class deltas."""
    images = []
    for _ in range(batch):
        proposals = jittered_boxes(regions, generator, copies=25)[0]
        response = heads.respond(proposals, proposals[:12], 0.05, generator)
        logits = heads.class_logits(response, classes, -3 - math.log(classes), 12.0, generator)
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
        objects = heads.objects(12, (640, 640), (24, 320), generator)
        response = heads.respond(anchors, objects, 0.08, generator)
        centers = anchors[:, :2] + sizes * (0.5 + response.deltas[:, :2])
        columns = [centers, sizes * response.deltas[:, 2:].exp()]
        if version == 5:
            columns.append(heads.class_logits(response, 1, -8.0, 15.0, generator).sigmoid())
        rest, gain = (-5.0, 14.0) if version == 5 else (-8.4, 16.0)
        columns.append(heads.class_logits(response, classes, rest, gain, generator).sigmoid())
        images.append(torch.cat(columns, 1))
    prediction = torch.stack(images)
    return prediction if version == 5 else prediction.transpose(1, 2).contiguous()


def trained_outputs(name: str, device: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """A trained detector's arrays and parameters, from ``$FASTANCHORS_DATA/heads``."""
    root = os.environ.get("FASTANCHORS_DATA", Path(__file__).parents[2] / "shared")
    path = Path(root, "heads", f"{name}.npz")
    if not path.exists():
        raise Unavailable(f"no heads/{name}.npz under $FASTANCHORS_DATA")
    with np.load(path, allow_pickle=False) as data:
        arrays = {key: torch.from_numpy(data[key]).to(device) for key in data if key != "params"}
        return arrays, json.loads(str(data["params"]))


def _pyramid_head(
    pyramid: Pyramid,
    batch: int,
    classes: int,
    generator: torch.Generator,
    rest: float,
    noise: float,
) -> Head:
    anchors = pyramid.anchors()
    logits, deltas = [], []
    for _ in range(batch):
        objects = heads.objects(12, pyramid.image, (32, 0.6 * min(pyramid.image)), generator)
        response = heads.respond(anchors, objects, noise, generator)
        logits.append(heads.class_logits(response, classes, rest, 12.0, generator))
        deltas.append(response.deltas)
    return Head(torch.stack(logits), torch.stack(deltas))


def _unkind_logits(logits: Tensor, kind: str, generator: torch.Generator) -> Tensor:
    if kind == "equal scores":
        return torch.zeros_like(logits)
    if kind == "untrained":
        return 0.02 * torch.randn(logits.shape, generator=generator)
    return logits
