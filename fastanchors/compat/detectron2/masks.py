"""Mask R-CNN's pasting."""

from typing import Any

from detectron2 import layers
from detectron2.layers import mask_ops
from detectron2.modeling import postprocessing
from detectron2.modeling.meta_arch import rcnn
from detectron2.modeling.meta_arch.panoptic_fpn import PanopticFPN
from detectron2.modeling.meta_arch.rcnn import GeneralizedRCNN
from detectron2.structures import BitMasks, Boxes, Instances, ROIMasks
from torch import Tensor, nn

from fastanchors._takeover import Accelerated, Part, functions, own

from .._shared import has_kernels, pasted_at_least

_PASTING = Part(
    "mask pasting",
    (
        own(GeneralizedRCNN, "inference"),
        functions(rcnn, "GeneralizedRCNN._postprocess", "detector_postprocess"),
        functions(postprocessing, "ROIMasks.to_bitmasks"),
        functions(layers, "paste_masks_in_image"),
        functions(mask_ops, "_do_paste_mask"),
    ),
)


class _SmallMasks(ROIMasks):
    """detectron2's post-processing asks masks of this type to paste themselves."""

    def __getitem__(self, item: Any) -> "_SmallMasks":
        return _SmallMasks(super().__getitem__(item).tensor)

    def to_bitmasks(
        self, boxes: Boxes, height: int, width: int, threshold: float = 0.5
    ) -> BitMasks:
        size = height, width
        return BitMasks(pasted_at_least(self.tensor, boxes.tensor, size, "detectron2", threshold))


class AcceleratedRCNN(Accelerated, GeneralizedRCNN):
    stock = GeneralizedRCNN
    parts = (_PASTING,)

    def inference(
        self,
        batched_inputs: list[dict[str, Any]],
        detected_instances: list[Instances] | None = None,
        do_postprocess: bool = True,
    ) -> list[Any]:
        # Given instances need not have the size of the image, which only the stock method knows.
        if detected_instances is not None or not do_postprocess or not self.takes(_PASTING):
            return super().inference(batched_inputs, detected_instances, do_postprocess)
        results = super().inference(batched_inputs, None, False)
        for found in results:
            masks = found.get_fields().get("pred_masks")
            if isinstance(masks, Tensor) and masks.is_floating_point() and has_kernels(masks):
                found.pred_masks = _SmallMasks(masks[:, 0])
        sizes = [found.image_size for found in results]
        return GeneralizedRCNN._postprocess(results, batched_inputs, sizes)


def is_without_masks(module: nn.Module) -> bool:
    """Whether it is an R-CNN whose masks, if any, never pass through that method."""
    if isinstance(module, Accelerated) or not isinstance(module, GeneralizedRCNN):
        return False
    return isinstance(module, PanopticFPN) or not getattr(module.roi_heads, "mask_on", False)
