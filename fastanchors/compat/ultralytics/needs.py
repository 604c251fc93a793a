"""The parts, and what each needs of ultralytics and of the model."""

import functools
from typing import Any

from torch.nn import Identity
from ultralytics.models.yolo.detect import predict, val
from ultralytics.models.yolo.segment import predict as segment
from ultralytics.nn import tasks
from ultralytics.nn.modules import block
from ultralytics.nn.modules import head as heads
from ultralytics.utils import nms, ops

from fastanchors._takeover import Need, Part, functions, member, own, setting

from .head import layout
from .releases import SameSource, known_release, present

# By name, so that this module also loads beside a release that lacks some, and can say so.
_NAMES = ("Detect", "v10Detect", "Segment", "Segment26", "Pose", "Pose26", "OBB", "OBB26")
_HEADS = tuple([getattr(heads, name) for name in present(heads, *_NAMES)])
_METHODS = (
    "forward",
    "forward_head",
    "_cat_levels",
    "_inference",
    "_get_decode_boxes",
    "decode_bboxes",
    "postprocess",
    "get_topk_index",
    "_grouped_topk",
    "_gather",
    "kpts_decode",
)


def _known_head(model: Any) -> str | None:
    return _head_part(len(model.model) - 1, model.model[-1].__class__).obstacle(model)


@functools.cache
def _head_part(index: int, kind: type) -> Part:
    path = f"model.{index}"
    inherited = [
        f"{base.__name__}.{method}"
        for base in kind.__mro__[1:]
        for method in _METHODS
        if method in vars(base) and base in _HEADS
    ]
    needs: list[Need] = [
        member(path, _HEADS, *present(kind, *_METHODS)),
        functions(heads, "make_anchors", "dist2bbox", "dist2rbox", *inherited),
        _known_bins(member(f"{path}.dfl", (block.DFL,), "forward")),
        setting(lambda model: not model.model[-1].xyxy, f"{path}.xyxy is set"),
        setting(lambda model: getattr(model.model[-1], "ne", 1) == 1, f"{path}.ne is not 1"),
        setting(
            lambda model: layout(model.model[-1]),
            f"{path}.dfl has other weights than its bin numbers",
        ),
    ]
    return Part("head", tuple(needs))


def _known_bins(need: Need) -> Need:
    """A head of one bin has an ``Identity`` in that place."""
    return lambda model: None if type(model.model[-1].dfl) is Identity else need(model)


# Of an inner model. All that starts from the maps of its head has these needs.
TOP_K = Part(
    "top-k without NMS",
    (known_release, _known_head, own(tasks.DetectionModel, "forward", "predict", "_predict_once")),
)

# Of whatever object runs it.
SUPPRESSION = Part(
    "filtering and NMS",
    (
        known_release,
        functions(predict, "nms.non_max_suppression", "DetectionPredictor.postprocess"),
        functions(val, "nms.non_max_suppression", "DetectionValidator.postprocess"),
        functions(nms, "TorchNMS.nms", "TorchNMS.fast_nms"),
        functions(nms, *present(nms, "nms_boxes", "batch_probiou")),
    ),
)

# The segmentation predictor's method that calls the functions for masks.
MASK_MAKER = (
    "_build_results"
    if hasattr(segment.SegmentationPredictor, "_build_results")
    else "construct_result"
)
_MASK_FUNCTIONS = present(
    ops,
    *("process_mask", "process_mask_native", "_decode_masks"),
    *("crop_mask", "scale_masks", "letterbox_span"),
)

# Of a predictor or a validator for segmentation.
MASKS = Part(
    "masks",
    (
        known_release,
        SameSource(ops, _MASK_FUNCTIONS, "eadbb19fc1f61304"),
        functions(segment, f"SegmentationPredictor.{MASK_MAKER}"),
        functions(segment, *[f"ops.{name}" for name in _MASK_FUNCTIONS]),
    ),
)
