"""ultralytics, kept offline, and its models with seeded weights that give NMS real work."""

import atexit
import copy
import functools
import os
import shutil
import tempfile
from pathlib import Path

import matplotlib
import torch
from torch import nn

_HOME = Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, _HOME, ignore_errors=True)
# On import, ultralytics would otherwise probe the network and write to the user's settings.
os.environ.update(
    YOLO_OFFLINE="true",
    YOLO_AUTOINSTALL="false",
    YOLO_VERBOSE="false",
    YOLO_CONFIG_DIR=str(_HOME),
    ORT_DISABLE_TELEMETRY="1",
)
os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))

import cv2  # noqa: E402
from ultralytics import YOLO, settings  # noqa: E402
from ultralytics.nn.tasks import yaml_model_load  # noqa: E402
from ultralytics.utils import ASSETS, USER_CONFIG_DIR, YAML  # noqa: E402

settings.update(sync=False, runs_dir=str(_HOME / "runs"), datasets_dir=str(_HOME))
shutil.copy(
    Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), USER_CONFIG_DIR / "Arial.ttf"
)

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
    YAML.save(path := _HOME / f"{name}.yaml", config)
    torch.manual_seed(0)
    return spread(YOLO(path), batch(128, 160), mean=-2.5, deviation=1.5)


@torch.no_grad()
def spread(model, images, mean, deviation):
    """Rescales a new model, so that on ``images`` its class logits have this mean and deviation.

    Without it the signal dies out in the backbone, and every anchor has the same score.
    """
    head = model.model.model[-1]

    def standardise(mean, deviation, layer, _, output):
        scale = deviation / output.std()
        layer.weight *= scale
        layer.bias.copy_((layer.bias - output.mean((0, 2, 3))) * scale + mean)

    hooks = []
    for name, branch in head.named_children():
        if name.endswith(("cv2", "cv3")):
            for layer in [level[-1] for level in branch]:
                layer.bias.zero_()
                target = (mean, deviation) if name.endswith("cv3") else _distances(head.reg_max)
                hooks.append(layer.register_forward_hook(functools.partial(standardise, *target)))
    norms = [layer for layer in model.model.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        norm.bias.fill_(1.0)  # nearly linear activations, or rounding errors would grow with depth
        norm.weight.fill_(0.5)
    model.model.train()(images)
    for hook in hooks:
        hook.remove()
    for norm in norms:
        norm.momentum = 0.03
    return model.eval()


def _distances(bins):
    """The mean and deviation for boxes of several cells, so that neighbours overlap."""
    return (3.0, 0.7) if bins == 1 else (-0.3 * torch.arange(bins).repeat(4), 1.0)


def dataset(folder, model):
    """Four photos of different sizes with two objects each, labelled for the model's task."""
    boxes = torch.tensor([[0.4, 0.5, 0.5, 0.6], [0.7, 0.4, 0.3, 0.4]])
    corners = torch.tensor([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5], [0, 0]])
    points = boxes[:, None, :2] + boxes[:, None, 2:] * corners
    config = {"path": str(folder), "train": "images", "val": "images", "nc": CLASSES}
    if model.task == "segment":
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
