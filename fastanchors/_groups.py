"""Each row's group and its place in it, for results that are laid out or capped by group."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor


def level_numbers(anchors: Tensor, level_sizes: Sequence[int]) -> Tensor:
    """The level of each of the numbers ``anchors``, which count through all levels."""
    levels = torch.zeros_like(anchors)
    for end in itertools.accumulate(level_sizes[:-1]):
        levels = levels + (anchors >= end)
    return levels


def places_in_groups(ids: Tensor, onnx_groups: int | None = None) -> Tensor:
    """For each of ``ids`` ``[N, K]``, how many earlier ones of its image are equal.

    ONNX has no stable sort and no search. So ``onnx_groups`` asks for a count of each id from 0 to
    below it instead, which gives 0 for any other id.
    """
    if onnx_groups is not None:
        members = ids[:, None] == torch.arange(onnx_groups, device=ids.device)[:, None]
        # OpenVINO miscomputes a sum that a constant is then taken from, so this subtracts first.
        return (members.cumsum(2) - 1).where(members, 0).sum(1)
    ids, order = ids.sort(dim=1, stable=True)
    places = torch.arange(ids.shape[1], device=ids.device) - torch.searchsorted(ids, ids)
    return torch.empty_like(places).scatter_(1, order, places)
