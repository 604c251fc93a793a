"""Every kind of box coding, with inputs that suit it."""

import numpy as np
import torch

from fastanchors import BoxCoding

from . import scenes

_VARIANCES, _MEANS = (0.1, 0.15, 0.2, 0.25), (0.1, -0.2, 0.05, -0.1)

CODINGS = {
    "ssd": BoxCoding.ssd(),
    "caffe": BoxCoding.caffe(),
    "torchvision": BoxCoding.torchvision((10, 10, 5, 5)),
    "detectron2": BoxCoding.detectron2(scale_clamp=0.5),
    "py_faster_rcnn": BoxCoding.py_faster_rcnn(),
    "detectron": BoxCoding.detectron((10, 10, 5, 5)),
    "detect_and_track": BoxCoding.detect_and_track(),
    "mmdetection": BoxCoding.mmdetection(_MEANS, _VARIANCES, wh_ratio_clip=0.8),
    "mmdetection_shift": BoxCoding.mmdetection(ctr_clamp=20),
    "efficientdet": BoxCoding.efficientdet(),
    "blazeface": BoxCoding.blazeface(),
    "fcos": BoxCoding.distance("points"),
    "fcos_torchvision": BoxCoding.distance("corners"),
    "dfl": BoxCoding.distance("centers", bins=8),
    "dfl17": BoxCoding.distance("points", bins=17),
    "yolov3": BoxCoding.yolov3(1.1),
    "yolov5": BoxCoding.yolov5(),
    "yolox": BoxCoding.yolox(),
    "corners": BoxCoding("corners", _VARIANCES, "corners", _MEANS, inclusive_corner=True),
    "linear_yx": BoxCoding("strided", _VARIANCES, "linear", _MEANS, plus_one=True, yx=True),
    "binned_yx": BoxCoding("centers", _VARIANCES, "delta", _MEANS, bins=3, yx=True),
}
INVERTIBLE = [name for name, coding in CODINGS.items() if "yolov" not in coding.kind]
FOR_POINTS = [
    name
    for name, coding in CODINGS.items()
    if coding.kind in ("delta", "linear") and coding.bins == 1
]


def anchors(rng, form, *shape, frames=1, dtype=torch.float32):
    """``[*shape, frames * columns]``, within an image of about 200 pixels."""
    centers = rng.uniform(0, 200, (*shape, frames, 2))
    sizes = rng.uniform(8, 60, centers.shape)
    if form == "rotated":
        angles = rng.uniform(-180, 180, (*shape, frames, 1))
        angles = np.where(rng.random(angles.shape) < 1 / 3, angles / 200, angles)
        return scenes.tensor(np.concatenate([centers, sizes, angles], axis=-1), dtype).flatten(-2)
    columns = {
        "points": [centers],
        "centers": [centers, sizes],
        "corners": [centers - sizes / 2, centers + sizes / 2],
        "strided": [centers, sizes, rng.uniform(4, 32, centers.shape)],
    }[form]
    return scenes.tensor(np.concatenate(columns, axis=-1), dtype).flatten(-2)


def inputs(rng, coding, *shape, sets=1, frames=1, dtype=torch.float32):
    """Deltas ``[*shape, ...]``, and anchors that a batch shares."""
    deltas = scenes.normal(rng, *shape, sets * frames * 4 * coding.bins, dtype=dtype)
    return deltas, anchors(rng, coding.anchor_form, shape[-1], frames=frames, dtype=dtype)
