"""FCOS's matching, without its tensors of anchors by objects."""

import math

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fastanchors import match_fcos

from .._shared import floating


def sample_centers(
    anchors: list[Tensor], boxes: list[Tensor], level_sizes: list[int], radius: float
) -> list[Tensor]:
    """Each image's matches. An anchor's width stands for its level's stride."""
    shared = all(table is anchors[0] for table in anchors)
    table = (anchors[0] if shared else torch.stack(anchors)).detach()
    sizes = table[..., 2:3] - table[..., :1]
    points = torch.cat([(table[..., :2] + table[..., 2:]) / 2, sizes, sizes], -1)
    ranges = torch.cat([4 * sizes, 8 * sizes], -1)
    ranges[..., : level_sizes[0], 0] = 0
    ranges[..., -level_sizes[-1] :, 1] = math.inf
    padded = pad_sequence([floating(image).detach() for image in boxes], batch_first=True)
    # torchvision ranks by 1e8 minus the area, so in float32 areas within 8 of each other may tie.
    areas = (padded[..., 2:] - padded[..., :2]).prod(-1) - 1e8
    return list(match_fcos(points, ranges, padded, radius=radius, areas=areas)[0])
