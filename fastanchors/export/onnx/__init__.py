"""Gives ``torch.onnx.export`` standard operators for the ops.

While the exporter simplifies a program, each op is replaced by its *form*: a function in plain
torch and ONNX operators. So programs that were recorded earlier are served too.

A form takes the op's arguments by name, as :func:`_calls.for_form` gives them. An op without a form
is refused. So is an argument that its form does not name, unless it has the schema's default.
"""

from typing import Any

import torch

from ... import reference
from ..._ops.ssd_priors import on_the_grid_op
from ..._registration import Function
from . import _calls
from ._comparisons import OnlyLess
from .box_iou import box_iou
from .detections import detections
from .masks import prototype_masks
from .match_anchors import match_anchors
from .merge_boxes import merge_boxes
from .nms import nms, nms_padded
from .roi_align import roi_align
from .soft_nms import soft_nms, soft_nms_padded
from .topk_per_level import topk_per_level

FORMS: dict[str, Function] = {
    "assign_levels": reference.assign_levels,
    "batched_nms": nms,
    "box_iou": box_iou,
    "decode_boxes": reference.decode_boxes,
    "decode_points": reference.decode_points,
    "decode_rotated_boxes": reference.decode_boxes,
    "detections": detections,
    "encode_boxes": reference.encode_boxes,
    "encode_rotated_boxes": reference.encode_boxes,
    "grid_anchors": reference.grid_anchors,
    "match_anchors": match_anchors,
    "merge_boxes": merge_boxes,
    "nms": nms,
    "nms_padded": nms_padded,
    "paste_masks": reference.paste_masks,
    "prototype_masks": prototype_masks,
    "roi_align": roi_align,
    "soft_nms": soft_nms,
    "soft_nms_padded": soft_nms_padded,
    "ssd_priors": on_the_grid_op,
    "ssd_priors.pairs": on_the_grid_op,
    "topk_per_level": topk_per_level,
}


def is_recording() -> bool:
    """A dry run that records nothing comes first, and a form would only slow it down."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode  # it takes a while to import

    return torch.onnx.is_in_onnx_export() and get_proxy_mode() is not None


def form_of(op: Any, given: dict[str, Any]) -> Function:
    """The op's form, bound to a call's arguments."""
    name = op.name().partition("::")[2]
    if name not in FORMS:
        _calls.refuse(name, "no translation of it has been written")
    _calls.check(op, given)

    def form() -> Any:
        with OnlyLess():
            return FORMS[name](**_calls.for_form(op, FORMS[name], given))

    return form
