"""mmdetection's own configs with narrow layers and random weights, and batches for them."""

import copy
import functools
import re
from pathlib import Path

import mmdet
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks
from mmengine import Config
from mmengine.structures import InstanceData

CONFIGS = {
    "faster_rcnn": "faster_rcnn/faster-rcnn_r50_fpn_1x_coco",
    "faster_rcnn_c4": "faster_rcnn/faster-rcnn_r50-caffe_c4-1x_coco",
    "mask_rcnn": "mask_rcnn/mask-rcnn_r50_fpn_1x_coco",
    "cascade_rcnn": "cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco",
    "retinanet": "retinanet/retinanet_r50_fpn_1x_coco",
    "ssd": "ssd/ssd300_coco",
    "fcos": "fcos/fcos_r50-caffe_fpn_gn-head_1x_coco",
    "atss": "atss/atss_r50_fpn_1x_coco",
    "gfl": "gfl/gfl_r50_fpn_1x_coco",
    "yolox": "yolox/yolox_tiny_8xb8-300e_coco",
    "rtmdet": "rtmdet/rtmdet_tiny_8xb32-300e_coco",
    "fovea": "foveabox/fovea_r50_fpn_4xb4-1x_coco",
}
SIZES = ((120, 160), (128, 107))

_WIDTH = 32  # the heads' group norm has 32 groups
_STAGES = [4, 8, 16, 32]
_OUTPUTS = {  # the mean and spread for a layer whose name matches; the first match counts
    r"cls_convs\.\d\.0$": (0, 1.5),  # SSD's logits
    "(rpn|fc|retina|conv|atss|gfl|rtm)_cls": (-2.5, 1.5),
    "centerness|conv_obj": (0, 1.5),
    "multi_level_conv_reg": (1.2, 0.2),  # YOLOX's boxes, so that they overlap
    "(rpn|retina)_reg": (0.3, 0.3),
    "gfl_reg": (0, 2),
    "conv_reg|rtm_reg": (2.5, 0.5),  # distances
    "": (0, 1),
}


def build(name, classes=6, small_limits=True):
    """A new model in eval mode. Under ``small_limits``, small images fill every top-k and cap."""
    return copy.deepcopy(_model(name, classes, small_limits))


def batch(sizes=SIZES, objects=4, classes=6):
    """Padded images, and their samples with ground truth."""
    generator = torch.Generator().manual_seed(0)
    padded = tuple(-(-max(sides) // 32) * 32 for sides in zip(*sizes))
    # Noise in the padding too: equal scores have no fixed order in mmdetection.
    images = torch.randn(len(sizes), 3, *padded, generator=generator)
    samples = []
    for number, (height, width) in enumerate(sizes):
        original = round(height / (0.7 + number)), round(width / (0.6 + number))
        sample = DetDataSample(
            metainfo={
                "img_shape": (height, width),
                "ori_shape": original,
                "pad_shape": (height, width),  # so that some anchors are not valid
                "batch_input_shape": padded,
                "scale_factor": (width / original[1], height / original[0]),
            }
        )
        spots = torch.rand(objects, 4, generator=generator) * torch.tensor([width, height] * 2) / 2
        masks = torch.rand(objects, height, width, generator=generator) > 0.5
        sample.gt_instances = InstanceData(
            bboxes=torch.cat([spots[:, :2], spots[:, :2] + spots[:, 2:] * 0.8 + 10], 1),
            labels=torch.randint(classes, (objects,), generator=generator),
            masks=BitmapMasks(masks.byte().numpy(), height, width),
        )
        samples.append(sample)
    return images, samples


@functools.cache
def _model(name, classes, small_limits):
    path = Path(mmdet.__file__).parent / ".mim" / "configs" / f"{CONFIGS[name]}.py"
    config = Config.fromfile(path).model
    _narrow(config, name)
    changes = {"num_classes": classes, "stacked_convs": 1, "num_convs": 1, "init_cfg": None}
    if small_limits:
        changes |= {"nms_pre": 150, "max_per_img": 40, "num": 32}
    _replace(config, changes)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = MODELS.build(config).eval()
        if name == "ssd":  # mmdetection 3.3.0 reads this in prediction, but forgets to set it
            model.bbox_head.loss_cls = None
        _spread(model, classes)
    return model


def _narrow(config, name):
    if name in ("yolox", "rtmdet"):
        config.backbone.widen_factor, config.neck.in_channels = 1 / 32, [8, 16, 32]
        # Random boxes seldom overlap by their 0.65.
        _replace(config, {"norm_cfg": {"type": "BN"}, "iou_threshold": 0.4})
    else:
        config.backbone = {"type": "ResNet", "depth": 18, "base_channels": 4, "stem_channels": 4}
        config.neck = {"type": "FPN", "num_outs": 5, **config.get("neck", {})}
        config.neck.in_channels = _STAGES
    if name == "ssd":
        config.neck = {"type": "FPN", "in_channels": _STAGES, "start_level": 1, "num_outs": 6}
        config.neck.add_extra_convs = "on_output"
    config.neck.out_channels = _WIDTH
    names = "in_channels", "out_channels", "feat_channels", "fc_out_channels", "conv_out_channels"
    for head in ("bbox_head", "rpn_head", "roi_head"):
        _replace(config.get(head), dict.fromkeys(names, _WIDTH))
    if name == "ssd":
        config.bbox_head.in_channels = [_WIDTH] * 6
    if name == "faster_rcnn_c4":  # one level; its shared head has no narrow form
        config.backbone.update(base_channels=8, stem_channels=8, out_indices=(2,))
        config.neck = config.roi_head.shared_head = None
        config.roi_head.bbox_roi_extractor.roi_layer.output_size = 7


def _replace(config, changes):
    """Wherever the config has one of these keys."""
    if isinstance(config, dict):
        config.update({key: value for key, value in changes.items() if key in config})
        config = list(config.values())
    for item in config if isinstance(config, list) else ():
        _replace(item, changes)


def _spread(model, classes):
    """Rescales each layer in one forward pass, since random outputs are all nearly equal."""

    def rescale(layer, _, output, mean, spread):
        if layer in done:
            return output
        done.add(layer)
        scale = spread / output.std()
        layer.weight *= scale
        if layer.bias is None:
            return output * scale
        shift = mean - scale * output.mean()
        layer.bias.mul_(scale).add_(shift)
        return output * scale + shift

    done, hooks = set(), []
    for name, layer in model.named_modules():
        if isinstance(layer, (torch.nn.Conv2d, torch.nn.Linear)):
            mean, spread = next(_OUTPUTS[key] for key in _OUTPUTS if re.search(key, name))
            hook = functools.partial(rescale, mean=mean, spread=spread)
            hooks.append(layer.register_forward_hook(hook))
    with torch.no_grad():
        model.predict(*batch(classes=classes))
    for hook in hooks:
        hook.remove()
