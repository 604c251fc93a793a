"""Imports mmdetection, with mmcv's own kernels or else a stand-in for those that it needs."""

import importlib
import importlib.machinery
import importlib.util
import sys
import types
from typing import Any
from unittest import mock

import torch
import torchvision
from torch import Tensor


def _nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    grown = boxes + boxes.new_tensor([0, 0, offset, offset])
    return torchvision.ops.nms(grown, scores, iou_threshold)


def _soft_nms(boxes: Tensor, scores: Tensor, dets: Tensor, method: int, **given: Any) -> Tensor:
    grown = boxes + boxes.new_tensor([0, 0, given["offset"], given["offset"]])
    picks: list[int]
    scores, picks = scores.clone(), []
    while len(scores) and (not picks or scores.max() >= given["min_score"]):
        best = int(scores.argmax())
        dets[len(picks), :4], dets[len(picks), 4] = boxes[best], scores[best]
        picks.append(best)
        overlaps = torchvision.ops.box_iou(grown[best, None], grown)[0].nan_to_num()
        if method == 2:
            scores *= (-overlaps * overlaps / given["sigma"]).exp()
        else:
            scores *= (method * (1 - overlaps)).where(overlaps >= given["iou_threshold"], 1)
        scores[picks] = -torch.inf
    return torch.tensor(picks, dtype=torch.int64)


def _roi_align_forward(
    features: Tensor, rois: Tensor, output: Tensor, *_: Any, **given: Any
) -> None:
    output.copy_(torch.ops.torchvision.roi_align(features, rois, *_pooling(**given)))


def _roi_align_backward(
    gradient: Tensor, rois: Tensor, _y: Any, _x: Any, output: Tensor, **given: Any
) -> None:
    scale, height, width, *rest = _pooling(**given)
    backward = torch.ops.torchvision._roi_align_backward
    output.copy_(backward(gradient, rois, scale, height, width, *output.shape, *rest))


def _pooling(pool_mode: int, **given: Any) -> list[Any]:
    if pool_mode != 1:
        raise NotImplementedError("mmcv-lite has no kernel for RoIAlign's maximum")
    names = "spatial_scale", "aligned_height", "aligned_width", "sampling_ratio", "aligned"
    return [given[name] for name in names]


class _StandIn(types.ModuleType):
    nms = staticmethod(_nms)
    softnms = staticmethod(_soft_nms)
    roi_align_forward = staticmethod(_roi_align_forward)
    roi_align_backward = staticmethod(_roi_align_backward)

    def __getattr__(self, name: str) -> Any:
        """mmcv asks for every kernel on import."""
        if name.startswith("__"):
            raise AttributeError(name)
        return mock.Mock(side_effect=NotImplementedError(f"mmcv-lite has no kernel {name}"))


def load() -> bool:
    """Whether the kernels are mmcv's own."""
    import mmcv

    if importlib.util.find_spec("mmcv._ext") is None:
        stand_in = sys.modules["mmcv._ext"] = _StandIn("mmcv._ext")
        stand_in.__spec__ = importlib.machinery.ModuleSpec("mmcv._ext", None)
    # mmdetection 3.3.0 refuses any mmcv that was released after it.
    with mock.patch.object(mmcv, "__version__", "2.1.0"):
        importlib.import_module("mmdet.utils").register_all_modules()
    return not isinstance(importlib.import_module("mmcv._ext"), _StandIn)
