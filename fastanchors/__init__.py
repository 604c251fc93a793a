"""From a detector's head outputs to boxes: anchors, decoding, top-k and NMS."""

from . import _autograd, _fakes  # noqa: F401
from .anchors import grid_anchors, ssd_priors, ssd_sizes
from .build import BuildInfo, build_info
from .coder import decode_boxes, decode_points, encode_boxes
from .coding import BoxCoding
from .engine import Detections, ImageDetections, detections, proposals
from .grid import AnchorGrid
from .levels import assign_levels
from .matching import BACKGROUND, IGNORED, match_anchors
from .suppression import batched_nms, nms, nms_padded
from .thresholds import just_above, just_below
from .topk import topk_per_level

__version__ = "0.1.0"

__all__ = [
    "BACKGROUND",
    "IGNORED",
    "AnchorGrid",
    "BoxCoding",
    "BuildInfo",
    "Detections",
    "ImageDetections",
    "assign_levels",
    "batched_nms",
    "build_info",
    "decode_boxes",
    "decode_points",
    "detections",
    "encode_boxes",
    "grid_anchors",
    "just_above",
    "just_below",
    "match_anchors",
    "nms",
    "nms_padded",
    "proposals",
    "ssd_priors",
    "ssd_sizes",
    "topk_per_level",
]
