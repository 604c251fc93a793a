"""Lets a drop-in take NumPy arrays or tensors, and answer in the same kind.

Slicing and bookkeeping stay in the caller's library, as NumPy's steps cost a fraction of torch's on
small arrays. Only what goes into an op becomes a tensor.
"""

from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ._internals import check_format

Array: TypeAlias = Any
"""A Tensor or a numpy.ndarray."""


def library(array: Array) -> Any:
    """``torch`` or ``numpy``, for the functions that both have."""
    return torch if isinstance(array, Tensor) else np


def as_array(value: Any, name: str) -> Array:
    """A tensor as a tensor and anything else as an array, with integers turned into float64."""
    if isinstance(value, Tensor):
        check_format(value, name, "corners")
        return value if value.is_floating_point() else value.double()
    array = np.asarray(value)
    if array.dtype.char in "efd" and array.dtype.isnative:
        return array
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} must be a tensor or an array of numbers, got {value!r}")
    return array.astype(np.float32 if array.dtype.char in "ef" else np.float64)


def as_rows(value: Any, name: str, extra_columns: int = 0) -> Array:
    """As :func:`as_array`, for rows of boxes with so many other columns. ``[]`` is no rows."""
    rows = as_array(value, name)
    shape = rows.shape
    if len(shape) == 2 and shape[1] >= 4 and shape[1] % 4 == extra_columns:
        return rows
    if shape == (0,):
        return rows.reshape(0, 4 + extra_columns)
    raise ValueError(
        f"{name} must be rows of 4 values per box{' and one more' * extra_columns}, got shape "
        f"{list(shape)}"
    )


def as_tensor(array: Array) -> Tensor:
    """Shares the array's memory where torch can."""
    if isinstance(array, Tensor):
        return array
    flags = array.flags
    shares = flags.writeable and flags.aligned and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if shares else array.copy())


def like(result: Tensor, given: Array) -> Array:
    return result if isinstance(given, Tensor) else result.numpy(force=True)


def take(rows: Array, indices: Array) -> Array:
    """``rows[indices]``, which both libraries do several times faster under another name."""
    return rows.index_select(0, indices) if isinstance(rows, Tensor) else rows.take(indices, 0)


def split(rows: Array, counts: list[int]) -> list[Array]:
    if isinstance(rows, Tensor):
        return list(rows.split_with_sizes(counts))
    return [rows[end - count : end] for end, count in zip(accumulate(counts), counts)]


def stable_order(keys: Array) -> Array:
    return keys.argsort(stable=True) if isinstance(keys, Tensor) else keys.argsort(kind="stable")


def places(vector: Array) -> Array:
    """0, 1, 2, ... in the length, dtype and kind of ``vector``."""
    if isinstance(vector, Tensor):
        return torch.arange(vector.shape[0], dtype=vector.dtype, device=vector.device)
    return np.arange(len(vector), dtype=vector.dtype)
