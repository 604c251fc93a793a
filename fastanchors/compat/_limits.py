"""The originals' caps on results, as the engine takes them."""

from collections.abc import Sequence

from torch import Tensor


def output_limit(limit: int | None, scores: Sequence[Tensor]) -> int | None:
    """``limit``, or None if an image has too few scores to exceed it.

    The originals only slice by it, so users pass huge ones. The engine allocates that many rows.
    """
    total = sum([level.numel() for level in scores])
    return None if limit is None or limit * scores[0].shape[0] > total else limit
