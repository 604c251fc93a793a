"""Anchors as tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._arguments import FORM_COLUMNS, Device, Size, pair
from ..grid import AnchorGrid
from ._tensors import in_frames


def grid_anchors(
    grid: AnchorGrid,
    feature_sizes: Sequence[Size] | None = None,
    *,
    anchor_major: bool = False,
    dtype: torch.dtype = torch.float32,
    device: Device = None,
) -> Tensor:
    """See :func:`fastanchors.grid_anchors`."""
    sizes = grid.flat_sizes(feature_sizes)
    levels = []
    for level, table in enumerate(grid.cells):
        stride_y, stride_x = pair(grid.strides[level], "strides")
        offset_y, offset_x = pair(grid.offsets[level], "offsets")  # type: ignore[index]
        y = torch.arange(sizes[2 * level], dtype=torch.float64, device=device)
        x = torch.arange(sizes[2 * level + 1], dtype=torch.float64, device=device)
        cell = in_frames(x.new_tensor(table), FORM_COLUMNS[grid.form])
        y, x = torch.meshgrid((y + offset_y) * stride_y, (x + offset_x) * stride_x, indexing="ij")
        moving = [x, y, x, y] if grid.form == "corners" else [x, y]
        moves = torch.stack(moving + [torch.zeros_like(x)] * (cell.shape[2] - len(moving)), dim=2)
        anchors = cell + moves[:, :, None, None]  # [H, W, A, T, columns]
        if anchor_major:
            anchors = anchors.movedim(2, 0)
        levels.append(anchors.flatten(0, 2).flatten(1))
    joined = torch.cat(levels).to(dtype)
    return joined.clamp(0, 1) if grid.clip else joined
