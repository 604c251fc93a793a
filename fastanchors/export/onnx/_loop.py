"""One pick at a time, as ONNX's Loop, for the suppression that NonMaxSuppression cannot do."""

from collections.abc import Callable

import torch
from torch import Tensor

from ._calls import as_tensor


def picks(
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor,
    limit: int | None,
    overlap: Callable[[Tensor, Tensor], Tensor],
    decay: Callable[[Tensor, Tensor], Tensor],
) -> tuple[Tensor, Tensor]:
    """For each of ``boxes`` ``[N, M, K]``, the turn in which it is picked or 0, and its score then.

    Each turn picks every image's best score, the first of equals. ``decay(scores, overlaps)`` then
    gives the others' new scores. A negative score is out. Neither function may make a tensor from
    a Python number, since the exporter cannot store a constant of a loop.
    """

    def goes_on(turn: Tensor, scores: Tensor, *rest: Tensor) -> Tensor:
        # Not `any`, which a runtime may find true of a batch without images.
        return ((scores >= 0) & (turn <= rest[-1])).sum() > 0

    def pick(*state: Tensor) -> tuple[Tensor, ...]:
        turn, scores, turns, values, boxes, groups, _ = state
        tops = scores == scores.amax(1, keepdim=True)
        place = (tops.cumsum(1) == 0).sum(1, keepdim=True)
        picked = tops & (tops.cumsum(1) == 1) & (scores >= 0)
        best = boxes.gather(1, place[..., None].expand(-1, -1, boxes.shape[2]))
        overlaps = overlap(best, boxes).where(groups == groups.gather(1, place), 0)
        others = decay(scores, overlaps).where((scores >= 0) & ~picked, -1)
        return turn + 1, others, torch.where(picked, turn, turns), scores.where(picked, values)

    last = as_tensor([2**30 if limit is None else torch.sym_min(limit, 2**30)])
    start = (
        as_tensor([1]),
        scores,
        torch.zeros_like(scores, dtype=torch.int64),
        torch.zeros_like(scores),
    )
    return torch.ops.higher_order.while_loop(goes_on, pick, start, (boxes, groups, last))[2:]
