"""The best scores of each level."""

import torch
from torch import Tensor

from ..._arguments import working_dtype
from ...reference._tensors import is_number
from . import _places


def topk_per_level(scores: list[Tensor], k: int) -> tuple[Tensor, Tensor]:
    all_values, all_indices, first_anchor = [], [], 0
    for level in scores:
        rows = level.movedim(1, -1).flatten(1).to(working_dtype(*scores))
        images, anchors = is_number(rows).nonzero().unbind(1)
        values = rows[images, anchors]
        places = _places.best(values, _places.in_segments(images, rows.shape[0]), k)
        places = _places.gapless(places, torch.sym_min(k, rows.shape[1]))
        all_values.append(_places.take(values, places, 0))
        all_indices.append(_places.take(anchors + first_anchor, places, -1))
        first_anchor += rows.shape[1]
    return torch.cat(all_values, 1), torch.cat(all_indices, 1)
