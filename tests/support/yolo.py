"""Small ultralytics models whose seeded weights give NMS real work, with photos and labels."""

import copy
import functools

import cv2
import torch
from torch import nn

from benchmarks.frameworks._ultralytics import HOME, spread_model

# isort: split
from ultralytics.nn.tasks import yaml_model_load
from ultralytics.utils import ASSETS, YAML

CLASSES = 3
KEYPOINTS = 5


def photos(*sizes):
    """ultralytics' two sample photos in turn, at these (height, width)."""
    files = ["bus.jpg", "zidane.jpg"] * len(sizes)
    return [
        cv2.resize(cv2.imread(str(ASSETS / file)), size[::-1], interpolation=cv2.INTER_AREA)
        for file, size in zip(files, sizes)
    ]


def batch(height, width):
    images = [torch.from_numpy(photo) for photo in photos(*[(height, width)] * 2)]
    return torch.stack(images).permute(0, 3, 1, 2).contiguous() / 255


def yolo(name):
    """A new ``YOLO`` object with few classes, such as ``yolo("yolo11n-seg")``."""
    return copy.deepcopy(_yolo(name))


@functools.cache
def _yolo(name):
    config = yaml_model_load(f"{name}.yaml")
    if "world" not in name:  # which cannot be built with another number
        config["nc"] = CLASSES
    if "kpt_shape" in config:
        config["kpt_shape"] = [KEYPOINTS, 2 if "v8" in name else 3]
    YAML.save(path := HOME / f"{name}.yaml", config)
    torch.manual_seed(0)
    return spread_model(path, batch(128, 160), mean=-2.5, deviation=1.5)


def dataset(folder, model):
    """Four photos of different sizes with two objects each, labelled for the model's task."""
    boxes = torch.tensor([[0.4, 0.5, 0.5, 0.6], [0.7, 0.4, 0.3, 0.4]])
    corners = torch.tensor([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5], [0, 0]])
    points = boxes[:, None, :2] + boxes[:, None, 2:] * corners
    config = {"path": str(folder), "train": "images", "val": "images", "nc": CLASSES}
    if model.task in ("segment", "obb"):
        boxes = points[:, :4].flatten(1)
    if model.task == "pose":
        config["kpt_shape"] = shape = list(model.model.model[-1].kpt_shape)
        points = nn.functional.pad(points, (0, shape[1] - 2), value=2)
        boxes = torch.cat((boxes, points.flatten(1)), 1)
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True)
    for index, photo in enumerate(photos((128, 96), (72, 128), (100, 110), (90, 128))):
        cv2.imwrite(str(folder / "images" / f"{index}.png"), photo)
        rows = [[(index + row) % CLASSES, *values] for row, values in enumerate(boxes.tolist())]
        lines = [" ".join(map(str, row)) for row in rows]
        (folder / "labels" / f"{index}.txt").write_text("\n".join(lines))
    YAML.save(folder / "data.yaml", config)
    return str(folder / "data.yaml")
