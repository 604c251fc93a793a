"""Brings the engine's inputs, in whichever layout, to rows ``[N, P, K]``."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._arguments import Size
from ..grid import AnchorGrid


def as_rows(level: Tensor, slots: int) -> Tensor:
    """One level. ``slots`` is the number of anchors in a cell, which only a 4D map needs."""
    if level.dim() == 2:
        return level[..., None]
    if level.dim() == 4:
        level = level.unflatten(1, (slots, level.shape[1] // slots))
    return level.permute(0, 3, 4, 1, 2).flatten(1, 3) if level.dim() == 5 else level


def joined_rows(levels: Sequence[Tensor], slots: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.cat([as_rows(x.to(dtype), a) for x, a in zip(levels, slots)], dim=1)


def own_slots(scores: Sequence[Tensor], deltas: Sequence[Tensor], box_channels: int) -> list[int]:
    """Each level's anchors in a cell, where no grid tells."""
    slots = [level.shape[1] if level.dim() == 5 else 1 for level in scores]
    for i, level in enumerate(scores):
        if level.dim() == 4:
            slots[i] = deltas[i].shape[1] // (box_channels if deltas[i].dim() == 4 else 1)
    return slots


def grid_sizes(
    grid: AnchorGrid, feature_sizes: Sequence[Size] | None, scores: Sequence[Tensor]
) -> Sequence[Size]:
    """Each level's (height, width): as given, or else as the grid or the maps have them."""
    if feature_sizes is not None:
        return feature_sizes
    return grid.feature_sizes or [level.shape[-2:] for level in scores]
