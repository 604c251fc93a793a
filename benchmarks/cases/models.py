"""torchvision's detection models, stock beside accelerated, on one 480x640 image."""

import copy
import itertools
from collections.abc import Callable
from fnmatch import fnmatch
from functools import lru_cache, partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torchvision.models import detection
from torchvision.ops import boxes as box_ops

from fastanchors.compat.torchvision import accelerate

from ..agreement import model_rows, same_rows
from ..case import NOT_SLOWER, TORCHVISION, Contender, Settings, Target, Work

FAMILIES: dict[str, Callable[..., nn.Module]] = {
    "Faster R-CNN": detection.fasterrcnn_resnet50_fpn,
    "Mask R-CNN": detection.maskrcnn_resnet50_fpn,
    "Keypoint R-CNN": partial(detection.keypointrcnn_resnet50_fpn, box_detections_per_img=20),
    "RetinaNet": detection.retinanet_resnet50_fpn,
    "FCOS": detection.fcos_resnet50_fpn,
    "SSD300": detection.ssd300_vgg16,
    "SSDlite": detection.ssdlite320_mobilenet_v3_large,
}

# The mean and spread of each last layer's outputs, by the layer's name. All others get 0 and 1.
_OUTPUTS = {
    "rpn.head.cls_logits": (-3.0, 1.5),
    "rpn.head.bbox_pred": (0.0, 0.15),
    "*.cls_score": (0.0, 1.2),
    "*.classification_head.cls_logits": (-6.2, 1.0),
    "*.regression_head.bbox_reg": (0.0, 0.15),
    "*.classification_head.module_list.?": (0.0, 1.0),
    "*.classification_head.module_list.?.1": (0.0, 1.0),
}
_FCOS_OUTPUTS = {"*.regression_head.bbox_reg": (3.0, 0.3), "*.cls_logits": (-5.8, 1.0)}
_SSD_BACKGROUND = 7.0

_NETWORK = (
    "backbone",
    "rpn.head",
    "roi_heads.*",
    "head.*_head.module_list.*",
    "head.*_head.conv",
    "head.*_head.cls_logits",
    "head.*_head.bbox_*",
)


def whole_model(settings: Settings, family: str) -> Work:
    return _work(settings, family, lambda model, image: model, Target(NOT_SLOWER, TORCHVISION))


def outside_network(settings: Settings, family: str) -> Work:
    """Everything but the layers and RoI pooling, which return what they gave in an earlier pass.

    That leaves resizing the image, anchors, post-processing, and pasting masks or keypoints.
    """
    return _work(settings, family, _replaying, Target(1, TORCHVISION))


def _work(
    settings: Settings,
    family: str,
    prepare: Callable[[nn.Module, Tensor], nn.Module],
    target: Target,
) -> Work:
    model, image, scene = _calibrated(family, settings.seed, settings.device)

    def contender(change: Callable[[nn.Module], nn.Module]) -> Contender:
        prepared = prepare(change(copy.deepcopy(model)), image)
        return Contender(lambda: prepared([image]), model_rows)

    peers = {TORCHVISION: lambda: contender(lambda stock: stock)}
    return Work(contender(accelerate), scene, same_rows, peers=peers, targets=[target])


@lru_cache(maxsize=1)
def _calibrated(family: str, seed: int, device: str) -> tuple[nn.Module, Tensor, str]:
    """A model with random weights, scaled layer by layer so that scores spread and boxes overlap.

    Also returns the image, and how many boxes enter and leave each NMS.
    """
    torch.manual_seed(seed)
    model = FAMILIES[family](weights=None, weights_backbone=None).eval().requires_grad_(False)
    image = nn.functional.interpolate(torch.rand(1, 3, 30, 40), (480, 640), mode="bilinear")[0]
    image = (0.8 * image + 0.2 * torch.rand(image.shape)).to(device)
    outputs = _FCOS_OUTPUTS if family == "FCOS" else _OUTPUTS
    for name, layer in model.to(device).named_modules():
        if isinstance(layer, (nn.Conv2d, nn.Linear)):
            wanted = next((v for key, v in outputs.items() if fnmatch(name, key)), None)
            is_ssd_classifier = wanted is not None and "module_list" in name
            _scale_on_first_call(layer, wanted, 91 if is_ssd_classifier else None)
    stages = []

    def counting(boxes: Tensor, *arguments: Any, nms: Any = box_ops.batched_nms) -> Tensor:
        kept = nms(boxes, *arguments)
        stages.append(f"{len(boxes):,} -> {len(kept):,}")
        return kept

    with mock.patch.object(box_ops, "batched_nms", counting):
        (found,) = model([image])
    return model, image, f"{'; '.join(stages)} -> {len(found['boxes'])}"


def _scale_on_first_call(
    layer: Any, wanted: tuple[float, float] | None, classes: int | None
) -> None:
    """With ``classes``, every first channel of so many is a background, and is raised."""

    def scale(_: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        handle.remove()
        channels = output.transpose(0, 1).flatten(1)
        mean, spread = wanted or (0.0, 1.0)
        centred = wanted is not None and channels.shape[1] > 1
        offsets = channels.mean(1) if centred else torch.zeros_like(channels[:, 0])
        factor = spread / (channels - offsets[:, None]).std()
        layer.weight *= factor
        if layer.bias is not None:
            layer.bias.sub_(offsets).mul_(factor).add_(mean)
        if classes is not None:
            layer.bias[::classes] += _SSD_BACKGROUND
        return layer(*inputs)

    handle = layer.register_forward_hook(scale)


def _replaying(model: nn.Module, image: Tensor) -> nn.Module:
    names: list[str] = []
    for name, _ in model.named_modules():
        inner = any(name.startswith(f"{outer}.") for outer in names)
        if not inner and any(fnmatch(name, pattern) for pattern in _NETWORK):
            names.append(name)
    recorded: dict[nn.Module, list[Any]] = {model.get_submodule(name): [] for name in names}
    hooks = [
        part.register_forward_hook(lambda part, _, output: recorded[part].append(output))
        for part in recorded
    ]
    model([image])
    for hook, (part, outputs) in zip(hooks, recorded.items()):
        hook.remove()
        part.forward = partial(lambda cycle, *_: next(cycle), itertools.cycle(outputs))
    return model
