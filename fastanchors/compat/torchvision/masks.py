"""Mask R-CNN's pasting."""

from torch import Tensor, nn
from torchvision.models.detection import roi_heads, transform
from torchvision.models.detection.transform import GeneralizedRCNNTransform

from fastanchors import paste_masks
from fastanchors._takeover import Accelerated, Part, functions, own

from .._shared import has_kernels

STOCK_STEPS = functions(roi_heads, "expand_masks", "expand_boxes", "paste_mask_in_image")
_PASTING = Part(
    "mask pasting",
    (
        own(GeneralizedRCNNTransform, "postprocess"),
        functions(transform, "paste_masks_in_image"),
        STOCK_STEPS,
    ),
)


class AcceleratedTransform(Accelerated, GeneralizedRCNNTransform):
    stock = GeneralizedRCNNTransform
    parts = (_PASTING,)

    def postprocess(
        self,
        result: list[dict[str, Tensor]],
        image_shapes: list[tuple[int, int]],
        original_image_sizes: list[tuple[int, int]],
    ) -> list[dict[str, Tensor]]:
        served = all(["masks" in found and has_kernels(found["masks"]) for found in result])
        if self.training or not served or not self.takes(_PASTING):
            return super().postprocess(result, image_shapes, original_image_sizes)
        small = [found.pop("masks") for found in result]
        result = super().postprocess(result, image_shapes, original_image_sizes)
        for found, masks, size in zip(result, small, original_image_sizes):
            pasted = paste_masks(masks[:, 0], found["boxes"], size, rule="torchvision")
            found["masks"] = pasted[:, None]
        return result


def is_without_masks(module: nn.Module, model: nn.Module) -> bool:
    """Whether ``module`` is a stock transform that no detector with masks in ``model`` uses."""
    if isinstance(module, Accelerated) or not isinstance(module, GeneralizedRCNNTransform):
        return False
    return not any(
        getattr(getattr(owner, "roi_heads", None), "mask_predictor", None) is not None
        for owner in model.modules()
        if getattr(owner, "transform", None) is module
    )
