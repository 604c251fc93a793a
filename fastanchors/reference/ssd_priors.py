"""SSD's priors, one by one."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._arguments import Device, Size, pair


def ssd_priors(
    image_size: Size,
    feature_maps: Sequence[Size],
    steps: Sequence[float | Sequence[float]],
    min_sizes: Sequence[float],
    max_sizes: Sequence[float],
    aspect_ratios: Sequence[Sequence[float]],
    clip: bool = True,
    *,
    offset: float = 0.5,
    dtype: torch.dtype = torch.float32,
    device: Device = None,
) -> Tensor:
    """See :func:`fastanchors.ssd_priors`."""
    height, width = pair(image_size, "image_size")
    rows = []
    for level, size in enumerate(min_sizes):
        shapes = [(size, size)]
        if len(max_sizes):
            between = math.sqrt(size * max_sizes[level])
            shapes.append((between, between))
        for ratio in aspect_ratios[level]:
            long, short = size * math.sqrt(ratio), size / math.sqrt(ratio)
            shapes += [(long, short), (short, long)]
        step_y, step_x = pair(steps[level], "steps")
        map_height, map_width = pair(feature_maps[level], "feature_maps")
        for y, x, (w, h) in itertools.product(range(map_height), range(map_width), shapes):
            center_x, center_y = (x + offset) * step_x, (y + offset) * step_y
            rows.append((center_x / width, center_y / height, w / width, h / height))
    priors = torch.tensor(rows, dtype=torch.float64, device=device).reshape(-1, 4).to(dtype)
    return priors.clamp(0, 1) if clip else priors
