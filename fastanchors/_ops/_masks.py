"""What the two mask functions share."""

from typing import Any

import torch
from torch import Tensor

from .. import _arguments
from .. import _registration as register
from ..reference._resampling import Taps


def image_size(value: Any) -> list[int]:
    return _arguments.integers(_arguments.pair(value, "image_size"), "image_size")


def result(size: list[int], threshold: float | None, boxes: Tensor, *inputs: Tensor) -> Tensor:
    shape = (boxes.shape[0], *size)
    if threshold is None:
        return register.reals(shape, boxes, *inputs)
    return boxes.new_empty(shape, dtype=torch.bool)


def matrix(taps: Taps, size: int) -> Tensor:
    """``[K or 1, pixels, size]``: each source pixel's weight in each pixel of an axis."""
    indices, weights = (torch.stack(column, -1) for column in zip(*taps))
    return weights.new_zeros(*weights.shape[:-1], size).scatter_add(-1, indices, weights)
