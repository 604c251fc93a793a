"""Bilinear resampling, one axis at a time, for the mask functions."""

from typing import TypeAlias

import torch
from torch import Tensor

# For each pixel of an axis, pairs of a source pixel and its weight.
Taps: TypeAlias = list[tuple[Tensor, Tensor]]


def taps_around(positions: Tensor, size: int) -> Taps:
    """Beyond an end a position is that end, and a NaN is the first pixel."""
    positions = torch.where(positions > 0, positions, 0).clamp(max=size - 1)
    low = positions.detach().long()
    fraction = positions - low
    return [(low, 1 - fraction), ((low + 1).clamp(max=size - 1), fraction)]


def resizing_taps(pixels: Tensor, step: Tensor | float, size: int) -> Taps:
    """As ``interpolate`` without aligned corners. ``step`` is the old size over the new."""
    return taps_around(step * (pixels + 0.5) - 0.5, size)


def resampled(sources: Tensor, rows: Taps, columns: Taps) -> Tensor:
    """``[K, h, w]`` as ``[K, H, W]``, by taps of shape ``[K or 1, H]`` and ``[K or 1, W]``."""
    for taps in (columns, rows):
        total = sources.new_zeros(())
        for index, weight in taps:
            spread = index[:, None].expand(*sources.shape[:2], -1)
            total = total + weight[:, None] * sources.gather(2, spread)
        sources = total.mT
    return sources


def in_window(masks: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """``masks`` where both ``rows`` ``[K, H]`` and ``columns`` ``[K, W]`` hold, and else 0."""
    window = rows[:, :, None] & columns[:, None]
    return (masks & window if masks.dtype == torch.bool else masks.where(window, 0)).contiguous()
