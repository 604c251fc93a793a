"""detectron2's own configurations, made narrow, with weights spread so that NMS has work."""

import contextlib
import copy
import functools
import importlib.util
import os
import sys
from fnmatch import fnmatch

import pytest
import torch
from torch import nn

if not importlib.util.find_spec("detectron2"):
    problem = "pip cannot give detectron2; scripts/test-detectron2 runs these tests"
    if os.environ.get("FASTANCHORS_REQUIRE") == "detectron2":
        pytest.fail(problem)
    pytest.skip(problem, allow_module_level=True)

from detectron2 import model_zoo, modeling, structures
from detectron2.utils.events import EventStorage

FAMILIES = {
    "faster": "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml",
    "faster_c4": "COCO-Detection/faster_rcnn_R_50_C4_1x.yaml",
    "mask": "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
    "mask_c4": "COCO-InstanceSegmentation/mask_rcnn_R_50_C4_1x.yaml",
    "keypoint": "COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x.yaml",
    "cascade": "Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml",
    "retinanet": "COCO-Detection/retinanet_R_50_FPN_1x.yaml",
}
SIZES = [(128, 160), (150, 97), (90, 120)]
CAP = 20

_NARROW = {
    "MODEL.DEVICE": "cpu",
    "MODEL.WEIGHTS": "",
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 8,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 8,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 4,
    "MODEL.FPN.OUT_CHANNELS": 8,
    "MODEL.RPN.PRE_NMS_TOPK_TRAIN": 300,
    "MODEL.RPN.PRE_NMS_TOPK_TEST": 200,
    "MODEL.RPN.POST_NMS_TOPK_TRAIN": 80,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 60,
    "MODEL.ROI_HEADS.NUM_CLASSES": 5,
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 32,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 32,
    "MODEL.ROI_MASK_HEAD.CONV_DIM": 8,
    "MODEL.ROI_KEYPOINT_HEAD.CONV_DIMS": (8,),
    "MODEL.ROI_KEYPOINT_HEAD.NUM_KEYPOINTS": 3,
    "MODEL.RETINANET.NUM_CLASSES": 5,
    "MODEL.RETINANET.NUM_CONVS": 1,
    "MODEL.RETINANET.TOPK_CANDIDATES_TEST": 300,
    "TEST.DETECTIONS_PER_IMAGE": CAP,
}
# The mean and spread of a last layer's outputs, by its name. All others get 0 and 1.
_OUTPUTS = {
    "*.anchor_deltas": (0, 0.15),
    "roi_heads.*.cls_score": (0, 1.5),
    "head.cls_score": (-3, 1),
    "head.bbox_pred": (0, 0.15),
}


def config(family, **settings):
    """A keyword is the end of a setting's name, with two underscores for a dot."""
    cfg = model_zoo.get_config(FAMILIES[family])
    changes = {f"MODEL.{name.replace('__', '.')}": value for name, value in settings.items()}
    cfg.merge_from_list([item for pair in (_NARROW | changes).items() for item in pair])
    return cfg


def model(family, **settings):
    """A new stock model in eval mode."""
    return copy.deepcopy(_calibrated(family, **settings))


@functools.cache
def _calibrated(family, **settings):
    torch.manual_seed(0)
    built = modeling.build_model(config(family, **settings)).eval()
    for name, layer in built.named_modules():
        if isinstance(layer, (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)):
            wanted = next((v for key, v in _OUTPUTS.items() if fnmatch(name, key)), (0, 1))
            _scale_on_first_call(layer, *wanted)
    with torch.no_grad():
        built(batch())
    return built


def _scale_on_first_call(layer, mean, spread):
    def scale(_, inputs, output):
        handle.remove()
        layer.weight *= spread / output.std()
        if layer.bias is not None:
            layer.bias.fill_(mean)
        return layer(*inputs)

    handle = layer.register_forward_hook(scale)


def batch(objects=(4, 0, 9)):
    """Images of different sizes, so many objects in each, and other sizes for the results."""
    generator = torch.Generator().manual_seed(1)
    inputs = []
    for (height, width), count in zip(SIZES, objects):
        rand = functools.partial(torch.rand, generator=generator)
        extent = torch.tensor([width, height])
        corners, sides = 0.5 * rand(count, 2) * extent, (0.05 + 0.45 * rand(count, 2)) * extent
        points = corners[:, None] + sides[:, None] * rand(count, 3, 2)
        truth = structures.Instances(
            (height, width),
            gt_boxes=structures.Boxes(torch.cat([corners, corners + sides], 1)),
            gt_classes=(5 * rand(count)).long(),
            gt_masks=structures.BitMasks(rand(count, height, width) > 0.5),
            gt_keypoints=structures.Keypoints(nn.functional.pad(points, (0, 1), value=2)),
        )
        image = 255 * rand(3, height, width)
        inputs.append({"image": image, "instances": truth, "height": 2 * height, "width": width})
    return inputs


def detect(detector, inputs=None):
    with torch.no_grad():
        results = detector(batch() if inputs is None else inputs)
    return [result["instances"] for result in results]


def train_step(detector, inputs=None):
    """The losses, the logged statistics and each parameter's gradient."""
    torch.manual_seed(2)
    with EventStorage() as storage:
        losses = detector.train()(batch() if inputs is None else inputs)
    sum(losses.values()).backward()
    return (
        losses,
        {name: value for name, (value, _) in storage.latest().items()},
        gradients(detector),
    )


def gradients(detector):
    return {name: p.grad for name, p in detector.named_parameters() if p.grad is not None}


def assert_same_gradients(actual, expected):
    assert actual.keys() == expected.keys()
    for name, gradient in expected.items():
        assert (actual[name] - gradient).abs().max() <= 2e-3 * gradient.abs().max() + 1e-7, name


def assert_same_instances(actual, expected):
    """Rows whose scores differ only by rounding may have changed places."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.image_size, len(ours)) == (theirs.image_size, len(theirs))
        assert ours.get_fields().keys() == theirs.get_fields().keys()
        if not len(theirs):
            continue
        torch.testing.assert_close(ours.scores, theirs.scores, rtol=0, atol=1e-4)
        rows = [torch.cat([x.pred_boxes.tensor, x.scores[:, None]], 1) for x in (theirs, ours)]
        order = torch.cdist(*rows, p=1).argmin(1)
        for name, wanted in theirs.get_fields().items():
            got, wanted = [getattr(x, "tensor", x) for x in (ours.get(name)[order], wanted)]
            if name == "pred_masks" and wanted.dtype == torch.bool:
                assert got.shape == wanted.shape and (got != wanted).float().mean() < 1e-4
            else:
                torch.testing.assert_close(got, wanted, rtol=1e-4, atol=2e-3, msg=name)


@contextlib.contextmanager
def stock_calls():
    """Collects the names of detectron2's functions that run. Patching them would hand work back."""
    names = set()

    def note(frame, event, _):
        if event == "call" and frame.f_globals.get("__name__", "").startswith("detectron2."):
            names.add(frame.f_code.co_name)

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        yield names
    finally:
        sys.setprofile(before)
