"""facebookresearch/DetectAndTrack's anchors, box utilities and proposal operators, for tubes.

A tube is T boxes in one row. Each function takes tensors or NumPy arrays, and returns the same
kind.
"""

from collections.abc import Sequence

from torch import Tensor

from fastanchors import BoxCoding

from . import _detectron
from ._arrays import Array
from ._detectron import (
    box_results_with_nms_and_limit,
    clip_tiled_boxes,
    collect,
    distribute,
    generate_anchors,
    map_rois_to_fpn_levels,
)

__all__ = [
    "GenerateProposals",
    "bbox_transform",
    "bbox_transform_inv",
    "box_results_with_nms_and_limit",
    "clip_tiled_boxes",
    "collect",
    "distribute",
    "generate_anchors",
    "map_rois_to_fpn_levels",
    "nms",
]


def bbox_transform(boxes: Array, deltas: Array, weights: Sequence[float]) -> Array:
    """Decodes ``[n, C * T * 4]`` deltas on ``[n, T * 4]`` tubes. x2 and y2 keep the +1."""
    return _detectron.decode(BoxCoding.detect_and_track, boxes, deltas, weights)


def bbox_transform_inv(ex_rois: Array, gt_rois: Array, weights: Sequence[float]) -> Array:
    """The deltas that lead from ``ex_rois`` to ``gt_rois``; float64 for more than one frame."""
    return _detectron.encode(ex_rois, gt_rois, weights)


def nms(dets: Array, thresh: float, soft_nms: bool = False) -> Array:
    """As :func:`fastanchors.compat.detectron.nms`. The original ignores ``soft_nms`` too."""
    return _detectron.nms(dets, thresh)


class GenerateProposals(_detectron.ProposalLayer):
    """The fork's ``GenerateProposalsOp``, for cell ``anchors`` at stride ``1 / spatial_scale``.

    A tube stays if ``x2 - x1 + 1 >= min_size * scale`` in every frame, and the same for y.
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
    ) -> None:
        coding = BoxCoding.detect_and_track()
        super().__init__(
            anchors, spatial_scale, coding, pre_nms_top_n, post_nms_top_n, nms_thresh, min_size
        )

    def size_test(self, im_info: Tensor) -> tuple[Tensor, float]:
        return im_info, self.min_size
