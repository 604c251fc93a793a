"""How much boxes overlap."""

import torch
from torch import Tensor

from .._arguments import boxes, working_dtype
from ._tensors import in_frames


def box_iou(
    first: Tensor, second: Tensor, *, plus_one: bool = False, frames: int | None = 1
) -> Tensor:
    """The IoU of each of ``[P, 4 * T]`` with each of ``[G, 4 * T]``: ``[P, G]``.

    A tube's is the mean over its frames. It is 0 for an empty or inverted box, and where an area
    overflows.
    """
    first, second = boxes(first, "first", frames), boxes(second, "second", frames)
    return paired_iou(first[:, None], second[None], plus_one)


def paired_iou(first: Tensor, second: Tensor, plus_one: bool) -> Tensor:
    """The IoU of the rows ``[..., 4 * T]`` that broadcasting pairs."""
    dtype = working_dtype(first, second)
    a, b = in_frames(first.to(dtype)), in_frames(second.to(dtype))
    low, high = torch.maximum(a[..., :2], b[..., :2]), torch.minimum(a[..., 2:], b[..., 2:])
    shared = (high - low + int(plus_one)).clamp(min=0).prod(-1)
    union = areas(a, plus_one) + areas(b, plus_one) - shared
    return frame_mean((shared / union.where(shared > 0, 1)).nan_to_num(nan=0.0))


def sides(boxes: Tensor, plus_one: bool) -> Tensor:
    """(width, height) of ``[..., 4]`` corners."""
    return boxes[..., 2:] - boxes[..., :2] + int(plus_one)


def areas(boxes: Tensor, plus_one: bool) -> Tensor:
    return sides(boxes, plus_one).prod(-1)


def frame_mean(values: Tensor) -> Tensor:
    """The mean over the last axis, summed from the first frame on."""
    total, *others = values.unbind(-1)
    for value in others:
        total = total + value
    return total / values.shape[-1]
