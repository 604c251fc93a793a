"""What several drop-ins share."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fastanchors import BoxCoding, _arguments


def floating(boxes: Tensor) -> Tensor:
    """Boxes of whole pixels may come in an integer dtype."""
    return boxes if boxes.is_floating_point() else boxes.float()


def fixed_limit(limit: int, scores: Sequence[Tensor]) -> int:
    """``limit`` for a result of fixed shape. A huge one becomes the number of scores."""
    return limit if limit <= 10_000 else min(limit, sum([level[0].numel() for level in scores]))


def output_limit(limit: int | None, scores: Sequence[Tensor]) -> int | None:
    """``limit``, or None if an image has too few scores to exceed it.

    The originals only slice by it, so users pass huge ones, and a result has that many rows.
    """
    _arguments.refuse_tracing("the number of scores decides how results are cut")
    total = sum([level.numel() for level in scores])
    return None if limit is None or limit * scores[0].shape[0] > total else limit


def cached_coding(
    convention: Callable[..., BoxCoding], values: Sequence[float], *more: object
) -> BoxCoding:
    """``convention(values, *more)``. The originals take variances or weights in every call."""
    make = _make if torch.compiler.is_compiling() else _remembered
    return make(convention, _arguments.reals(values, "variances or weights"), *more)


def _make(convention: Callable[..., BoxCoding], *arguments: object) -> BoxCoding:
    return convention(*arguments)


_remembered: Callable[..., BoxCoding] = functools.lru_cache(maxsize=64)(_make)
