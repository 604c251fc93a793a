"""The best scores of each level."""

from collections.abc import Sequence

from torch import Tensor

from . import _arguments
from ._library import ops


def topk_per_level(scores: Tensor | Sequence[Tensor], k: int) -> tuple[Tensor, Tensor]:
    """The best ``k`` scores of each level of each image, without gradients.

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
    return ops.topk_per_level.default(
        _arguments.tensor_list(scores, "scores"), _arguments.integer(k, "k")
    )
