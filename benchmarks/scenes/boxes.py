"""Objects in an image, and the boxes that a detector finds around them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

IMAGE = (800, 1344)


UNKIND_BOXES = (
    "equal scores",
    "nothing overlaps",
    "everything overlaps",
    "tiny and huge",
    "far outlier",
    "one crowded image",
)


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


def jittered_boxes(
    count: int, generator: torch.Generator, copies: int = 10, kind: str = "", frames: int = 1
) -> tuple[Tensor, Tensor]:
    """Input for NMS: jittered copies of objects in random order, and distinct scores in (0, 1].

    The canvas grows from 300 objects up, so that the share of kept boxes stays the same.
    """
    number = math.ceil(count / copies)
    growth = 1.0 if kind == "one crowded image" else max(math.sqrt(number / 300), 1.0)
    canvas = (IMAGE[0] * growth, IMAGE[1] * growth)
    truths = objects(number, canvas, (16, 256), generator)
    if kind == "tiny and huge":
        truths = objects(number, canvas, (2, 8), generator)
        huge = (canvas[0] / 2, canvas[0])
        truths[::10] = objects(len(truths[::10]), canvas, huge, generator)
    elif kind == "everything overlaps":
        truths = truths[:1].expand(number, 4)
    boxes = truths.repeat_interleave(copies, 0)[:count, None].expand(count, frames, 4)
    sizes = boxes[..., 2:] - boxes[..., :2]
    noise = torch.randn(count, frames, 4, generator=generator)
    noise *= 0.02 if kind == "everything overlaps" else 0.07
    centers = boxes[..., :2] + sizes * (0.5 + noise[..., :2])
    boxes = corners(centers, sizes * noise[..., 2:].exp())
    if kind == "nothing overlaps":
        side, place = math.ceil(math.sqrt(count)), torch.arange(count)
        centers = 32.0 * torch.stack([place % side, place // side], 1)[:, None]
        boxes = corners(centers, 16 + 15 * torch.rand(sizes.shape, generator=generator))
    elif kind == "far outlier":
        boxes[0] += 1e7
    # lsnms refuses negative coordinates.
    boxes = (boxes - boxes.min().clamp(max=0)).flatten(1)
    scores = (torch.randperm(count, generator=generator) + 1) / count
    if kind == "equal scores":
        scores.fill_(0.5)
    return boxes[torch.randperm(count, generator=generator)], scores
