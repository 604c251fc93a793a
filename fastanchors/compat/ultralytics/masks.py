"""A segmentation model's masks, with stand-ins for the functions that make them.

``process_mask_local`` has none. It keeps only each mask's box, which takes less memory than ours.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from ultralytics.utils import ops

from fastanchors import prototype_masks

from .. import _internals
from .._shared import has_kernels


def process_mask(
    protos: Tensor, masks_in: Tensor, bboxes: Tensor, shape: Sequence[int], upsample: bool = False
) -> Tensor:
    if not has_kernels(protos):
        return ops.process_mask(protos, masks_in, bboxes, shape, upsample)
    if upsample:
        return _masks(protos, masks_in, bboxes, shape, letterbox=False)
    height, width = protos.shape[1:]
    bboxes = bboxes.to(_internals.working_dtype(bboxes))
    scaled = bboxes[:, 0::2] * (width / shape[1]), bboxes[:, 1::2] * (height / shape[0])
    bboxes = torch.stack(scaled, 2).flatten(1)
    return _masks(protos, masks_in, bboxes, (height, width), letterbox=False)


def process_mask_native(
    protos: Tensor, masks_in: Tensor, bboxes: Tensor, shape: Sequence[int]
) -> Tensor:
    if not has_kernels(protos):
        return ops.process_mask_native(protos, masks_in, bboxes, shape)
    return _masks(protos, masks_in, bboxes, shape, letterbox=True)


def _decode_masks(
    protos: Sequence[Tensor],
    masks_in: Sequence[Tensor],
    bboxes: Sequence[Tensor],
    shape: Sequence[int],
    upsample: bool = True,
    native: bool = False,
) -> list[Tensor]:
    if native and not upsample:
        return ops._decode_masks(protos, masks_in, bboxes, shape, upsample, native)
    make = process_mask_native if native else functools.partial(process_mask, upsample=upsample)
    return [make(*image, shape) for image in zip(protos, masks_in, bboxes)]


STAND_INS = {
    function.__name__: function for function in (process_mask, process_mask_native, _decode_masks)
}


def in_place_of(function: Any) -> Any:
    """Ours for one of ultralytics' functions. Any other comes back as it is."""
    found = [ours for name, ours in STAND_INS.items() if function is getattr(ops, name, ours)]
    return found[0] if found else function


@functools.cache
def _crops_by_centers() -> bool:
    """Whether this release tests a pixel's centre against the box, and not its top left corner."""
    box = torch.tensor([[0.25, 0.25, 1, 1]], device="cpu")
    return bool(ops.crop_mask(box.new_ones(1, 1, 1), box))


def _masks(
    prototypes: Tensor, coefficients: Tensor, boxes: Tensor, size: Sequence[int], *, letterbox: bool
) -> Tensor:
    boxes = boxes.to(prototypes.device, _internals.working_dtype(boxes))
    if _crops_by_centers():
        boxes = boxes - 0.5
    flags = prototype_masks(
        prototypes, coefficients, boxes, size, letterbox=letterbox, threshold=0.5
    )
    return flags.view(torch.uint8)
