"""detectron2's models in their ResNet-50 configurations, on 320x416 images."""

import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from ..agreement import rows, same_values
from ..case import Settings, Unavailable
from ..models import Family, Workload
from ._stand_ins import images, spread_on_next_call

_IMAGE = (320, 416)
_SIZE = "{}x{}".format(*_IMAGE)
_OBJECTS = 12
_CONDA = Path(__file__).resolve().parents[2] / "build" / "detectron2"

_OUTPUTS = {
    "*.objectness_logits": (-3.0, 1.5),
    "*.anchor_deltas": (0.0, 0.15),
    "roi_heads.*.cls_score": (0.0, 1.2),
    "head.cls_score": (-5.8, 1.0),
    "head.bbox_pred": (0.0, 0.15),
}
_LAYERS = (
    "backbone",
    "head",
    "*.rpn_head",
    "roi_heads.res5",
    "roi_heads.box_predictor*",
    "roi_heads.*_head.*",
)


def _package() -> Any:
    """An installed detectron2, or else the copy that scripts/test-detectron2 has fetched.

    That copy's kernels are for another Python. These models use none of them.
    """
    if "detectron2" in sys.modules or importlib.util.find_spec("detectron2"):
        return importlib.import_module("detectron2")
    source = next(_CONDA.glob("lib/python*/site-packages/detectron2/__init__.py"), None)
    if source is None:
        raise Unavailable("install detectron2, or run scripts/test-detectron2 once")
    spec: Any = importlib.util.spec_from_file_location("detectron2", source)
    package = sys.modules["detectron2"] = importlib.util.module_from_spec(spec)
    sys.modules["detectron2._C"] = ModuleType("detectron2._C")
    spec.loader.exec_module(package)
    # It scripts a few small functions on import, and torch 2.16 has no TorchScript.
    with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
        importlib.import_module("detectron2.modeling")
    return package


def _model(settings: Settings, file: str, changes: Sequence[Any]) -> tuple[Any, list[Any], int]:
    """The model in eval mode, its inputs, and how many detections the first has."""
    configs = Path(_package().__file__).with_name("model_zoo") / "configs"
    from detectron2.config import get_cfg
    from detectron2.modeling import build_model

    cfg = get_cfg()
    cfg.merge_from_file(str(configs / file))
    cfg.merge_from_list(["MODEL.DEVICE", settings.device, "MODEL.WEIGHTS", "", *changes])
    model = build_model(cfg).eval().requires_grad_(False)
    inputs = [[{"image": 255 * image}] for image in images(settings, _IMAGE)]
    spread_on_next_call(model, _OUTPUTS)
    return model, inputs, len(model(inputs[0])[0]["instances"])


def _rows(results: Sequence[dict[str, Any]]) -> list[Tensor]:
    found = [result["instances"] for result in results]
    return [rows(image.pred_boxes.tensor, image.scores, image.pred_classes) for image in found]


def _inference(name: str, file: str, *changes: Any) -> Family:
    def build(settings: Settings) -> Workload:
        model, inputs, count = _model(settings, file, changes)
        return Workload(model, inputs, _LAYERS, _rows, scene=f"{_SIZE}, {count} detections")

    return Family(name, build)


def _losses(model: nn.Module, batch: Any) -> list[Tensor]:
    from detectron2.utils.events import EventStorage

    with EventStorage():
        return list(model(batch).values())


def _training(name: str, file: str) -> Family:
    def build(settings: Settings) -> Workload:
        model, inputs, _ = _model(settings, file, ())
        from detectron2.structures import Boxes, Instances

        generator = settings.generator()
        for (image,) in inputs:
            halves = (
                torch.rand(2, _OBJECTS, 2, generator=generator) * torch.tensor(_IMAGE[::-1]) / 2
            )
            boxes = Boxes(torch.cat([halves[0], halves[0] + halves[1].clamp(min=8)], 1))
            truth = Instances(_IMAGE, gt_boxes=boxes, gt_classes=torch.arange(_OBJECTS))
            image["instances"] = truth.to(settings.device)
            image["boxes"] = image["instances"].gt_boxes.tensor  # where count_waits can see them
        scene = f"{_SIZE}, {_OBJECTS} objects"
        return Workload(model.train(), inputs, _LAYERS, list, _losses, same_values, scene)

    return Family(f"{name}, losses", build)


_FASTER = "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml"
_RETINANET = "COCO-Detection/retinanet_R_50_FPN_1x.yaml"
_CAP = "TEST.DETECTIONS_PER_IMAGE"

# Where layers run on each region, lower caps keep the case quick.
FAMILIES = (
    _inference("Faster R-CNN", _FASTER),
    _inference(
        "Faster R-CNN C4",
        "COCO-Detection/faster_rcnn_R_50_C4_1x.yaml",
        *("MODEL.RPN.POST_NMS_TOPK_TEST", 30),
    ),
    _inference("Mask R-CNN", "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml", _CAP, 20),
    _inference("Keypoint R-CNN", "COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x.yaml", _CAP, 3),
    _inference(
        "Cascade R-CNN",
        "Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml",
        *("MODEL.MASK_ON", False, "MODEL.RPN.POST_NMS_TOPK_TEST", 300),
    ),
    _inference("RetinaNet", _RETINANET),
    _training("Faster R-CNN", _FASTER),
    _training("RetinaNet", _RETINANET),
)
