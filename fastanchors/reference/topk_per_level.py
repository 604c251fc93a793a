"""The best scores of each level."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._arguments import tensor_list, working_dtype
from ._tensors import above, ranked


def topk_per_level(scores: Tensor | Sequence[Tensor], k: int) -> tuple[Tensor, Tensor]:
    """See :func:`fastanchors.topk_per_level`."""
    levels = tensor_list(scores, "scores")
    dtype = working_dtype(*levels)
    all_values, all_indices, first_anchor = [], [], 0
    for level in levels:
        rows = level.movedim(1, -1).flatten(1).to(dtype)
        images, size = rows.shape
        values = rows.new_zeros(images, min(k, size))
        indices = torch.full_like(values, -1, dtype=torch.int64)
        for image, row in enumerate(rows):
            best = ranked(row, above(row, None))[: min(k, size)]
            values[image, : len(best)] = row[best]
            indices[image, : len(best)] = first_anchor + best
        all_values.append(values)
        all_indices.append(indices)
        first_anchor += size
    return torch.cat(all_values, dim=1), torch.cat(all_indices, dim=1)
