"""The pasting of the R-CNNs' mask heads."""

from typing import Any

import torch
from mmdet.models.roi_heads.mask_heads import fcn_mask_head
from mmdet.models.roi_heads.mask_heads.fcn_mask_head import FCNMaskHead
from torch import Tensor

from fastanchors._takeover import Accelerated, Part, functions, own

from .._shared import pasted_at_least

_PASTING = Part(
    "mask pasting",
    (own(FCNMaskHead, "_predict_by_feat_single"), functions(fcn_mask_head, "_do_paste_mask")),
)


class AcceleratedFCNMaskHead(Accelerated, FCNMaskHead):
    stock = FCNMaskHead
    parts = (_PASTING,)

    def _predict_by_feat_single(
        self,
        mask_preds: Tensor,
        bboxes: Tensor,
        labels: Tensor,
        img_meta: dict[str, Any],
        rcnn_test_cfg: Any,
        rescale: bool = False,
        activate_map: bool = False,
    ) -> Tensor:
        threshold = rcnn_test_cfg.mask_thr_binary
        if not _is_served(threshold, bboxes) or not self.takes(_PASTING):
            return super()._predict_by_feat_single(
                mask_preds, bboxes, labels, img_meta, rcnn_test_cfg, rescale, activate_map
            )
        masks = torch.as_tensor(mask_preds, device=bboxes.device).detach()
        rows = torch.arange(len(masks), device=masks.device)
        masks = masks[:, 0] if self.class_agnostic else masks[rows, labels]
        if not activate_map:  # which says that they are probabilities already
            masks = masks.sigmoid()

        size = img_meta["ori_shape"][:2]
        scales = torch.tensor(img_meta["scale_factor"], dtype=bboxes.dtype, device="cpu")
        if rescale:  # in place: this is how the caller's boxes reach the original image's scale
            bboxes /= scales.repeat(2).to(bboxes.device, non_blocking=True)
        else:
            size = [round(side * scale) for side, scale in zip(size, scales.tolist()[::-1])]
        return pasted_at_least(masks, bboxes, size, "mmdetection", threshold)


def _is_served(threshold: float, boxes: Tensor) -> bool:
    """A negative threshold asks for grey levels. On a GPU, one below 0.5 reaches beyond the box."""
    return (boxes.is_cpu and threshold >= 0) or (boxes.is_cuda and threshold >= 0.5)
