"""Each bad argument raises ValueError or TypeError, and the message names it."""

import math

import numpy as np
import pytest
import torch
from torch import ones

import fastanchors
from fastanchors import AnchorGrid, BoxCoding

from ..support.raw import raw_call

NAN, INF = math.nan, math.inf
GRID = AnchorGrid([[[0, 0, 8, 8]] * 2] * 2, [8, 16])
MAPS = [(4, 6), (2, 3)]
CODER = {"anchors": ones(5, 4), "coding": BoxCoding.ssd()}


def maps(channels, images=2):
    return [ones(images, channels, *size) for size in MAPS]


GOOD = {
    "ssd_priors": {
        "image_size": 30,
        "feature_maps": [2],
        "steps": [8],
        "min_sizes": [4],
        "max_sizes": [8],
        "aspect_ratios": [[2]],
    },
    "grid_anchors": {"grid": GRID, "feature_sizes": MAPS},
    "decode_boxes": {"deltas": ones(2, 5, 4), **CODER},
    "decode_points": {"deltas": ones(5, 10), **CODER},
    "encode_boxes": {"boxes": ones(5, 4), **CODER},
    "topk_per_level": {"scores": maps(2), "k": 3},
    "nms": {"boxes": ones(5, 4), "scores": ones(5), "iou_threshold": 0.5},
    "batched_nms": {"boxes": ones(5, 4), "scores": ones(5), "idxs": ones(5), "iou_threshold": 0.5},
    "nms_padded": {"boxes": ones(2, 5, 4), "scores": ones(2, 5), "iou_threshold": 0.5},
    "box_iou": {"a": ones(2, 5, 4), "b": ones(3, 4)},
    "assign_levels": {"boxes": ones(5, 4)},
    "match_anchors": {"anchors": ones(5, 4), "boxes": ones(3, 4), "high_threshold": 0.5},
    "detections": {
        "scores": maps(6),
        "deltas": maps(8),
        "anchors": GRID,
        "coding": BoxCoding.torchvision(),
        "activation": "sigmoid",
        "iou_threshold": 0.5,
    },
}

# Per function and argument, values that are refused. A tuple's second item is the name to expect.
BAD = {
    "ssd_priors": {
        "image_size": [0, -3, 30.5, [1, 2, 3], "30"],
        "feature_maps": [[-1], [2, 2], [2.5]],
        "steps": [[0], [NAN], [], [8, 8]],
        "min_sizes": [[-4], [INF], [], 4],
        "max_sizes": [[0], [8, 8]],
        "aspect_ratios": [[[0]], [[NAN]], [], [2]],
        "offset": [NAN, None],
        "dtype": [torch.float16, torch.int64],
        "device": ["mps"],
    },
    "grid_anchors": {
        "grid": [ones(2, 4)],
        "feature_sizes": [None, 2, [2], [2, -1], [2, [1, 2, 3]]],
        "dtype": [torch.bfloat16],
    },
    "decode_boxes": {
        "deltas": [ones(4), ones(1, 2, 5, 4), ones(5, 6), ones(5, 4).long(), np.ones((5, 4))],
        "anchors": [ones(6, 4), ones(5, 3), ones(5, 0), ones(3, 5, 4), ones(5, 4).int(), GRID],
        "coding": ["ssd", [0.1, 0.2], (BoxCoding.decoded(), "anchor_form")],
        "image_sizes": [300, [[9, 9]] * 3, [9, -9], ones(3, 2), ones(2, 4), ones(()), [9]],
    },
    "decode_points": {
        "deltas": [ones(5, 3)],
        "anchors": [ones(5, 8), ones(1, 5, 4)],
        "coding": [(BoxCoding.distance("centers"), "kind")],
    },
    "encode_boxes": {
        "boxes": [ones(5, 5), [[0, 0, 1, 1]] * 5],
        "coding": [(BoxCoding("corners", (1, 1), "yolov5"), "kind")],
    },
    "topk_per_level": {
        "scores": [[], ones(5), ones(1, 2, 3), [ones(1, 4), ones(2, 4)], maps(1) * 9, [None]],
        "k": [-1, 2.5, None, "3"],
    },
    "nms": {
        "boxes": [ones(5), ones(5, 5), ones(1, 5, 4), ones(5, 4).cfloat(), ones(5, 4).to_sparse()],
        "scores": [ones(4), ones(5, 1), ones(()), ones(5).long(), [1.0] * 5],
        "iou_threshold": [1.0001, -1e-9, INF, None, "0.5", [0.5]],
        "score_threshold": [NAN],
        "top_k": [-1, 1.5],
        "max_output": [-1, INF],
    },
    "batched_nms": {"idxs": [ones(4), ones(5, 1), ones(5).cfloat(), None]},
    "nms_padded": {
        "boxes": [ones(5, 4)],
        "scores": [ones(5), ones(3, 5)],
        "idxs": [ones(5)],
        "max_output": [-1, 2**31],
    },
    "box_iou": {
        "a": [ones(4), ones(5, 5), ones(1, 2, 5, 4), ones(5, 4).long(), [[0, 0, 1, 1]]],
        "b": [ones(3, 8), ones(3, 3, 4), None],
        "overlap": ["IoU", None, "probiou"],
        "rotation": ["clockwise", True],
        "aligned": [True],
    },
    "assign_levels": {
        "boxes": [ones(4), ones(5, 5), ones(5, 4).long()],
        "min_level": [-1],
        "max_level": [1, 65],
        "canonical_scale": [0, NAN],
        "canonical_level": [-1, 4.5],
        "epsilon": [-1e-6, NAN],
    },
    "match_anchors": {
        "anchors": [ones(4), ones(5, 6), ones(2, 5, 4)],
        "boxes": [ones(4), ones(3, 8), ones(3, 4).long()],
        "high_threshold": [50, NAN],
        "low_threshold": [0.6, -0.1],
        "force": ["all", True, None],
    },
    "detections": {
        "scores": [[], maps(6)[:1], maps(5), maps(0), [maps(6)[0], maps(4)[1]]],
        "deltas": [[], maps(8)[::-1], maps(8, images=1), maps(16), maps(6), ones(2, 59, 4)],
        "anchors": [None, ones(59, 4), ones(3, 60, 4), [ones(48, 4), ones(12, 4)]],
        "coding": [None, BoxCoding.ssd()],
        "image_sizes": [[[9, 9]] * 3, ones(3, 2)],
        "activation": ["relu"],
        "background": [3, -4],
        "factors": [maps(4), maps(2)[:1]],
        "factor_mode": ["sum"],
        "classes": [[3], [-1], [0.5]],
        "score_threshold": [NAN],
        "top_k": [-1],
        "top_k_per": ["batch"],
        "scale_to_image": [True],
        "clip": [True],
        "center_inside": [True],
        "min_size": [NAN],
        "nms_per": [""],
        "max_per_group": [-1],
        "max_output": [-1, 2**31],
        "feature_sizes": [[2], [[4, 6], [2, -3]]],
        "frames": [0],
    },
}


@pytest.mark.parametrize("name", GOOD)
def test_the_good_arguments_are_good(name):
    assert len(getattr(fastanchors, name)(**GOOD[name])) > 0


@pytest.mark.parametrize(
    ("name", "argument", "value"),
    [
        pytest.param(name, argument, value, id=f"{name}-{argument}-{place}")
        for name, arguments in BAD.items()
        for argument, values in arguments.items()
        for place, value in enumerate(values)
    ],
)
def test_function_names_the_argument(name, argument, value):
    value, named = value if isinstance(value, tuple) else (value, argument)
    with pytest.raises((ValueError, TypeError), match=rf"\b{named}\b"):
        getattr(fastanchors, name)(**GOOD[name] | {argument: value})


@pytest.mark.parametrize(
    ("name", "argument", "value"),
    [
        *[("decode_boxes", "variances", [0.1, value]) for value in (0, -1, NAN, INF)],
        ("decode_boxes", "variances", [0.1] * 3),
        ("decode_boxes", "anchor_form", "xywh"),
        ("decode_boxes", "kind", "yolov5"),
        ("decode_boxes", "kind", "log"),
        ("decode_boxes", "means", [0.0] * 3),
        ("decode_boxes", "means", [NAN] * 4),
        ("decode_boxes", "min_log_size", NAN),
        ("decode_boxes", "max_log_size", NAN),
        ("decode_boxes", "max_shift", -1),
        ("decode_boxes", "bins", 0),
        ("grid_anchors", "cells", [0.0] * 15),
        ("grid_anchors", "cells", [NAN] * 16),
        ("grid_anchors", "strides", [8, 8, 0, 8]),
        ("grid_anchors", "offsets", [0, 0, INF, 0]),
        ("grid_anchors", "form", "none"),
        ("grid_anchors", "frames", 0),
        ("detections", "cells", None),
        ("detections", "anchors", ones(60, 4)),
    ],
    ids=lambda value: None if isinstance(value, torch.Tensor) else str(value),
)
def test_raw_op_names_the_argument(name, argument, value):
    call = raw_call(getattr(fastanchors, name), **GOOD[name]).changed(**{argument: value})
    with pytest.raises(ValueError, match=rf"\b{argument}\b"):
        call()


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: BoxCoding("xywh", (1, 1)), "anchor_form"),
        (lambda: BoxCoding.ssd((0.1, 0)), "variances"),
        (lambda: BoxCoding.ssd(0.1), "variances"),
        (lambda: BoxCoding.torchvision((1, 1, 1)), "weights"),
        (lambda: BoxCoding.decoded("points"), "form"),
        (lambda: BoxCoding.mmdetection(target_stds=[]), "target_stds"),
        (lambda: BoxCoding.mmdetection(wh_ratio_clip=0), "wh_ratio_clip"),
        (lambda: BoxCoding.blazeface(0), "^scale"),
        (lambda: BoxCoding.yolov3(0), "scale_x_y"),
        (lambda: AnchorGrid.mmdetection(8, [1], octave_base_scale=4, scales_per_octave=0), "_per_"),
        (lambda: AnchorGrid.mmdetection(8, [1], octave_base_scale=0, scales_per_octave=3), "_base"),
        (lambda: AnchorGrid.efficientdet(128, aspect_ratios=None), "aspect_ratios"),
        (lambda: AnchorGrid.ssd(300, 3, [100], [30], [60], [[2]]), "feature_maps"),
        (lambda: AnchorGrid.caffe(300, [3], None, [30], None, [2]), "max_sizes"),
        (lambda: AnchorGrid(None, [8]), "cells"),
        (lambda: AnchorGrid([[[0, 0, 8]]], [8]), "cells"),
        (lambda: AnchorGrid([[[0, 0, 8, 8]]], [8, 16]), "strides"),
        (lambda: fastanchors.just_above(NAN), "value"),
        (lambda: fastanchors.just_below(None), "value"),
        (lambda: fastanchors.just_below(INF), "value .* got inf"),
        (lambda: fastanchors.just_below(0.5, torch.float16), "dtype"),
    ],
)
def test_value_objects_name_the_argument(make, named):
    with pytest.raises((ValueError, TypeError), match=named):
        make()


def test_a_message_gives_what_was_expected_and_what_came():
    with pytest.raises(ValueError, match=r"^scores must have shape \[5\].* got \[4\]$"):
        fastanchors.nms(ones(5, 4), ones(4), 0.5)


@pytest.mark.gpu
def test_tensors_on_two_devices():
    with pytest.raises(ValueError, match=r"scores must be on cuda:0 .* got cpu"):
        fastanchors.nms(ones(5, 4, device="cuda:0"), ones(5), 0.5)
