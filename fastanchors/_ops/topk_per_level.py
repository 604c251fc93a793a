"""The best scores of each level."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _arguments
from .. import _registration as register
from .._library import ops


def topk_per_level(scores: Tensor | Sequence[Tensor], k: int) -> tuple[Tensor, Tensor]:
    """The best ``k`` scores of each level of each image. The values are differentiable.

    Each level fills ``min(k, its size)`` places, best first, and equal scores go to the lower
    index. A NaN is never chosen: places that it leaves unfilled get value 0 and index -1.

    Args:
        scores: per level ``[N, P]``, or a map ``[N, A, H, W]`` in any memory layout. For joined
            levels, pass ``scores.split(level_sizes, dim=1)``.
        k: how many to take from a level.

    Returns:
        Values (float32, or float64 if an input is) and int64 indices, both ``[N, places]``.
        Indices count through all levels, by row, column, then anchor, as anchors do.
    """
    levels = _arguments.tensor_list(scores, "scores")
    op = ops._topk_per_level if register.is_plain(*levels) else ops.topk_per_level
    return op.default(levels, _arguments.integer(k, "k"))


@register.shapes(ops.topk_per_level.default, ops._topk_per_level.default)
def _shapes(scores: list[Tensor], k: int) -> tuple[Tensor, Tensor]:
    places = sum(torch.sym_min(k, math.prod(level.shape[1:])) for level in scores)
    shape = (scores[0].shape[0], places)
    return register.reals(shape, *scores), register.integers(shape, scores[0])


@register.derivative(ops.topk_per_level.default)
def _derivative(run: register.Function, scores: list[Tensor], k: int) -> tuple[Tensor, Tensor]:
    values, indices = run()
    rows = torch.cat([level.movedim(1, -1).flatten(1).to(values.dtype) for level in scores], 1)
    return torch.where(indices >= 0, rows.gather(1, indices.clamp(min=0)), values), indices


register.without_derivative(ops._topk_per_level.default)
