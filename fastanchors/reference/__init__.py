"""The public functions again, in plain PyTorch: slow, easy to read, and what tests expect.

Each has the signature and the contract of its namesake. None calls the compiled ops, and none
checks its arguments. The ops also take their higher and forward-mode derivatives from these steps.
"""

from .assign_levels import assign_levels
from .assigners import match_atss, match_fcos, match_simota, match_task_aligned
from .box_iou import box_iou
from .coder import decode_boxes, decode_points, encode_boxes
from .detections import detections, proposals
from .grid_anchors import grid_anchors
from .match_anchors import match_anchors
from .merge_boxes import merge_boxes
from .nms import batched_nms, nms, nms_padded
from .paste_masks import paste_masks
from .prototype_masks import prototype_masks
from .roi_align import roi_align
from .soft_nms import soft_nms, soft_nms_padded
from .ssd_priors import ssd_priors
from .topk_per_level import topk_per_level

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
    "match_atss",
    "match_fcos",
    "match_simota",
    "match_task_aligned",
    "merge_boxes",
    "nms",
    "nms_padded",
    "paste_masks",
    "proposals",
    "prototype_masks",
    "roi_align",
    "soft_nms",
    "soft_nms_padded",
    "ssd_priors",
    "topk_per_level",
]
