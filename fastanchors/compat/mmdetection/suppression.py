"""A config's ``nms`` as arguments of ``detections``, and its results as mmdetection has them."""

import importlib
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, TypeAlias

from mmengine.structures import InstanceData
from torch import Tensor

from fastanchors import Detections, LateFactors, SoftNMS, just_below
from fastanchors._takeover import Need, functions, original_class, warn_once

Settings: TypeAlias = Mapping[str, Any]
Metas: TypeAlias = Sequence[Mapping[str, Any]]

# split_thr changes only how the work is divided.
_SHARED_KEYS = {"type", "iou_threshold", "class_agnostic", "offset", "split_thr"}
_SOFT_DEFAULTS = {"iou_threshold": 0.3, "sigma": 0.5, "min_score": 1e-3, "method": "linear"}
_KEYS = {
    "nms": {*_SHARED_KEYS, "score_threshold", "max_num"},
    "soft_nms": {*_SHARED_KEYS, *_SOFT_DEFAULTS},
}
_MMCV_NMS = importlib.import_module("mmcv.ops.nms")  # a function of the same name hides it


def needs(caller: ModuleType, *more: str) -> tuple[Need, ...]:
    """The NMS that ``caller`` does, and ``more`` functions that it calls."""
    return functions(caller, "batched_nms", *more), functions(_MMCV_NMS, "nms", "soft_nms")


def obstacle(settings: Settings) -> str | None:
    """What ``settings`` have that the engine does not reproduce."""
    if settings.get("nms") is None:
        return "no nms"
    nms = _with_defaults(settings)
    if nms["type"] not in _KEYS:
        return f"nms of type {nms['type']!r}"
    if unknown := sorted(set(nms) - _KEYS[nms["type"]]):
        return f"{unknown[0]} in nms"
    if not 0 <= nms.get("iou_threshold", -1) <= 1:
        return "no iou_threshold from 0 to 1"
    if nms.get("offset"):
        return "an offset in nms"
    if nms["type"] == "nms":
        return None
    if nms["method"] not in ("linear", "gaussian", "naive") or not nms["sigma"] > 0:
        return "an unknown method or no positive sigma in nms"
    if nms["method"] == "naive" and not min(nms["iou_threshold"], nms["min_score"]) > 0:
        return "naive soft_nms with a threshold of 0"
    return None


def _with_defaults(settings: Settings) -> dict[str, Any]:
    nms = {"type": "nms", **settings["nms"]}
    return _SOFT_DEFAULTS | nms if nms["type"] == "soft_nms" else nms


def declined(host: Any, obstacle: str | None) -> bool:
    """Whether there is an obstacle in the settings or arguments of a call. It is named once."""
    if named := reason(host, obstacle):
        warn_once(host, named)
    return bool(named)


def reason(host: Any, obstacle: str | None) -> str | None:
    return obstacle and f"{original_class(host).__name__} is given {obstacle}"


def arguments(
    settings: Settings, cap: int | None, per: str = "class", *, late_factors: bool = False
) -> dict[str, Any]:
    nms = _with_defaults(settings)
    if (most := nms.get("max_num", -1)) > 0:
        cap = most if cap is None else min(cap, most)
    overlap, soft = nms["iou_threshold"], None
    if nms["type"] == "soft_nms":  # its thresholds are inclusive
        overlap = just_below(overlap) if overlap > 0 else 0
        if nms["method"] != "naive":
            soft = SoftNMS(nms["method"], nms["sigma"], threshold(settings))
    return {
        "iou_threshold": overlap,
        "nms_per": "image" if nms.get("class_agnostic") else per,
        "max_output": cap,
        "ending": LateFactors(threshold(settings), soft) if late_factors else soft,
    }


def threshold(settings: Settings, earlier: float | None = None) -> float | None:
    """The higher of the score threshold of NMS itself and an ``earlier`` one."""
    nms = _with_defaults(settings)
    own = just_below(nms["min_score"]) if "min_score" in nms else nms.get("score_threshold", 0)
    return own if own > 0 and (earlier is None or own > earlier) else earlier


def image_sizes(metas: Metas) -> list[Any]:
    return [meta["img_shape"][:2] for meta in metas]


def rescaled(found: Detections, metas: Metas) -> Detections:
    """With boxes in the original images' pixels. Doing this after NMS changes no IoU."""
    factors = [[1 / scale for scale in meta["scale_factor"]] * 2 for meta in metas]
    return found._replace(boxes=found.boxes * found.boxes.new_tensor(factors).unsqueeze(1))


def instances(boxes: Tensor, scores: Tensor, labels: Tensor, _indices: Tensor) -> InstanceData:
    return InstanceData(bboxes=boxes, scores=scores, labels=labels)
