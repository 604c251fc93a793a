"""A segmentation model's masks, with stand-ins for the two functions that make them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from ultralytics.utils import ops

from fastanchors import _arguments, prototype_masks

from .._shared import has_kernels


def process_mask(
    protos: Tensor, masks_in: Tensor, bboxes: Tensor, shape: Sequence[int], upsample: bool = False
) -> Tensor:
    if not has_kernels(protos):
        return ops.process_mask(protos, masks_in, bboxes, shape, upsample)
    if upsample:
        return _masks(protos, masks_in, bboxes, shape, letterbox=False)
    height, width = protos.shape[1:]
    bboxes = bboxes.to(_arguments.working_dtype(bboxes))
    scaled = bboxes[:, 0::2] * (width / shape[1]), bboxes[:, 1::2] * (height / shape[0])
    bboxes = torch.stack(scaled, 2).flatten(1)
    return _masks(protos, masks_in, bboxes, (height, width), letterbox=False)


def process_mask_native(
    protos: Tensor, masks_in: Tensor, bboxes: Tensor, shape: Sequence[int]
) -> Tensor:
    if not has_kernels(protos):
        return ops.process_mask_native(protos, masks_in, bboxes, shape)
    return _masks(protos, masks_in, bboxes, shape, letterbox=True)


def in_place_of(function: Any) -> Any:
    """Ours for one of ultralytics' two. Any other function comes back as it is."""
    if function is ops.process_mask:
        return process_mask
    return process_mask_native if function is ops.process_mask_native else function


def predicted(
    rows: Tensor,
    prototypes: Tensor,
    input_size: Sequence[int],
    image_size: Sequence[int],
    *,
    native: bool,
    drop_empty: bool,
) -> tuple[Tensor, Tensor]:
    """A predictor's boxes, scores and classes on the original image, and their masks.

    ``rows`` also hold the coefficients, and their boxes are scaled in place.
    """
    on_input = rows[:, :4].clone()
    rows[:, :4] = ops.scale_boxes(input_size, rows[:, :4], image_size)
    boxes, size = (rows[:, :4], image_size) if native else (on_input, input_size)
    masks = _masks(prototypes, rows[:, 6:], boxes, size, letterbox=native)
    if drop_empty and len(kept := masks.flatten(1).amax(1).nonzero()[:, 0]) < len(rows):
        # Making the others again is many times quicker than torch's copy of them.
        del masks
        rows = rows[kept]
        masks = _masks(prototypes, rows[:, 6:], boxes[kept], size, letterbox=native)
    return rows[:, :6], masks


def _masks(
    prototypes: Tensor, coefficients: Tensor, boxes: Tensor, size: Sequence[int], *, letterbox: bool
) -> Tensor:
    boxes = boxes.to(prototypes.device)
    flags = prototype_masks(
        prototypes, coefficients, boxes, size, letterbox=letterbox, threshold=0.5
    )
    return flags.view(torch.uint8)
