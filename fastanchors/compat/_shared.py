"""What several drop-ins and frameworks share."""

import functools
from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor

from fastanchors import BoxCoding, just_below, paste_masks

from . import _internals

MAX_PICKS = 32  # the largest top_k that the assigners take


def floating(boxes: Tensor) -> Tensor:
    """Boxes of whole pixels may come in an integer dtype."""
    return boxes if boxes.is_floating_point() else boxes.to(torch.float32)


def matched(values: Tensor, best: Tensor) -> Tensor:
    """Each anchor's row of the boxes' ``values``, or zeros for an image without boxes."""
    if len(values) == 0:
        return values.new_zeros(len(best), *values.shape[1:])
    return values.index_select(0, best)


def require_classes(labels: Tensor, scores: Tensor) -> None:
    """An assigner would take such a label for padding. The check does not wait for a GPU."""
    classes = scores.shape[-1]
    torch._assert_async((labels < classes).all(), f"each label must be below the {classes} classes")


def has_kernels(tensor: Tensor) -> bool:
    """On any other device, a framework keeps its own code."""
    return tensor.is_cpu or tensor.is_cuda


def pasted_at_least(
    masks: Tensor,
    boxes: Tensor,
    size: Sequence[int],
    rule: Literal["detectron2", "mmdetection"],
    threshold: float,
) -> Tensor:
    """``paste_masks`` under these frameworks' threshold, which is inclusive."""
    below = just_below(threshold, _internals.working_dtype(masks, boxes))
    return paste_masks(masks, boxes, size, rule=rule, threshold=below)


def fixed_limit(limit: int | None, scores: Sequence[Tensor]) -> int:
    """``limit`` for a result of fixed shape. None or a huge one becomes the number of scores."""
    if limit is not None and limit <= 10_000:
        return limit
    total = sum([level[0].numel() for level in scores])
    return total if limit is None else min(limit, total)


def output_limit(limit: int | None, scores: Sequence[Tensor]) -> int | None:
    """``limit``, or None if an image has too few scores to exceed it.

    The originals only slice by it, so users pass huge ones, and a result has that many rows.
    """
    _internals.refuse_tracing("the number of scores decides how results are cut")
    total = sum([level.numel() for level in scores])
    if limit is not None and isinstance(total, torch.SymInt):  # an export must serve both cases
        return torch.sym_min(limit, total)
    return None if limit is None or limit * scores[0].shape[0] > total else limit


def cached_coding(
    convention: Callable[..., BoxCoding], values: Sequence[float], *more: object
) -> BoxCoding:
    """``convention(values, *more)``. The originals take variances or weights in every call."""
    make = _make if torch.compiler.is_compiling() else _remembered
    return make(convention, _internals.reals(values, "variances or weights"), *more)


def _make(convention: Callable[..., BoxCoding], *arguments: object) -> BoxCoding:
    return convention(*arguments)


_remembered: Callable[..., BoxCoding] = functools.lru_cache(maxsize=64)(_make)
