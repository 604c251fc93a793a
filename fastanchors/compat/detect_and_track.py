"""facebookresearch/DetectAndTrack's anchors, box utilities and proposal operators, for tubes.

A tube is T boxes in one row. Each function takes tensors or NumPy arrays, and returns the same
kind.
"""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from fastanchors import BoxCoding

from . import _detectron
from ._arrays import Array
from ._detectron import (
    clip_tiled_boxes,
    collect,
    generate_anchors,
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
    return _detectron.decode(BoxCoding.detect_and_track, boxes, deltas, weights, _frames(boxes))


def bbox_transform_inv(ex_rois: Array, gt_rois: Array, weights: Sequence[float]) -> Array:
    """The deltas that lead from ``ex_rois`` to ``gt_rois``; float64 for more than one frame."""
    return _detectron.encode(ex_rois, gt_rois, weights, _frames(ex_rois))


def nms(dets: Array, thresh: float, soft_nms: bool = False) -> Array:
    """As :func:`fastanchors.compat.detectron.nms`. The original ignores ``soft_nms`` too."""
    return _detectron.nms(dets, thresh, frames=_frames(dets))


def map_rois_to_fpn_levels(
    rois: Array, k_min: int, k_max: int, canonical_scale: float = 224, canonical_level: int = 4
) -> Array:
    """As :func:`fastanchors.compat.detectron.map_rois_to_fpn_levels`, by a tube's mean area."""
    levels = k_min, k_max, canonical_scale, canonical_level
    return _detectron.map_rois_to_fpn_levels(rois, *levels, frames=_frames(rois))


def distribute(
    rois: Array, k_min: int, k_max: int, canonical_scale: float = 224, canonical_level: int = 4
) -> tuple[list[Array], Array]:
    """As :func:`fastanchors.compat.detectron.distribute`, for ``[R, 1 + 4 * T]`` rows."""
    levels = k_min, k_max, canonical_scale, canonical_level
    return _detectron.distribute(rois, *levels, frames=_frames(rois))


def box_results_with_nms_and_limit(
    scores: Array,
    boxes: Array,
    *,
    score_thresh: float = 0.05,
    nms_thresh: float = 0.3,
    detections_per_im: int = 100,
) -> tuple[Array, Array, list[Array]]:
    """As :func:`fastanchors.compat.detectron.box_results_with_nms_and_limit`, for tubes."""
    return _detectron.box_results_with_nms_and_limit(
        scores,
        boxes,
        score_thresh=score_thresh,
        nms_thresh=nms_thresh,
        detections_per_im=detections_per_im,
        frames=max(_frames(boxes) // _width(scores), 1),
    )


def _width(rows: Array) -> int:
    """At least 1. The function that gets the rows names a wrong shape."""
    shape = rows.shape if hasattr(rows, "shape") else np.shape(rows)
    return max(int(shape[-1]), 1) if len(shape) else 1


def _frames(rows: Array) -> int:
    return max(_width(rows) // 4, 1)


class GenerateProposals(_detectron.ProposalLayer):
    """The original's ``GenerateProposalsOp``, for cell ``anchors`` at stride ``1 / spatial_scale``.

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

    def _size_test(self, im_info: Tensor) -> tuple[Tensor, float]:
        return im_info, self.min_size
