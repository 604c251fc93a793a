"""The stock code that several parts stand in for."""

import sys
from types import ModuleType

from detectron2.layers import nms_rotated
from detectron2.modeling import anchor_generator
from detectron2.modeling.box_regression import Box2BoxTransform, Box2BoxTransformRotated
from detectron2.modeling.matcher import Matcher
from detectron2.structures import boxes
from torchvision.ops import boxes as torchvision_boxes

from fastanchors._takeover import Need, functions, member, setting

# Up to this, a size overflows only from values that results.per_image takes for divergence.
_MAX_SCALE_CLAMP = 20
_NMS = sys.modules[nms_rotated.__module__]  # in its package, a function has taken its name


def _generator(kind: type) -> tuple[Need, ...]:
    return (
        member("anchor_generator", (kind,), "forward", "_grid_anchors"),
        functions(anchor_generator, "_create_grid_offsets"),
        setting(
            lambda host: (
                not any([cell.requires_grad for cell in host.anchor_generator.cell_anchors])
            ),
            "anchor_generator has learnt anchors",
        ),
    )


def _transform(kind: type) -> tuple[Need, ...]:
    return (
        member("box2box_transform", (kind,), "apply_deltas"),
        setting(
            lambda host: host.box2box_transform.scale_clamp <= _MAX_SCALE_CLAMP,
            f"box2box_transform.scale_clamp is above {_MAX_SCALE_CLAMP}",
        ),
    )


ANCHOR_GENERATOR = _generator(anchor_generator.DefaultAnchorGenerator)
ROTATED_ANCHOR_GENERATOR = _generator(anchor_generator.RotatedAnchorGenerator)
BOX_TRANSFORM = _transform(Box2BoxTransform)
ROTATED_BOX_TRANSFORM = _transform(Box2BoxTransformRotated)
MATCHER = member("anchor_matcher", (Matcher,), "__call__", "set_low_quality_matches_")


def matching(caller: ModuleType) -> tuple[Need, ...]:
    """The IoU matrix that ``caller`` makes, and the matcher that reads it."""
    return (
        MATCHER,
        functions(caller, "pairwise_iou"),
        functions(boxes, "pairwise_intersection", "Boxes.area"),
    )


def suppression(caller: ModuleType, *more: str) -> tuple[Need, ...]:
    """The NMS that ``caller`` does, and ``more`` functions that it calls."""
    return (
        functions(caller, "batched_nms", *more),
        functions(torchvision_boxes, "batched_nms", "nms"),
    )


def rotated_suppression(caller: ModuleType, *more: str) -> tuple[Need, ...]:
    """The same for rotated boxes, which are clipped first."""
    clipping = "RotatedBoxes.clip", "RotatedBoxes.normalize_angles"
    return (
        functions(caller, "batched_nms_rotated", *clipping, *more),
        functions(_NMS, "nms_rotated"),
    )
