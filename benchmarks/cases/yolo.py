"""The YOLO drop-ins, at 640x640."""

import importlib
from functools import partial

from torch import Tensor

from .. import scenes
from ..agreement import rows, same_rows
from ..case import FLOOR, Contender, Peers, Settings, Work
from ..peers import floors, openvino, plain, select_first

STEPS = "YOLO's steps in torch"
WHOLE_PASS = "a pass over the prediction"

_CAP = 300


def yolo(
    settings: Settings,
    version: int,
    confidence: float,
    multi_label: bool,
    batch: int = 1,
    classes: int = 80,
) -> Work:
    stream = scenes.stream(partial(scenes.yolo_prediction, version, batch, classes), settings)
    inputs, first = list(zip(stream)), stream[0]
    drop_in = importlib.import_module(f"fastanchors.compat.yolov{version}")
    call = partial(drop_in.non_max_suppression, multi_label=multi_label, max_det=_CAP)
    ours = Contender.over(call, [(each, confidence, 0.45) for each in stream], _view)
    options = version, confidence, multi_label
    peers: Peers = {
        STEPS: lambda: Contender.over(plain.yolo, [(each, *options) for each in stream], _view),
        select_first.NAME: lambda: select_first.yolo(inputs, *options, _CAP),
    }
    if multi_label and settings.device == "cpu":
        limits = confidence, _CAP, settings.threads
        peers[openvino.NAME] = lambda: openvino.yolo(inputs, version, *limits)
    scores = first[..., 5:] * first[..., 4:5] if version == 5 else first[:, 4:].mT
    candidates = int(((scores if multi_label else scores.amax(2)) > confidence).sum())
    # YOLOv5's objectness rules out most rows, whose classes need not be read.
    read = [(each[..., 4] if version == 5 else each[:, 4:],) for each in stream]
    yardsticks = {FLOOR: floors.read_pass(read)}
    if version == 5:
        yardsticks[WHOLE_PASS] = floors.read_pass(inputs)
    return Work(
        ours,
        f"{candidates:,} candidates, {sum(map(len, ours.first())):,} returned",
        same_rows,
        peers=peers,
        yardsticks=yardsticks,
    )


def _view(found: list[Tensor]) -> list[Tensor]:
    return [rows(image[:, :4], image[:, 4], image[:, 5]) for image in found]
