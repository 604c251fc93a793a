"""torchvision's detection models. On a CPU they get small images and low caps, to save time."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch import nn
from torchvision.models import detection

from ..agreement import model_rows
from ..case import Settings
from ..models import Family, Workload
from ._stand_ins import images, spread_on_next_call

_SMALL_IMAGE, _IMAGE = (320, 416), (800, 1216)

_OUTPUTS = {
    "rpn.head.cls_logits": (-3.0, 1.5),
    "rpn.head.bbox_pred": (0.0, 0.15),
    "*.cls_score": (0.0, 1.2),
    "*.classification_head.cls_logits": (-5.8, 1.0),
    "*.regression_head.bbox_reg": (0.0, 0.15),
    "*.classification_head.module_list.?": (0.0, 1.0),
    "*.classification_head.module_list.?.1": (0.0, 1.0),
}
_FCOS_OUTPUTS = {"*.regression_head.bbox_reg": (3.0, 0.3), "*.cls_logits": (-5.4, 1.0)}
_SSD_BACKGROUND = 7.0

_LAYERS = (
    "backbone",
    "rpn.head",
    "roi_heads.*_head",
    "roi_heads.*_predictor",
    "head.*_head.module_list",
    "head.*_head.conv",
    "head.*_head.cls_logits",
    "head.*_head.bbox_*",
)


def _family(
    name: str,
    make: Callable[..., nn.Module],
    outputs: Mapping[str, tuple[float, float]] = _OUTPUTS,
    **on_cpu: Any,
) -> Family:
    def build(settings: Settings) -> Workload:
        size, options = (_SMALL_IMAGE, on_cpu) if settings.device == "cpu" else (_IMAGE, {})
        model: Any = make(weights=None, weights_backbone=None, **options)
        model.to(settings.device).eval().requires_grad_(False)
        inputs = [[image] for image in images(settings, size)]
        spread_on_next_call(model, outputs)
        (found,) = model(inputs[0])
        if name.startswith("SSD"):
            for level in model.head.classification_head.module_list:
                last: Any = level[-1] if isinstance(level, nn.Sequential) else level
                last.bias[::91] += _SSD_BACKGROUND
            (found,) = model(inputs[0])
        scene = f"{size[0]}x{size[1]}, {len(found['boxes'])} detections"
        return Workload(model, inputs, _LAYERS, model_rows, scene=scene)

    return Family(name, build)


_unresized = partial(_family, min_size=_SMALL_IMAGE[0])

FAMILIES = (
    _unresized("Faster R-CNN", detection.fasterrcnn_resnet50_fpn),
    _unresized("Mask R-CNN", detection.maskrcnn_resnet50_fpn, box_detections_per_img=20),
    _unresized("Keypoint R-CNN", detection.keypointrcnn_resnet50_fpn, box_detections_per_img=3),
    _unresized("Faster R-CNN, MobileNet", detection.fasterrcnn_mobilenet_v3_large_fpn),
    _family("Faster R-CNN, MobileNet 320", detection.fasterrcnn_mobilenet_v3_large_320_fpn),
    _unresized("RetinaNet", detection.retinanet_resnet50_fpn),
    _unresized("FCOS", detection.fcos_resnet50_fpn, _FCOS_OUTPUTS),
    _family("SSD300", detection.ssd300_vgg16),
    _family("SSDlite", detection.ssdlite320_mobilenet_v3_large),
)
