"""Anchors, box decoding, NMS, RoIAlign, masks and training targets for PyTorch object detectors."""

from ._marks import BACKGROUND, IGNORED
from ._ops.assign_levels import assign_levels
from ._ops.assigners import match_atss, match_fcos, match_simota, match_task_aligned
from ._ops.box_iou import box_iou
from ._ops.coder import decode_boxes, decode_points, encode_boxes
from ._ops.detections import detections, proposals
from ._ops.grid_anchors import grid_anchors
from ._ops.match_anchors import match_anchors
from ._ops.merge_boxes import merge_boxes
from ._ops.nms import batched_nms, nms, nms_padded
from ._ops.paste_masks import paste_masks
from ._ops.prototype_masks import prototype_masks
from ._ops.roi_align import roi_align
from ._ops.soft_nms import soft_nms, soft_nms_padded
from ._ops.ssd_priors import ssd_priors, ssd_sizes
from ._ops.topk_per_level import topk_per_level
from ._takeover import AccelerationWarning
from .acceleration import PartStatus, accelerate, acceleration_report, restore
from .angles import AngleCoding
from .build import BuildInfo, build_info, cmake_prefix_path
from .coding import BoxCoding
from .endings import NMS, LateFactors, SoftNMS
from .engine import Detections, ImageDetections
from .export import register_rules as _register_export_rules
from .grid import AnchorGrid
from .levels import LevelRule
from .merging import MergedBoxes
from .thresholds import just_above, just_below

_register_export_rules()

__version__ = "0.2.0"

__all__ = [
    "BACKGROUND",
    "IGNORED",
    "NMS",
    "AccelerationWarning",
    "AnchorGrid",
    "AngleCoding",
    "BoxCoding",
    "BuildInfo",
    "Detections",
    "ImageDetections",
    "LateFactors",
    "LevelRule",
    "MergedBoxes",
    "PartStatus",
    "SoftNMS",
    "accelerate",
    "acceleration_report",
    "assign_levels",
    "batched_nms",
    "box_iou",
    "build_info",
    "cmake_prefix_path",
    "decode_boxes",
    "decode_points",
    "detections",
    "encode_boxes",
    "grid_anchors",
    "just_above",
    "just_below",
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
    "restore",
    "roi_align",
    "soft_nms",
    "soft_nms_padded",
    "ssd_priors",
    "ssd_sizes",
    "topk_per_level",
]
