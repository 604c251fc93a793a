"""Lets a drop-in take NumPy arrays or tensors, and answer in the same kind."""

from typing import Any, TypeAlias

import torch
from torch import Tensor

Array: TypeAlias = Any  # a Tensor or a numpy.ndarray; NumPy is imported only when one is used


def as_tensor(value: Array, name: str) -> Tensor:
    """A floating tensor, which shares an array's memory where torch can."""
    if not isinstance(value, Tensor):
        import numpy as np

        array = np.asarray(value)
        if array.dtype.kind not in "fiu":
            raise TypeError(f"{name} must be a tensor or an array of numbers, got {value!r}")
        if not (array.flags.writeable and array.dtype.isnative) or min((0, *array.strides)) < 0:
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        value = torch.from_numpy(array)
    return value if value.is_floating_point() else value.double()


def as_rows(value: Array, name: str, extra_columns: int = 0) -> Tensor:
    """As :func:`as_tensor`, for rows of boxes with so many other columns. ``[]`` is no rows."""
    rows = as_tensor(value, name)
    if rows.dim() == 1 and rows.numel() == 0:
        return rows.reshape(0, 4 + extra_columns)
    if rows.dim() != 2 or rows.shape[1] < 4 or rows.shape[1] % 4 != extra_columns:
        raise ValueError(
            f"{name} must be rows of 4 values per box{' and one more' * extra_columns}, got shape "
            f"{list(rows.shape)}"
        )
    return rows


def like(result: Tensor, given: Array) -> Array:
    return result if isinstance(given, Tensor) else result.numpy(force=True)
