"""The YOLO drop-ins, at 640x640."""

import importlib
from functools import partial

from torch import Tensor

from ..agreement import rows, same_rows
from ..case import FLOOR, TORCHVISION, Contender, Settings, Work
from ..peers import plain
from ..scenes import yolo_prediction


def yolo(
    settings: Settings,
    version: int,
    confidence: float,
    multi_label: bool,
    batch: int = 1,
    classes: int = 80,
) -> Work:
    prediction = yolo_prediction(version, batch, classes, settings.generator()).to(settings.device)
    drop_in = importlib.import_module(f"fastanchors.compat.yolov{version}")
    call = partial(
        drop_in.non_max_suppression, prediction, confidence, 0.45, multi_label=multi_label
    )
    steps = partial(plain.yolo, prediction, version, confidence, multi_label)
    scores = prediction[..., 5:] * prediction[..., 4:5] if version == 5 else prediction[:, 4:].mT
    candidates = int(((scores if multi_label else scores.amax(2)) > confidence).sum())
    return Work(
        Contender(call, _view),
        f"{candidates:,} -> {sum(map(len, call())):,}",
        same_rows,
        peers={TORCHVISION: lambda: Contender(steps, _view)},
        # YOLOv5's scores are 81 of a row's 85 values, and a strided pass would be the slower one.
        yardsticks={FLOOR: plain.read_pass(prediction if version == 5 else prediction[:, 4:])},
    )


def _view(found: list[Tensor]) -> list[Tensor]:
    return [rows(image[:, :4], image[:, 4], image[:, 5]) for image in found]
