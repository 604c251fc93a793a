"""R-CNN's small masks, pasted into the image."""

from typing import Any, Literal

import torch
from torch import Tensor

from .. import _arguments
from .. import _registration as register
from .._library import ops
from ..reference._resampling import Taps
from ..reference.paste_masks import placed
from . import _masks


def paste_masks(
    masks: Tensor,
    boxes: Tensor,
    image_size: _arguments.Size,
    *,
    rule: Literal["torchvision", "detectron2", "mmdetection"],
    threshold: float | None = None,
) -> Tensor:
    """Stretches each small mask over its box, bilinearly, in an image that is otherwise 0.

    A box with a coordinate that is not finite gives an empty mask. Probabilities are
    differentiable.

    Args:
        masks: probabilities, ``[K, h, w]``.
        boxes: corners in the image's pixels, ``[K, 4]``.
        image_size: (height, width).
        rule: whose pasting to follow. ``"torchvision"`` resizes the mask to a box of whole pixels.
            ``"detectron2"`` samples it at the pixels' centres. ``"mmdetection"`` does too, and
            takes the mask's middle along a side of length 0.
        threshold: if given, the result is whether the probability is above it. detectron2 and
            mmdetection include theirs, which is ``just_below(0.5)``.

    Returns:
        ``[K, height, width]``: bool with a threshold, and else float32, or float64 if an input is.
    """
    _arguments.of_type(rule, str, "rule")
    return ops.paste_masks.default(
        _arguments.tensor(masks, "masks"),
        _arguments.boxes(boxes, "boxes"),
        _masks.image_size(image_size),
        rule,
        _arguments.optional_real(threshold, "threshold"),
    )


@register.shapes(ops.paste_masks.default)
def _shapes(
    masks: Tensor, boxes: Tensor, image_size: list[int], threshold: float | None, **_: Any
) -> Tensor:
    return _masks.result(image_size, threshold, boxes, masks)


@register.derivative(ops.paste_masks.default)
def _derivative(
    run: register.Function,
    masks: Tensor,
    boxes: Tensor,
    image_size: list[int],
    rule: str,
    threshold: float | None,
) -> Tensor:
    """Pasting is ``down @ mask @ across``, of which autograd keeps only the small factors.

    The kernel's values get terms added that are 0 and have that product's derivatives.
    """
    result: Tensor = run()
    if threshold is not None:
        return result
    sources, rows, columns = placed(masks, boxes, image_size, rule)
    down, across = _matrix(*rows, sources.shape[1]), _matrix(*columns, sources.shape[2])
    with torch.autocast(result.device.type, enabled=False):
        lines = sources @ across.mT
        result = result.detach().baddbmm(down, (lines - lines.detach()).nan_to_num())
        if rule != "torchvision":  # whose whole pixels do not move with the box
            result = result.baddbmm(down - down.detach(), lines.detach().nan_to_num())
    return result


def _matrix(taps: Taps, painted: Tensor, size: int) -> Tensor:
    """``[K, pixels, size]``: each source pixel's weight in each pixel of an axis."""
    cells = torch.arange(size, device=painted.device)
    low, high = ((index[..., None] == cells) * weight[..., None] for index, weight in taps)
    return (low + high) * painted[..., None]
