"""Anchors in eager torch, with one pass over each level of the result."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastanchors import AnchorGrid

NAME = "vectorised torch"


def ssd_priors(config: dict[str, Any], device: str) -> Tensor:
    side, levels = config["image_size"], []
    for level, cells in enumerate(config["feature_maps"]):
        step = config["steps"][level] / side
        cell = [(step / 2, step / 2, *shape) for shape in ssd_shapes(config, level)]
        levels.append((cell, (step, step), (cells, cells)))
    return _tiled(levels, (1.0, 0.0, 0.0, 0.0), device).clamp_(0, 1)


def ssd_shapes(config: dict[str, Any], level: int) -> list[tuple[float, float]]:
    """The widths and heights of a level's priors."""
    small = config["min_sizes"][level] / config["image_size"]
    large = math.sqrt(small * config["max_sizes"][level] / config["image_size"])
    shapes = [(small, small), (large, large)]
    for root in map(math.sqrt, config["aspect_ratios"][level]):
        shapes += [(small * root, small / root), (small / root, small * root)]
    return shapes


def grid_anchors(grid: AnchorGrid, device: str) -> Tensor:
    """For a grid of corners without offsets."""
    levels = list(zip(grid.cells, grid.strides, grid.feature_sizes or ()))
    return _tiled(levels, (1.0, 0.0, 1.0, 0.0), device)


def _tiled(levels: Sequence[Any], moves: Sequence[float], device: str) -> Tensor:
    """Each level's cell, (y, x) stride and size. ``moves`` marks the columns that hold an x.

    A level is its first row of cells plus an outer product, which torch writes in long runs. The
    usual broadcast over (height, width, anchors, 4) has runs of four, and is several times slower.
    """
    counts = [len(cell) * height * width for cell, _, (height, width) in levels]
    result = torch.empty(sum(counts), 4, device=device)
    across = torch.tensor(moves, device=device)
    down = across.roll(1)
    steps = torch.arange(max(max(size) for *_, size in levels), device=device).float()
    for (cell, stride, (height, width)), out in zip(levels, result.split(counts)):
        first = torch.tensor(cell, device=device)
        row = torch.addcmul(first, steps[:width, None, None], across, value=stride[1]).view(-1)
        pattern = down.expand(len(cell) * width, 4).reshape(-1)
        torch.addcmul(row, steps[:height, None], pattern, value=stride[0], out=out.view(height, -1))
    return result
