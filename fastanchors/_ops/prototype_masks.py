"""Masks that are weighted sums of an image's prototypes."""

from typing import Any

from torch import Tensor

from .. import _arguments, reference
from .. import _registration as register
from .._library import ops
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
def _derivative(run: register.Function, **given: Any) -> Tensor:
    result: Tensor = run()
    if given["threshold"] is not None:
        return result
    return register.with_derivative_of(reference.prototype_masks(**given), result)
