"""Anchors as tensors."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _arguments, _packing
from .. import _registration as register
from .._library import ops
from ..grid import GRID_NAMES, AnchorGrid


def grid_anchors(
    grid: AnchorGrid,
    feature_sizes: Sequence[_arguments.Size] | None = None,
    *,
    anchor_major: bool = False,
    dtype: torch.dtype = torch.float32,
    device: _arguments.Device = None,
) -> Tensor:
    """A grid's anchors as one tensor, level after level: ``[P, T * columns]`` in the grid's form.

    Args:
        grid: where the anchors are.
        feature_sizes: each level's (height, width); by default the grid's own.
        anchor_major: order a level by place in the cell, row, column (NVIDIA's SSD, YOLOv5),
            instead of row, column, place.
        dtype: float32 or float64. Half precision cannot hold pixel coordinates.
        device: by default torch's default device.
    """
    if not isinstance(grid, AnchorGrid):
        raise TypeError(f"grid must be an AnchorGrid, got {type(grid).__name__}")
    _arguments.of_type(dtype, torch.dtype, "dtype")
    sizes, chosen = grid.flat_sizes(feature_sizes), _arguments.device(device)
    if not register.is_plain():
        arguments = (*grid.op_arguments, grid.frames, bool(anchor_major))
        return ops.grid_anchors.default(sizes, *arguments, dtype, chosen)
    settings = packed_settings(grid.op_arguments, grid.frames, bool(anchor_major))
    return ops._grid_anchors.default(settings, sizes, dtype, chosen)


@functools.lru_cache(maxsize=256)
def packed_settings(grid: tuple[Any, ...], frames: int, anchor_major: bool) -> bytes:
    """``grid`` is as ``AnchorGrid.op_arguments``."""
    settings = dict(zip(GRID_NAMES, grid), frames=frames, anchor_major=anchor_major)
    return _packing.packed(ops.grid_anchors.default, ops._grid_anchors.default, settings)


@register.shapes(ops.grid_anchors.default)
def shape(
    feature_sizes: list[int],
    anchors_per_cell: list[int],
    form: str,
    frames: int,
    dtype: Any,
    device: Any,
    **_: Any,
) -> Tensor:
    levels = zip(feature_sizes[::2], feature_sizes[1::2], anchors_per_cell)
    size = sum(h * w * slots for h, w, slots in levels), frames * _arguments.FORM_COLUMNS[form]
    return torch.empty(size, dtype=dtype or torch.float32, device=device or "cpu")
