"""torchvision's caps on results, as the engine takes them."""

from collections.abc import Sequence

from torch import Tensor


def output_limit(limit: int | None, scores: Sequence[Tensor]) -> int | None:
    """``limit``, but no more than an image has scores.

    torchvision only slices by it, so users pass huge ones. The engine allocates that many rows.
    """
    if limit is None:
        return None
    return min(limit, sum([level.numel() for level in scores]) // len(scores[0]))
