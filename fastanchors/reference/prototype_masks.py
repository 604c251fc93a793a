"""Masks that are weighted sums of an image's prototypes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._arguments import working_dtype
from ._resampling import Taps, in_window, resampled, resizing_taps

_STRIDE = 4  # of the prototypes, in the network's input


def prototype_masks(
    prototypes: Tensor,
    coefficients: Tensor,
    boxes: Tensor,
    image_size: Sequence[int],
    *,
    letterbox: bool = False,
    threshold: float | None = None,
) -> Tensor:
    """See :func:`fastanchors.prototype_masks`."""
    dtype = working_dtype(prototypes, coefficients, boxes)
    sizes = prototypes.shape[1:]
    logits = prototypes.new_zeros((coefficients.shape[0], *sizes), dtype=dtype)
    for weights, prototype in zip(coefficients.to(dtype).T, prototypes.to(dtype)):
        logits = logits + weights[:, None, None] * prototype

    y, x = (torch.arange(side, dtype=dtype, device=boxes.device)[None] for side in image_size)
    logits = resampled(logits, *enlarging(sizes, image_size, letterbox, logits))

    masks = logits.sigmoid() if threshold is None else logits > _logit(threshold)
    x1, y1, x2, y2 = boxes.to(dtype)[:, :, None].unbind(1)
    return in_window(masks, (y >= y1) & (y < y2), (x >= x1) & (x < x2))


def enlarging(
    sizes: Sequence[int], image_size: Sequence[int], letterbox: bool, like: Tensor
) -> list[Taps]:
    """The taps of the image's rows and of its columns, on prototypes of these ``sizes``."""
    factor, contents = 1, [(0, size) for size in sizes]
    if letterbox:
        (top, height), (left, width) = _contents(sizes, image_size, _STRIDE)
        factor = _STRIDE // math.gcd(_STRIDE, top, height, left, width)
        contents = _contents(sizes, image_size, factor)
    pixels = [torch.arange(side, dtype=like.dtype, device=like.device)[None] for side in image_size]
    return [_taps(*axis, factor) for axis in zip(pixels, sizes, contents)]


def _contents(
    sizes: Sequence[int], image_size: Sequence[int], factor: int
) -> list[tuple[int, int]]:
    """The first pixel and the length of the image along each axis of the enlarged prototypes."""
    gain = min(factor * size / side for size, side in zip(sizes, image_size))
    lengths = [max(round(side * gain), 1) for side in image_size]
    return [((factor * size - length) // 2, length) for size, length in zip(sizes, lengths)]


def _taps(pixels: Tensor, size: int, content: tuple[int, int], factor: int) -> Taps:
    first, length = content
    step = torch.full_like(pixels, length) / torch.full_like(pixels, pixels.shape[1])
    taps = [(first + index, weight) for index, weight in resizing_taps(pixels, step, length)]
    if factor == 1:
        return taps
    return [
        (index, outer * inner)
        for enlarged, outer in taps
        for index, inner in resizing_taps(enlarged.to(pixels.dtype), 1 / factor, size)
    ]


def _logit(probability: float) -> float:
    if probability in (0, 1):
        return math.inf if probability else -math.inf
    return math.log(probability / (1 - probability))
