"""mmdetection's ``SingleRoIExtractor``, without its loop over the levels."""

from collections.abc import Sequence

from mmcv.ops import RoIAlign
from mmdet.models.roi_heads.roi_extractors import SingleRoIExtractor
from torch import Tensor

from fastanchors import LevelRule
from fastanchors._takeover import Accelerated, Part, own

from .._pooling import aligning, pool

_POOLING = Part(
    "pooling",
    (
        own(SingleRoIExtractor, "forward", "map_roi_levels"),
        aligning("roi_layers", RoIAlign, pool_mode="avg"),
    ),
)


class AcceleratedRoIExtractor(Accelerated, SingleRoIExtractor):
    stock = SingleRoIExtractor
    parts = (_POOLING,)

    def forward(
        self, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: float | None = None
    ) -> Tensor:
        if not self.takes(_POOLING):
            return super().forward(feats, rois, roi_scale_factor)
        levels: LevelRule | Tensor = LevelRule.mmdetection(self.finest_scale)
        # A box keeps the level of its size before rescaling, and one map is pooled without any.
        if roi_scale_factor is not None and len(feats) > 1:
            levels = self.map_roi_levels(rois, len(feats))
            rois = self.roi_rescale(rois, roi_scale_factor)
        return pool(self.roi_layers, feats, rois[:, 1:], rois[:, 0], levels)
