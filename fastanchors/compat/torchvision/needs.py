"""The stock code that several parts stand in for."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from torchvision.models.detection import _utils, anchor_utils
from torchvision.ops import boxes

from fastanchors._takeover import Need, functions, member, setting

from .anchors import AnchorGenerator, DefaultBoxGenerator, is_learnt
from .coder import BoxCoder

ANCHOR_GENERATOR = (
    member(
        "anchor_generator",
        (anchor_utils.AnchorGenerator, AnchorGenerator),
        *("forward", "grid_anchors", "set_cell_anchors"),
    ),
    setting(
        lambda host: not is_learnt(host.anchor_generator.cell_anchors),
        "anchor_generator has learnt anchors",
    ),
)
DEFAULT_BOX_GENERATOR = (
    member(
        "anchor_generator",
        (anchor_utils.DefaultBoxGenerator, DefaultBoxGenerator),
        *("forward", "_grid_default_boxes"),
    ),
    setting(
        lambda host: not is_learnt(host.anchor_generator._wh_pairs),
        "anchor_generator has learnt anchors",
    ),
)
BOX_CODER = member("box_coder", (_utils.BoxCoder, BoxCoder), "decode", "decode_single")
BOX_ENCODER = (
    member("box_coder", (_utils.BoxCoder, BoxCoder), "encode", "encode_single"),
    functions(_utils, "encode_boxes"),
)
MATCHER = (
    member(
        "proposal_matcher",
        (_utils.Matcher, _utils.SSDMatcher),
        "__call__",
        "set_low_quality_matches_",
    ),
    setting(
        lambda host: (
            type(host.proposal_matcher) is _utils.Matcher
            or not host.proposal_matcher.allow_low_quality_matches
        ),
        "proposal_matcher is an SSDMatcher with allow_low_quality_matches",
    ),
    functions(boxes, "_box_inter_union", "box_area"),
)


def suppression(
    caller: ModuleType,
    *more: str,
    cap: Callable[[Any], int | None] = lambda host: host.detections_per_img,
) -> tuple[Need, ...]:
    """The clipping and NMS that ``caller`` does, and ``more`` functions that it calls.

    torchvision accepts any threshold, and slices by a negative ``cap``. The engine refuses both.
    """
    return (
        setting(
            lambda host: 0 <= host.nms_thresh <= 1 and (cap(host) or 0) >= 0,
            "nms_thresh is outside [0, 1], or its cap on the results is negative",
        ),
        functions(caller, "box_ops.clip_boxes_to_image", "box_ops.batched_nms", *more),
        functions(boxes, "nms", "_batched_nms_coordinate_trick", "_batched_nms_vanilla"),
    )
