"""Prediction in the second stage of the R-CNNs."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.layers import bbox_nms
from mmdet.models.roi_heads.bbox_heads import bbox_head
from mmdet.models.roi_heads.bbox_heads.bbox_head import BBoxHead
from mmengine.structures import InstanceData
from torch import Tensor

from fastanchors import Detections, detections
from fastanchors._takeover import Accelerated, Part, functions, own, setting

from . import geometry, suppression
from .suppression import Metas, Settings

_roi_heads: "weakref.WeakKeyDictionary[Any, weakref.ref[Any]]" = weakref.WeakKeyDictionary()


def note_settings(roi_head: Any) -> None:
    """A box head gets its settings with each call, but a report must know them before that."""
    for module in roi_head.modules():
        if isinstance(module, BBoxHead):
            _roi_heads[module] = weakref.ref(roi_head)


def _test_cfg(head: Any) -> str | None:
    settings = getattr(_roi_heads[head](), "test_cfg", None) if head in _roi_heads else None
    return suppression.reason(head, suppression.obstacle(settings)) if settings else None


_PREDICTION = Part(
    "prediction",
    (
        own(BBoxHead, "predict_by_feat", "_predict_by_feat_single"),
        setting(lambda head: head.with_cls and head.with_reg, "with_cls or with_reg is off"),
        setting(lambda head: not head.custom_cls_channels, "loss_cls has custom_cls_channels"),
        *geometry.DELTAS,
        functions(bbox_head, "multiclass_nms", "scale_boxes"),
        *suppression.needs(bbox_nms),
        _test_cfg,
    ),
)


class AcceleratedBBoxHead(Accelerated, BBoxHead):
    """Images have different numbers of regions, so each takes a call. They share one wait."""

    stock = BBoxHead
    parts = (_PREDICTION,)

    def predict_by_feat(
        self,
        rois: Sequence[Tensor],
        cls_scores: Sequence[Tensor],
        bbox_preds: Sequence[Tensor],
        batch_img_metas: Metas,
        rcnn_test_cfg: Settings | None = None,
        rescale: bool = False,
    ) -> list[InstanceData]:
        settings = rcnn_test_cfg or {}
        if not self.takes(_PREDICTION) or suppression.declined(
            self, suppression.obstacle(settings)
        ):
            return super().predict_by_feat(
                rois, cls_scores, bbox_preds, batch_img_metas, rcnn_test_cfg, rescale
            )
        images = zip(rois, cls_scores, bbox_preds, suppression.image_sizes(batch_img_metas))
        found = [self._detections(*image, settings) for image in images]
        if rescale:
            found = [suppression.rescaled(x, [meta]) for x, meta in zip(found, batch_img_metas)]
        counts = torch.cat([image.counts for image in found]).tolist()
        return [
            suppression.instances(*[field[0, :count] for field in image[:4]])
            for image, count in zip(found, counts)
        ]

    def _detections(
        self, rois: Tensor, scores: Tensor, deltas: Tensor, size: Any, settings: Settings
    ) -> Detections:
        cap = settings["max_per_img"]
        return detections(
            scores.unsqueeze(0),
            deltas.unsqueeze(0),
            rois[:, 1:],
            geometry.delta_coding(self.bbox_coder),
            size,
            activation="softmax",
            background=-1,
            score_threshold=suppression.threshold(settings, settings["score_thr"]),
            clip=self.bbox_coder.clip_border,
            **suppression.arguments(settings, cap if cap > 0 else None),
        )
