"""How much upright boxes and tubes overlap."""

import torch
from torch import Tensor

from .._arguments import working_dtype
from ._tensors import in_frames, is_finite, limited


def paired_iou(first: Tensor, second: Tensor, plus_one: bool, overlap: str = "iou") -> Tensor:
    """The overlap of the rows ``[..., 4 * T]`` that broadcasting pairs."""
    dtype = working_dtype(first, second)
    a, b = in_frames(first.to(dtype)), in_frames(second.to(dtype))
    low, high = torch.maximum(a[..., :2], b[..., :2]), torch.minimum(a[..., 2:], b[..., 2:])
    shared = _product((high - low + int(plus_one)).clamp(min=0))
    result = over_area(overlap, shared, areas(a, plus_one), areas(b, plus_one))
    return frame_mean(result - _distance_penalty(a, b, plus_one) if overlap == "diou" else result)


def over_area(overlap: str, shared: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """A shared area over the smaller area, the first, or else the union."""
    divisor = {"ios": torch.minimum(first, second), "iof": first}.get(
        overlap, first + second - shared
    )
    defined = (shared > 0) & is_finite(first + second)
    return shared.where(defined, 0) / divisor.where(defined, 1)


def _distance_penalty(a: Tensor, b: Tensor, plus_one: bool) -> Tensor:
    x, y = ((a[..., :2] / 2 + a[..., 2:] / 2) - (b[..., :2] / 2 + b[..., 2:] / 2)).unbind(-1)
    low, high = torch.minimum(a[..., :2], b[..., :2]), torch.maximum(a[..., 2:], b[..., 2:])
    width, height = (high - low + int(plus_one)).unbind(-1)
    distance, diagonal = x * x + y * y, width * width + height * height
    defined = is_finite(distance) & (diagonal > 0)
    return limited(distance.where(defined, 0) / diagonal.where(defined, 1), None, x.new_ones(()))


def sides(boxes: Tensor, plus_one: bool) -> Tensor:
    """(width, height) of ``[..., 4]`` corners."""
    return boxes[..., 2:] - boxes[..., :2] + int(plus_one)


def areas(boxes: Tensor, plus_one: bool) -> Tensor:
    return _product(sides(boxes, plus_one))


def _product(lengths: Tensor) -> Tensor:
    """The derivative of ``prod`` cannot be compiled for a size that depends on the data."""
    width, height = lengths.unbind(-1)
    return width * height


def frame_mean(values: Tensor) -> Tensor:
    return frame_sum(values) / values.shape[-1]


def frame_sum(values: Tensor) -> Tensor:
    """The sum over the last axis, from the first frame on."""
    total, *others = values.unbind(-1)
    for value in others:
        total = total + value
    return total
