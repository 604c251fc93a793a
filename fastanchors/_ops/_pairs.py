"""The pairs of boxes on which the derivatives of soft-NMS and of voting depend."""

from collections.abc import Callable

import torch
from torch import Tensor

from .. import _registration as register

_TESTS_AT_ONCE = 1 << 20


def pairs(
    rows: Tensor, columns: int, test: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """The image, the place among ``rows`` and the column of each pair that passes ``test``.

    ``rows`` is ``[N, K]``, and ``test`` turns ``[N, k]`` of them into ``[N, k, columns]`` flags. A
    recorded or transformed call cannot ask which pass, so it gets all pairs, with the place -1 for
    those that fail.
    """
    images, places = rows.shape
    if register.is_plain(rows):
        step = max(_TESTS_AT_ONCE // max(images * columns, 1), 1)
        found = [rows.new_zeros(0, 3)]
        for first in range(0, places, step):
            found.append(test(rows[:, first : first + step]).nonzero())
            found[-1][:, 1] += first
        image, place, column = torch.cat(found).unbind(1)
        return image, place, column
    passes = test(rows)
    image, place, column = torch.meshgrid(
        *[torch.arange(size, device=rows.device) for size in passes.shape], indexing="ij"
    )
    return image.flatten(), place.where(passes, -1).flatten(), column.flatten()


def at(rows: Tensor, places: Tensor, padding: float) -> Tensor:
    """Each image's ``rows`` at its ``places``, and ``padding`` where a place is -1."""
    rows = torch.constant_pad_nd(rows, (0, 0, 1, 0) if rows.dim() == 3 else (1, 0), padding)
    places = places + 1
    if rows.dim() == 3:
        places = places.unsqueeze(2).expand(-1, -1, rows.shape[2])
    return rows.gather(1, places)
