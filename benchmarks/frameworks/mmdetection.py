"""mmdetection's models in its own configurations, but on a CPU with small images and low caps.

Under mmcv-lite, the stock models' NMS and RoIAlign are torchvision's kernels.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mmcv.cnn
import torch
from torch import Tensor, nn

from ..agreement import rows, same_values
from ..case import Settings
from ..models import Family, Workload
from . import _mmcv
from ._stand_ins import images, spread_on_next_call

_OBJECTS = 12
_OUTPUTS = {
    "*.rpn_cls": (-12.0, 1.0),  # scores near 1 would tie, and their order moves the sampler
    "*.rpn_reg": (0.0, 0.15),
    "*.fc_cls": (0.0, 1.2),
    "*.retina_reg": (0.0, 0.15),
    "*.multi_level_conv_cls.?": (-2.0, 1.0),
    "*.multi_level_conv_obj.?": (-5.0, 2.0),
    "*.multi_level_conv_reg.?": (1.5, 0.3),
    "*.rtm_cls.?": (-8.0, 1.0),
    "*.rtm_reg.?": (3.0, 0.3),
    "*.conv_reg": (30.0, 5.0),
    "*.cls_convs.?.0": (0.0, 1.0),
    "bbox_head.*_cls": (-5.4, 1.0),
}
_SSD_BACKGROUND = 7.0


def _model(settings: Settings, file: str, changes: Mapping[str, Any]) -> tuple[Any, list[Any]]:
    """The model in eval mode, and its inputs."""
    _mmcv.load()
    import mmdet
    from mmdet.registry import MODELS
    from mmengine import Config

    config = Config.fromfile(Path(mmdet.__file__).parent / ".mim" / "configs" / f"{file}_coco.py")
    config.merge_from_dict({f"model.{key}": value for key, value in changes.items()})
    model = MODELS.build(config.model).to(settings.device).eval().requires_grad_(False)
    is_ssd = file.startswith("ssd")
    if is_ssd:  # mmdetection 3.3.0 reads this in prediction, but forgets to set it
        model.bbox_head.loss_cls = None
    for layer in model.modules():
        if isinstance(
            layer, nn.SyncBatchNorm
        ):  # else RTMDet's scores all round to 1 on some images
            layer.running_mean = layer.running_var = None
    generator = settings.generator()
    size = (320, 416) if settings.device == "cpu" else (800, 1216)
    if is_ssd or (settings.device != "cpu" and file.startswith(("yolox", "rtmdet"))):
        size = (300, 300) if is_ssd else (640, 640)
    inputs = [(image[None], _sample(image, generator)) for image in images(settings, size)]
    spread_on_next_call(model, _OUTPUTS)
    _predict(model, inputs[0])
    for level in model.bbox_head.cls_convs if is_ssd else ():
        level[-1].bias[80::81] += _SSD_BACKGROUND
    return model, inputs


def _sample(image: Tensor, generator: torch.Generator) -> dict[str, Any]:
    size = height, width = tuple(image.shape[1:])
    spots = torch.rand(_OBJECTS, 4, generator=generator) * torch.tensor([width, height] * 2) / 2
    return {
        "metainfo": dict.fromkeys(("img_shape", "pad_shape", "batch_input_shape"), size)
        | {"ori_shape": (height // 2, width // 2), "scale_factor": (2.0, 2.0)},
        "bboxes": torch.cat([spots[:, :2], spots[:, :2] + spots[:, 2:] + 8], 1).to(image.device),
        "labels": torch.randint(80, (_OBJECTS,), generator=generator).to(image.device),
    }


def _samples(given: dict[str, Any]) -> list[Any]:
    """New ones for each call, since mmdetection writes its results into them."""
    from mmdet.structures import DetDataSample
    from mmengine.structures import InstanceData

    truth = InstanceData(bboxes=given["bboxes"], labels=given["labels"])
    return [DetDataSample(metainfo=given["metainfo"], gt_instances=truth)]


def _predict(model: Any, each: Any) -> list[Any]:
    return [sample.pred_instances for sample in model(each[0], _samples(each[1]), mode="predict")]


def _loss(model: Any, each: Any) -> Tensor:
    return model.parse_losses(model(each[0], _samples(each[1]), mode="loss"))[0]


def _layers(model: nn.Module) -> list[str]:
    kinds = (mmcv.cnn.ConvModule, nn.Conv2d, nn.ConvTranspose2d, nn.Linear)
    names = [name for name, layer in model.named_modules() if isinstance(layer, kinds)]
    return ["backbone", "neck", "roi_head.shared_head", *names]


def _rows(found: list[Any]) -> list[Tensor]:
    return [rows(image.bboxes, image.scores, image.labels) for image in found]


def _size(inputs: list[Any]) -> str:
    return "{}x{}".format(*inputs[0][0].shape[2:])


def _family(name: str, file: str, on_cpu: Mapping[str, Any] | None = None) -> Family:
    def build(settings: Settings) -> Workload:
        model, inputs = _model(
            settings, file, on_cpu if on_cpu and settings.device == "cpu" else {}
        )
        scene = f"{_size(inputs)}, {len(_predict(model, inputs[0])[0])} detections"
        return Workload(model, inputs, _layers(model), _rows, _predict, scene=scene)

    return Family(name, build)


def _training(name: str, file: str) -> Family:
    def build(settings: Settings) -> Workload:
        model, inputs = _model(settings, file, {})
        scene = f"{_size(inputs)}, {_OBJECTS} objects"
        return Workload(model, inputs, _layers(model), torch.clone, _loss, same_values, scene)

    return Family(f"{name}, losses", build)


_FASTER, _RETINANET = "faster_rcnn/faster-rcnn_r50_fpn_1x", "retinanet/retinanet_r50_fpn_1x"
_REGIONS = "test_cfg.rpn.max_per_img"

FAMILIES = (
    _family("Faster R-CNN", _FASTER),
    _family("Faster R-CNN C4", "faster_rcnn/faster-rcnn_r50-caffe_c4-1x", {_REGIONS: 20}),
    _family(
        "Mask R-CNN",
        "mask_rcnn/mask-rcnn_r50_fpn_1x",
        {_REGIONS: 300, "test_cfg.rcnn.max_per_img": 20},
    ),
    _family("Cascade R-CNN", "cascade_rcnn/cascade-rcnn_r50_fpn_1x", {_REGIONS: 300}),
    _family("RetinaNet", _RETINANET),
    _family("SSD300", "ssd/ssd300"),
    _family("FCOS", "fcos/fcos_r50-caffe_fpn_gn-head_1x"),
    _family("ATSS", "atss/atss_r50_fpn_1x"),
    _family("GFL", "gfl/gfl_r50_fpn_1x"),
    _family("YOLOX-tiny", "yolox/yolox_tiny_8xb8-300e"),
    _family("RTMDet-tiny", "rtmdet/rtmdet_tiny_8xb32-300e"),
    _training("Faster R-CNN", _FASTER),
    _training("RetinaNet", _RETINANET),
)
