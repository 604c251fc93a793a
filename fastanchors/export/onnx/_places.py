"""Selection without loops.

``nonzero`` makes one list of the batch's candidates. *Places* ``[S, K]`` point into such a list,
with a row for each segment of it, such as an image, and -1 for padding. Until a result is made K is
at least 1, since runtimes differ on empty tensors. An anchor and a class never become one number,
because OpenVINO rounds most arithmetic on integers above 2**24.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ..._ops._pairs import at
from ...reference._tensors import is_number


def in_segments(segments: Tensor, count: int, width: int | None = None) -> Tensor:
    """The places of ``count`` segments, from each entry's segment. The entries are in its order."""
    numbers = torch.cat([segments.new_zeros(1), segments + 1])
    sizes = segments.new_zeros(count + 1).scatter_add(0, numbers, torch.ones_like(numbers))[1:]
    columns = torch.arange(longest(sizes, 1) if width is None else width, device=sizes.device)
    starts = sizes.cumsum(0) - sizes
    return torch.where(columns < sizes[:, None], starts[:, None] + columns, -1)


def is_zero(size: int | None) -> bool:
    """For every input. Comparing a symbolic size would assume the example's answer."""
    return isinstance(size, int) and size == 0


def longest(sizes: Tensor, least: int) -> int:
    length = torch.cat([sizes, sizes.new_full((1,), least)]).max().item()
    torch._check(length >= least)
    return length  # type: ignore[return-value]


def take(entries: Tensor, places: Tensor, padding: float) -> Tensor:
    """A list's ``entries`` at ``places``."""
    row = entries.shape[1:]
    inputs = torch.cat([entries, entries.new_full((1, *row), padding)]), places
    return torch.onnx.ops.symbolic("Gather", inputs, dtype=entries.dtype, shape=places.shape + row)


def best(values: Tensor, places: Tensor, limit: int | None = None) -> Tensor:
    """Each row's places by falling value, and equal values in the order of their columns.

    ONNX's TopK promises that order, but OpenVINO's does not keep it. So a second TopK sorts whole
    numbers, made of a value's run among the sorted ones and then its turn in the row. A turn is cut
    off where the number would pass 31 bits, which leaves such ties to the runtime.
    """
    if is_zero(limit):
        return torch.full_like(places[:, :1], -1)
    count = places.shape[1] if limit is None else torch.sym_min(limit, places.shape[1])
    values = take(values, places, -math.inf)
    top, columns = values.topk(count, dim=1)
    runs = (top != torch.cat([top[:, :1], top], 1)[:, :-1]).cumsum(1)
    last, reached = runs.amax(1, keepdim=True), values >= top.amin(1, keepdim=True)
    turns, span = reached.cumsum(1), torch.div(2**30, last + 2.0).long()
    runs = torch.where(reached, last, last + 1).scatter(1, columns, runs)
    numbers = runs * span + turns.minimum(span - 1)
    return places.gather(1, numbers.topk(count, dim=1, largest=False).indices)


def ranked(values: Tensor, among: Tensor, limit: int | None = None) -> Tensor:
    """The best columns of ``values`` ``[N, P]`` where ``among`` holds and they are no NaN."""
    rows, columns = (among & is_number(values)).nonzero().unbind(1)
    places = best(values[rows, columns], in_segments(rows, values.shape[0]), limit)
    return take(columns, places, -1)


def _where_true(marks: Tensor, width: int | None = None) -> Tensor:
    """The columns in which each row of ``marks`` holds, padded with -1."""
    rows, columns = marks.nonzero().unbind(1)
    return take(columns, in_segments(rows, marks.shape[0], width), -1)


def gapless(places: Tensor, width: Any = None) -> Tensor:
    """``places`` with all padding at the end."""
    return at(places, _where_true(places >= 0, width), -1)


def results(kept: Tensor, max_output: int | None) -> tuple[Tensor, Tensor]:
    """The ``kept`` columns in the shape of an op's padded results, and their counts."""
    width = longest(kept.sum(1), 0) if max_output is None else max_output
    columns = _where_true(kept, width)
    return columns, (columns >= 0).sum(1)
