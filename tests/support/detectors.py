"""torchvision's detectors, with seeded weights that give their post-processing real work."""

import copy
import functools

import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import faster_rcnn, keypoint_rcnn, mask_rcnn, retinanet
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.ops import Conv2dNormActivation, FeaturePyramidNetwork

CLASSES = 5
CAP = 30
WIDTH = 32

# No map divides the padded size, 135 x 165, so torchvision's strides are inexact and unequal.
_RESIZE = {"min_size": 128, "max_size": 165, "size_divisible": 15}
_RCNN = {
    **_RESIZE,
    "rpn_pre_nms_top_n_test": 150,
    "rpn_post_nms_top_n_test": 60,
    "rpn_pre_nms_top_n_train": 200,
    "rpn_post_nms_top_n_train": 80,
    "box_batch_size_per_image": 32,
    "box_bg_iou_thresh": 0.4,
    "box_detections_per_img": CAP,
}
_ONE_STAGE = {"detections_per_img": CAP, "topk_candidates": 100}


class Pyramid(nn.Module):
    """A narrow backbone whose first map has stride 4, and each further one twice that."""

    def __init__(self, levels):
        super().__init__()
        self.out_channels = WIDTH
        self.stem = Conv2dNormActivation(3, WIDTH, stride=2)
        self.stages = nn.ModuleList(
            Conv2dNormActivation(WIDTH, WIDTH, stride=2) for _ in range(levels)
        )
        self.fpn = FeaturePyramidNetwork([WIDTH] * levels, WIDTH)

    def forward(self, images):
        maps, hidden = {}, self.stem(images)
        for level, stage in enumerate(self.stages):
            maps[str(level)] = hidden = stage(hidden)
        return self.fpn(maps)


def _rcnn(kind, **parts):
    return kind(
        Pyramid(5),
        rpn_anchor_generator=AnchorGenerator((16, 32, 48, 64, 128), (0.5, 1.0, 2.0)),
        box_head=faster_rcnn.TwoMLPHead(WIDTH * 49, 64),
        box_predictor=faster_rcnn.FastRCNNPredictor(64, CLASSES),
        **parts,
        **_RCNN,
    )


def _single_map_rcnn():
    backbone = nn.Sequential(*[Conv2dNormActivation(c, WIDTH, stride=2) for c in (3, WIDTH, WIDTH)])
    backbone.out_channels = WIDTH
    generator = AnchorGenerator(((16, 32, 64),), ((0.5, 1.0, 2.0),))
    return detection.FasterRCNN(backbone, CLASSES, rpn_anchor_generator=generator, **_RCNN)


def _retinanet(loss):
    generator = AnchorGenerator(((16, 21), (32, 41), (64, 81)), (0.5, 1.0, 2.0))
    head = retinanet.RetinaNetHead(WIDTH, 6, CLASSES, functools.partial(nn.GroupNorm, 4))
    head.regression_head._loss_type = loss
    return detection.RetinaNet(
        Pyramid(3), CLASSES, anchor_generator=generator, head=head, **_RESIZE, **_ONE_STAGE
    )


def _ssd(**options):
    backbone = Pyramid(3)
    backbone.out_channels = [WIDTH] * 3
    generator = DefaultBoxGenerator([[2], [2, 3], [2]], **options)
    return detection.ssd.SSD(backbone, generator, (150, 110), CLASSES, **_ONE_STAGE)


SMALL = {
    "faster_rcnn": lambda: _rcnn(detection.FasterRCNN),
    "single_map_rcnn": _single_map_rcnn,
    "mask_rcnn": lambda: _rcnn(
        detection.MaskRCNN,
        mask_head=mask_rcnn.MaskRCNNHeads(WIDTH, [8], 1),
        mask_predictor=mask_rcnn.MaskRCNNPredictor(8, 8, CLASSES),
    ),
    "keypoint_rcnn": lambda: _rcnn(
        detection.KeypointRCNN,
        keypoint_head=keypoint_rcnn.KeypointRCNNHeads(WIDTH, [8]),
        keypoint_predictor=keypoint_rcnn.KeypointRCNNPredictor(8, 3),
    ),
    "retinanet": lambda: _retinanet("l1"),
    "retinanet_giou": lambda: _retinanet("giou"),
    "fcos": lambda: detection.FCOS(
        Pyramid(3),
        CLASSES,
        anchor_generator=AnchorGenerator((4, 8, 16), (1.0,)),
        **_RESIZE,
        **_ONE_STAGE,
    ),
    "ssd": lambda: _ssd(scales=[0.15, 0.4, 0.8, 1.05], steps=[4, 8, 16]),
    "ssd_unclipped": lambda: _ssd(clip=False),
}


def _published(name, **options):
    builder = getattr(detection, name)
    return lambda: builder(weights=None, weights_backbone=None, num_classes=CLASSES, **options)


PUBLISHED = {
    name: _published(name, **options)
    for name, options in {
        "fasterrcnn_resnet50_fpn": _RCNN,
        "fasterrcnn_mobilenet_v3_large_320_fpn": _RCNN,
        "retinanet_resnet50_fpn_v2": {**_RESIZE, **_ONE_STAGE},
        "fcos_resnet50_fpn": {**_RESIZE, **_ONE_STAGE},
        "ssd300_vgg16": _ONE_STAGE,
        "ssdlite320_mobilenet_v3_large": {**_ONE_STAGE, "nms_thresh": 0.3},
    }.items()
}


def build(name):
    """A fresh stock model in eval mode."""
    return copy.deepcopy(_small(name)) if name in SMALL else _calibrated(PUBLISHED[name])


def images(device="cpu", dtype=torch.float32):
    """Two images that differ in size, before and after the model resizes them."""
    generator = torch.Generator().manual_seed(1)
    sizes = [(100, 130), (121, 147)]
    return [torch.rand(3, *size, generator=generator).to(device, dtype) for size in sizes]


def targets(device="cpu", dtype=torch.float32):
    """Objects for ``images``: large ones, near twins, and ones too small for any anchor."""
    per_image = [
        [[10, 12, 70, 80], [12, 13, 71, 82], [80, 20, 120, 50], [51, 61, 55, 64], [5, 85, 120, 95]],
        [[30, 30, 140, 115], [100, 9, 106, 14], [8, 60, 33, 91]],
    ]
    result = []
    for image, rows in zip(images(), per_image):
        boxes = torch.tensor(rows, dtype=dtype)
        masks = torch.zeros(len(rows), *image.shape[1:], dtype=torch.uint8)
        for mask, (x1, y1, x2, y2) in zip(masks, rows):
            mask[y1:y2, x1 : (x1 + x2) // 2] = 1
        points = torch.stack([boxes[:, :2].lerp(boxes[:, 2:], t) for t in (0.2, 0.5, 0.8)], 1)
        fields = {
            "boxes": boxes,
            "labels": torch.arange(len(rows)) % (CLASSES - 1) + 1,
            "masks": masks,
            "keypoints": nn.functional.pad(points, (0, 1), value=1).float(),
        }
        result.append({key: value.to(device) for key, value in fields.items()})
    return result


@functools.cache
def _small(name):
    return _calibrated(SMALL[name])


def _calibrated(builder):
    """Fits the batch norms and the output layers to one batch. Untrained scores are all alike."""
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        model = builder().eval()
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.train().momentum = 1.0
        hooks = [
            layer.register_forward_hook(functools.partial(_rescale, mean, spread, set()))
            for layer, mean, spread in _output_layers(model)
        ]
        model(images())
    for hook in hooks:
        hook.remove()
    return model.eval()


def _rescale(mean, spread, seen, layer, inputs, output):
    if layer not in seen:  # a layer that the levels share is fitted to the first
        seen.add(layer)
        others = [dim for dim in range(output.dim()) if dim != 1]
        gain = spread / (output - output.mean(others, keepdim=True)).std()
        layer.weight *= gain
        layer.bias.copy_((layer.bias - output.mean(others)) * gain + mean)
    return layer.forward(*inputs)


def _output_layers(model):
    """Each last layer, with the mean and the spread wanted of it."""
    if isinstance(model, detection.FasterRCNN):
        rpn, box = model.rpn.head, model.roi_heads.box_predictor
        return [
            (rpn.cls_logits, -3, 1),
            (rpn.bbox_pred, 0, 0.2),
            (box.cls_score, 0, 1),
            (box.bbox_pred, 0, 1),
        ]
    classifier, regressor = model.head.classification_head, model.head.regression_head
    if isinstance(model, detection.RetinaNet):
        return [(classifier.cls_logits, -4, 1), (regressor.bbox_reg, 0, 0.2)]
    if isinstance(model, detection.FCOS):
        return [
            (classifier.cls_logits, -4, 1),
            (regressor.bbox_reg, 5, 2),
            (regressor.bbox_ctrness, 0, 1),
        ]
    blocks = [*classifier.module_list, *regressor.module_list]
    return [(block[-1] if isinstance(block, nn.Sequential) else block, 0, 1) for block in blocks]
