"""The rules of precision, order and shape that every function follows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from .._arguments import ImageSizes


def is_finite(values: Tensor) -> Tensor:
    """With fixed shapes, OpenVINO 2026.5 fuses ONNX's ``IsInf`` and ``IsNaN`` wrongly."""
    return values.abs() < torch.inf


def is_number(values: Tensor) -> Tensor:
    """All but NaN, by a comparison for the same reason."""
    return values >= -torch.inf


def ranked(values: Tensor, among: Tensor) -> Tensor:
    """The indices where ``among`` holds and ``values`` is no NaN, by value and then by index."""
    indices = (among & is_number(values)).nonzero()[:, 0]
    return indices[values[indices].argsort(descending=True, stable=True)]


def above(scores: Tensor, threshold: float | None) -> Tensor:
    """Where the scores pass a threshold, if there is one."""
    return is_number(scores) if threshold is None else scores > threshold


def padded(rows: Sequence[Tensor], places: int | None, fill: int, like: Tensor) -> Tensor:
    """Rows like ``like`` as one batch, each filled up to ``places`` or else to the longest."""
    if places is None:
        places = max((len(row) for row in rows), default=0)
    batch = like.new_full((len(rows), places, *like.shape[1:]), fill)
    for image, row in enumerate(rows):
        batch[image, : len(row)] = row
    return batch


def in_frames(boxes: Tensor, columns: int = 4) -> Tensor:
    """``[..., T * columns]`` as ``[..., T, columns]``."""
    return boxes.unflatten(-1, (boxes.shape[-1] // columns, columns))


def size_table(image_sizes: ImageSizes, like: Tensor) -> Tensor:
    """Rows of (width, height, scale): one for all images, or one each."""
    table = image_sizes if isinstance(image_sizes, Tensor) else _numbers(image_sizes, like)
    table = table.to(like)
    table = torch.atleast_2d(table) if table.numel() else table.reshape(0, 2)
    scale = table[:, 2] if table.shape[1] == 3 else torch.ones_like(table[:, 0])
    return torch.stack([table[:, 1], table[:, 0], scale], dim=1)


def _numbers(values: Any, like: Tensor) -> Tensor:
    """``like.new_tensor(values)``, which would fix a symbolic size at its present value."""
    if isinstance(values, torch.SymInt):
        return like.new_full((), values)
    if any([isinstance(value, torch.SymInt) for value in tree_leaves(values)]):
        return torch.stack([_numbers(value, like) for value in values])
    return like.new_tensor(values)


def limited(values: Tensor, low: Tensor | float | None, high: Tensor | float | None) -> Tensor:
    """A value on a limit keeps its gradient, which ``clamp`` leaves to torch's version."""
    if low is not None:
        low = torch.as_tensor(low, dtype=values.dtype, device=values.device)
        values = torch.where(values < low, low, values)
    if high is not None:
        high = torch.as_tensor(high, dtype=values.dtype, device=values.device)
        values = torch.where(values > high, high, values)
    return values


def clipped(boxes: Tensor, size: Tensor, plus_one: bool) -> Tensor:
    """``[..., 4]`` corners, limited to an image of ``size`` = ``[..., (width, height)]``."""
    return limited(boxes, 0, torch.cat([size, size], dim=-1) - int(plus_one))
