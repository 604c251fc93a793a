"""R-CNN's small masks, pasted into the image."""

from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from .. import _arguments
from .. import _registration as register
from .._library import ops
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
    """Pasting is ``down @ mask @ across``, of which autograd keeps only the small factors."""
    if threshold is not None:
        return run()
    if not (boxes.requires_grad or _arguments.is_transformed()):
        factors = partial(_factors, image_size=image_size, rule=rule)
        pullback = partial(_pullback, factors)
        return register.with_pullback(run, partial(_product, factors), pullback, masks, boxes)
    # The kernel's values get terms added that are 0 and have the product's derivatives.
    down, sources, across = _factors(masks, boxes, image_size, rule)
    with torch.autocast(masks.device.type, enabled=False):
        lines = sources @ across.mT
        result: Tensor = run().detach().baddbmm(down, (lines - lines.detach()).nan_to_num())
        if rule != "torchvision":  # whose whole pixels do not move with the box
            result = result.baddbmm(down - down.detach(), lines.detach().nan_to_num())
    return result


def _factors(
    masks: Tensor, boxes: Tensor, image_size: list[int], rule: str
) -> tuple[Tensor, Tensor, Tensor]:
    sources, *axes = placed(masks, boxes, image_size, rule)
    down, across = (
        _masks.matrix([(index, weight * painted) for index, weight in taps], size)
        for (taps, painted), size in zip(axes, sources.shape[1:])
    )
    return down, sources, across


def _product(factors: register.Function, masks: Tensor, boxes: Tensor) -> Tensor:
    down, sources, across = factors(masks, boxes)
    with torch.autocast(masks.device.type, enabled=False):
        return down @ (sources @ across.mT)


def _pullback(
    factors: register.Function, grad: Tensor, _: Any, masks: Tensor, boxes: Tensor
) -> tuple[Tensor, None]:
    down, _, across = factors(masks, boxes)
    with torch.autocast(masks.device.type, enabled=False):
        return (down.mT @ grad @ across)[:, 1:-1, 1:-1], None
