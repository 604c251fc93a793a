"""ultralytics, kept offline, and weights that give it work. Import this before ultralytics."""

import atexit
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import torch
from torch import Tensor, nn

HOME = Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, HOME, ignore_errors=True)
# On import, ultralytics would otherwise probe the network and write to the user's settings.
os.environ.update(
    YOLO_OFFLINE="true",
    YOLO_AUTOINSTALL="false",
    YOLO_VERBOSE="false",
    YOLO_CONFIG_DIR=str(HOME),
)
os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))  # or it would set 1

from ultralytics import YOLO, settings  # noqa: E402
from ultralytics.utils import USER_CONFIG_DIR  # noqa: E402

settings.update(sync=False, runs_dir=str(HOME / "runs"), datasets_dir=str(HOME))
_FONT = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
shutil.copy(_FONT, USER_CONFIG_DIR / "Arial.ttf")  # or it would download one


@torch.no_grad()
def spread_model(config: str | Path, images: Tensor, mean: float, deviation: float) -> Any:
    """A new ``YOLO`` object whose class logits have this mean and deviation on ``images``.

    As ultralytics builds it, the signal dies out in the backbone and all anchors score the same.
    """
    yolo = YOLO(config)
    head = yolo.model.model[-1]
    # Boxes of several cells, so that neighbours overlap.
    bins = torch.arange(head.reg_max).repeat(4)
    wanted = {
        "cv2": (3.0, 0.7) if head.reg_max == 1 else (-0.3 * bins, 1.0),
        "cv3": (mean, deviation),
    }
    hooks = [
        level[-1].register_forward_hook(partial(_standardise, *wanted[name[-3:]]))
        for name, branch in head.named_children()
        if name[-3:] in wanted
        for level in branch
    ]
    norms = [layer for layer in yolo.model.modules() if isinstance(layer, nn.BatchNorm2d)]
    momentum = norms[0].momentum
    for norm in norms:
        norm.momentum = 1.0
        norm.bias.fill_(1.0)  # nearly linear activations, or rounding errors would grow with depth
        norm.weight.fill_(0.5)
    yolo.model.train()(images)
    for hook in hooks:
        hook.remove()
    for norm in norms:
        norm.momentum = momentum
    return yolo.eval()


def _standardise(mean: Any, deviation: float, layer: Any, _: Any, output: Tensor) -> None:
    offsets = output.mean((0, 2, 3))
    scale = deviation / (output - offsets[:, None, None]).std()
    layer.weight *= scale
    layer.bias.copy_((layer.bias - offsets) * scale + mean)
