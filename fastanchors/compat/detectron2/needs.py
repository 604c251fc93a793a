"""The stock code that several parts stand in for."""

from types import ModuleType

from detectron2.modeling import anchor_generator
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.structures import boxes
from torchvision.ops import boxes as torchvision_boxes

from fastanchors._takeover import Need, functions, member, setting

# Up to this, a size overflows only from values that results.per_image takes for divergence.
_MAX_SCALE_CLAMP = 20

ANCHOR_GENERATOR = (
    member(
        "anchor_generator", (anchor_generator.DefaultAnchorGenerator,), "forward", "_grid_anchors"
    ),
    functions(anchor_generator, "_create_grid_offsets"),
    setting(
        lambda host: not any([cell.requires_grad for cell in host.anchor_generator.cell_anchors]),
        "anchor_generator has learnt anchors",
    ),
)
BOX_TRANSFORM = (
    member("box2box_transform", (Box2BoxTransform,), "apply_deltas"),
    setting(
        lambda host: host.box2box_transform.scale_clamp <= _MAX_SCALE_CLAMP,
        f"box2box_transform.scale_clamp is above {_MAX_SCALE_CLAMP}",
    ),
)


def matching(caller: ModuleType) -> tuple[Need, ...]:
    """The IoU matrix that ``caller`` makes, and the matcher that reads it."""
    return (
        member("anchor_matcher", (Matcher,), "__call__", "set_low_quality_matches_"),
        functions(caller, "pairwise_iou"),
        functions(boxes, "pairwise_intersection", "Boxes.area"),
    )


def suppression(caller: ModuleType, *more: str) -> tuple[Need, ...]:
    """The NMS that ``caller`` does, and ``more`` functions that it calls."""
    return (
        functions(caller, "batched_nms", *more),
        functions(torchvision_boxes, "batched_nms", "nms"),
    )
