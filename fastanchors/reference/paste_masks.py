"""R-CNN's small masks, pasted into the image."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._arguments import working_dtype
from ._resampling import Taps, in_window, resampled, resizing_taps, taps_around
from ._tensors import is_finite


def paste_masks(
    masks: Tensor,
    boxes: Tensor,
    image_size: Sequence[int],
    *,
    rule: str,
    threshold: float | None = None,
) -> Tensor:
    """See :func:`fastanchors.paste_masks`."""
    sources, (rows, in_rows), (columns, in_columns) = placed(masks, boxes, image_size, rule)
    values = resampled(sources, rows, columns)
    return in_window(values if threshold is None else values > threshold, in_rows, in_columns)


def placed(
    masks: Tensor, boxes: Tensor, image_size: Sequence[int], rule: str
) -> tuple[Tensor, tuple[Taps, Tensor], tuple[Taps, Tensor]]:
    """The masks in a border of zeros. Then for rows and columns, the taps and which are painted."""
    dtype = working_dtype(masks, boxes)
    x1, y1, x2, y2 = boxes.to(dtype)[:, :, None].unbind(1)
    height, width = masks.shape[1:]

    def axis(low: Tensor, high: Tensor, cells: int, size: int) -> tuple[Taps, Tensor]:
        pixels = torch.arange(size, dtype=dtype, device=masks.device)
        if rule == "torchvision":
            return _resized(pixels, low.detach(), high.detach(), cells, (width + 2) / width)
        return _sampled(pixels, low, high, cells, rule == "mmdetection")

    sources = pad(masks.to(dtype), (1, 1, 1, 1))
    return sources, axis(y1, y2, height, image_size[0]), axis(x1, x2, width, image_size[1])


def _resized(
    pixels: Tensor, low: Tensor, high: Tensor, cells: int, growth: float
) -> tuple[Taps, Tensor]:
    half, center = (high - low) * 0.5 * growth, (high + low) * 0.5
    first, last = (center - half).trunc(), (center + half).trunc() + 1
    length = last - first
    taps = resizing_taps(pixels - first, torch.full_like(length, cells + 2) / length, cells + 2)
    return taps, (pixels >= first) & (pixels < last) & is_finite(length)


def _sampled(
    pixels: Tensor, low: Tensor, high: Tensor, cells: int, middle_if_flat: bool
) -> tuple[Taps, Tensor]:
    length = high - low
    painted = (pixels >= low.floor() - 1) & (pixels < high.ceil() + 1) & is_finite(length)
    offsets, usable = (pixels + 0.5) - low, (length != 0) & painted
    shares = torch.where(usable, offsets, 0) / torch.where(usable, length, 1)
    shares = torch.where(usable, shares, -1)
    if middle_if_flat:
        shares = torch.where((length == 0) & (offsets != 0), 0.5, shares)
    return taps_around(shares * cells + 0.5, cells + 2), painted
