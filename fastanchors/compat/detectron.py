"""facebookresearch/Detectron's anchors, box utilities and proposal operators.

Each takes tensors or NumPy arrays, and returns the same kind. The originals have no tubes, so
those need ``frames=``.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastanchors import BoxCoding

from . import _detectron
from ._arrays import Array
from ._detectron import (
    UNIT_WEIGHTS,
    box_results_with_nms_and_limit,
    clip_tiled_boxes,
    collect,
    distribute,
    generate_anchors,
    map_rois_to_fpn_levels,
    nms,
)
from ._detectron_merging import box_voting, soft_nms

__all__ = [
    "GenerateProposals",
    "bbox_transform",
    "bbox_transform_inv",
    "box_results_with_nms_and_limit",
    "box_voting",
    "clip_tiled_boxes",
    "collect",
    "distribute",
    "generate_anchors",
    "map_rois_to_fpn_levels",
    "nms",
    "soft_nms",
]


def bbox_transform(
    boxes: Array, deltas: Array, weights: Sequence[float] = UNIT_WEIGHTS, *, frames: int = 1
) -> Array:
    """Decodes ``[n, 4 * C]`` deltas on ``[n, 4]`` boxes."""
    return _detectron.decode(BoxCoding.detectron, boxes, deltas, weights, frames)


def bbox_transform_inv(
    boxes: Array, gt_boxes: Array, weights: Sequence[float] = UNIT_WEIGHTS, *, frames: int = 1
) -> Array:
    """The deltas that lead from ``boxes`` to ``gt_boxes``."""
    return _detectron.encode(boxes, gt_boxes, weights, frames)


class GenerateProposals(_detectron.ProposalLayer):
    """Detectron's ``GenerateProposalsOp``, for cell ``anchors`` at stride ``1 / spatial_scale``.

    A box stays if ``(x2 - x1) / scale + 1 >= max(min_size, 1)``, and the same for y.
    """

    def __init__(
        self,
        anchors: Array,
        spatial_scale: float,
        *,
        pre_nms_top_n: int = 12000,
        post_nms_top_n: int = 2000,
        nms_thresh: float = 0.7,
        min_size: float = 0,
        reg_weights: Sequence[float] = UNIT_WEIGHTS,
    ) -> None:
        coding = BoxCoding.detectron(reg_weights)
        super().__init__(
            anchors, spatial_scale, coding, pre_nms_top_n, post_nms_top_n, nms_thresh, min_size
        )

    def _size_test(self, im_info: Tensor) -> tuple[Tensor, float]:
        if self.min_size <= 1:
            return im_info[:, :2], 1.0
        # Solved for the side, the test is x2 - x1 + 1 >= (min_size - 1) * scale + 1.
        info = im_info.double()
        return torch.cat([info[:, :2], info[:, 2:] * (self.min_size - 1) + 1], 1), 1.0
