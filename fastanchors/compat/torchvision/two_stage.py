"""Faster and Mask R-CNN as a whole, with padded proposals between their stages."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import roi_heads
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.ops import MultiScaleRoIAlign

from fastanchors import Detections, paste_masks
from fastanchors._takeover import (
    UNWARNED,
    Accelerated,
    Part,
    functions,
    member,
    own,
    setting,
    within,
)

from . import dynamic, pooling, rcnn, whole
from .masks import STOCK_STEPS

_POOLERS = (MultiScaleRoIAlign,)
_MASK_NEEDS = (
    member("roi_heads.mask_roi_pool", _POOLERS),
    within("roi_heads.mask_roi_pool", pooling.POOLING),
    functions(roi_heads, "maskrcnn_inference"),
    STOCK_STEPS,
)


def _masks_are_stock(host: Any) -> str | None:
    return Part("masks", _MASK_NEEDS).obstacle(host) if host.roi_heads.has_mask() else None


_FIXED_SHAPES = Part(
    "fixed shapes from proposals to detections",
    (
        own(GeneralizedRCNN, "forward"),
        *whole.TRANSFORM,
        member("rpn", (RegionProposalNetwork,)),
        within("rpn", rcnn.PROPOSALS),
        member("roi_heads", (roi_heads.RoIHeads,), "forward"),
        within("roi_heads", rcnn.DETECTIONS),
        member("roi_heads.box_roi_pool", _POOLERS),
        within("roi_heads.box_roi_pool", pooling.POOLING),
        _masks_are_stock,
        # It resizes a heat map to each box.
        setting(
            lambda host: not host.roi_heads.has_keypoint(), "roi_heads.keypoint_head" + UNWARNED
        ),
    ),
)


def padding_pays(image: Tensor) -> bool:
    """It saves a GPU a wait and a compiler a graph break. A CPU would only work on more rows."""
    return torch.compiler.is_compiling() or not image.is_cpu


class AcceleratedRCNN(Accelerated, GeneralizedRCNN):
    stock = GeneralizedRCNN
    parts = (_FIXED_SHAPES,)

    def forward(
        self, images: Sequence[Tensor], targets: list[dict[str, Tensor]] | None = None
    ) -> Any:
        infers = not self.training and targets is None and len(images) > 0
        if not (infers and padding_pays(images[0]) and self.takes(_FIXED_SHAPES)):
            return super().forward(images, targets)
        batch, features, found = self._boxes(images)
        counts = found.counts.tolist()
        if not torch.compiler.is_compiling():
            # The wait is over, so the mask head need not see the padding.
            most = max(counts)
            found = Detections(*[field[:, :most] for field in found[:4]], found.counts)  # type: ignore[call-arg]
        results = self._finish(images, batch, features, found)
        masks = {"masks": results.masks} if len(results.masks) else {}
        fields = {"boxes": results.boxes, "labels": results.labels, "scores": results.scores}
        return self.eager_outputs({}, whole.cut(counts, **fields, **masks))

    def padding_obstacle(self) -> str | None:
        return _FIXED_SHAPES.obstacle(self)

    def padded_results(self, images: Sequence[Tensor]) -> whole.PaddedResults:
        return self._finish(images, *self._boxes(images))

    def _boxes(self, images: Sequence[Tensor]) -> tuple[ImageList, dict[str, Tensor], Detections]:
        batch, heads = whole.batch_of(images, self.transform), self.roi_heads
        features = self.backbone(batch.tensors)
        if isinstance(features, Tensor):
            features = {"0": features}
        regions = self.rpn.padded_proposals(batch, list(features.values()))
        pooled = heads.box_roi_pool.pool_padded(
            features, regions.boxes, batch.image_sizes, regions.counts
        )
        logits, deltas = heads.box_predictor(heads.box_head(pooled))
        # A padding row's box has no size, so the box head's size filter drops what it predicts.
        return (
            batch,
            features,
            heads.detect(logits, deltas, regions.boxes, batch.image_sizes, fixed=True),
        )

    def _finish(
        self,
        images: Sequence[Tensor],
        batch: ImageList,
        features: dict[str, Tensor],
        found: Detections,
    ) -> whole.PaddedResults:
        results, heads = whole.padded(found, batch, images), self.roi_heads
        if not heads.has_mask():
            return results
        pooled = heads.mask_roi_pool.pool_padded(
            features, found.boxes, batch.image_sizes, found.counts
        )
        logits = heads.mask_predictor(heads.mask_head(pooled))
        labels = found.labels.flatten()
        chosen = logits[torch.arange(labels.shape[0], device=labels.device), labels]
        masks = (
            chosen.sigmoid()
            .masked_fill((labels < 0)[:, None, None], 0)
            .unflatten(0, found.labels.shape)
        )
        if isinstance(images, Tensor) and dynamic.is_stack(images):
            rows = masks.flatten(0, 1), results.boxes.flatten(0, 1), images.shape[2:]
            pasted = paste_masks(*rows, rule="torchvision")
            return results._replace(masks=pasted.unflatten(0, masks.shape[:2])[:, :, None])
        return results._replace(
            masks=[
                paste_masks(
                    masks[number], results.boxes[number], image.shape[1:], rule="torchvision"
                )[:, None]
                for number, image in enumerate(images)
            ]
        )
