"""Masks that are weighted sums of an image's prototypes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import _arguments, reference
from .. import _registration as register
from .._library import ops
from ..reference.prototype_masks import enlarging
from . import _masks


def prototype_masks(
    prototypes: Tensor,
    coefficients: Tensor,
    boxes: Tensor,
    image_size: _arguments.Size,
    *,
    letterbox: bool = False,
    threshold: float | None = None,
) -> Tensor:
    """Instance masks from a head's prototypes and each detection's coefficients, as in YOLO.

    A mask is ``sigmoid(resize(coefficients @ prototypes))`` inside its box, and 0 outside.
    The resizing is bilinear. Pixel (y, x) is inside if ``x1 <= x < x2`` and ``y1 <= y < y2``.
    Probabilities are differentiable.

    Args:
        prototypes: one image's, ``[C, h, w]``.
        coefficients: ``[K, C]``.
        boxes: corners in the pixels of ``image_size``, ``[K, 4]``.
        image_size: (height, width) of the masks.
        letterbox: whether the network saw the image scaled and centred in an input of four times
            the prototypes' size. That input's padding is then cut off before the resizing.
        threshold: if given, the result is whether the probability is above it. The logits are
            compared, so 0.5 means exactly that the logit is positive.

    Returns:
        ``[K, height, width]``: bool with a threshold, and else float32, or float64 if an input is.
    """
    return ops.prototype_masks.default(
        _arguments.tensor(prototypes, "prototypes"),
        _arguments.tensor(coefficients, "coefficients"),
        _arguments.boxes(boxes, "boxes"),
        _masks.image_size(image_size),
        bool(letterbox),
        _arguments.optional_real(threshold, "threshold"),
    )


@register.shapes(ops.prototype_masks.default)
def _shapes(
    prototypes: Tensor,
    coefficients: Tensor,
    boxes: Tensor,
    image_size: list[int],
    threshold: float | None,
    **_: Any,
) -> Tensor:
    return _masks.result(image_size, threshold, boxes, prototypes, coefficients)


@register.derivative(ops.prototype_masks.default)
def _derivative(
    run: register.Function, prototypes: Tensor, coefficients: Tensor, boxes: Tensor, **given: Any
) -> Tensor:
    if given["threshold"] is not None:
        return run()
    formula, pullback = partial(reference.prototype_masks, **given), partial(_pullback, **given)
    return register.with_pullback(run, formula, pullback, prototypes, coefficients, boxes.detach())


def _pullback(
    grad: Tensor,
    wanted: Sequence[bool],
    prototypes: Tensor,
    coefficients: Tensor,
    boxes: Tensor,
    **given: Any,
) -> tuple[Tensor | None, ...]:
    """The masks are made again, as the caller may have changed them. Their slope is 0 at a 0."""
    masks = ops.prototype_masks.default(prototypes, coefficients, boxes, **given)
    of_pixels = torch.ops.aten.sigmoid_backward(grad, masks.nan_to_num_())
    sizes = prototypes.shape[1:]
    axes = enlarging(sizes, given["image_size"], given["letterbox"], masks)
    down, across = (_masks.matrix(taps, size)[0] for taps, size in zip(axes, sizes))
    with torch.autocast(masks.device.type, enabled=False):
        of_logits = (down.T @ (of_pixels @ across)).reshape(masks.shape[0], sizes[0] * sizes[1])
        planes, weights = prototypes.flatten(1).to(masks.dtype), coefficients.to(masks.dtype)
        return (
            (weights.T @ of_logits).view(prototypes.shape) if wanted[0] else None,
            of_logits @ planes.T if wanted[1] else None,
            None,
        )
