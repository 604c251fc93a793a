"""The public functions again, in plain PyTorch: slow, obvious, and the oracle of the tests.

Each has the signature and the contract of its namesake. None calls the compiled ops, and none
checks its arguments.
"""

from .anchors import grid_anchors, ssd_priors
from .coder import decode_boxes, decode_points, encode_boxes
from .engine import detections, proposals
from .iou import box_iou
from .levels import assign_levels
from .matching import match_anchors
from .suppression import batched_nms, nms, nms_padded
from .topk import topk_per_level

__all__ = [
    "assign_levels",
    "batched_nms",
    "box_iou",
    "decode_boxes",
    "decode_points",
    "detections",
    "encode_boxes",
    "grid_anchors",
    "match_anchors",
    "nms",
    "nms_padded",
    "proposals",
    "ssd_priors",
    "topk_per_level",
]
