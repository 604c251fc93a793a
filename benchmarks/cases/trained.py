"""The raw outputs of trained detectors on photos, checked against those detectors' own results."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

import fastanchors
from fastanchors import AnchorGrid, BoxCoding, reference

from ..agreement import engine_rows, rows, same_rows
from ..case import FLOOR, TORCHVISION, Contender, Inputs, Peers, Settings, Work
from ..peers import floors, onnxruntime, openvino, plain, select_first
from ..peers.nms import Suppressor, suppressors
from ..scenes import stream, trained_outputs
from .engine import fullness


def retinaface(settings: Settings, run_name: str, one_call: bool) -> Work:
    """The crowd photo. The peers are given the priors, and our time includes making them."""
    data, params = trained_outputs("retinaface_crowd", settings.device)
    inputs, image = _stream(data["conf"], data["loc"], settings), params["input_hw"]
    run = params["runs"][run_name]
    grid = AnchorGrid.retinaface(image, params["min_sizes"], params["strides"])
    coding = BoxCoding.ssd()
    scale = data["loc"].new_tensor(image[::-1] * 2)
    limits = {
        "score_threshold": run["score_threshold"],
        "top_k": run["pre_nms_top_k"],
        "iou_threshold": run["iou_threshold"],
        "max_output": run["max_detections"],
        "plus_one": True,
    }
    engine = partial(
        fastanchors.detections,
        anchors=grid,
        coding=coding,
        image_sizes=image,
        activation="softmax",
        background=0,
        scale_to_image=True,
        **limits,
    )

    def op_by_op(library: ModuleType, logits: Tensor, deltas: Tensor) -> tuple[Tensor, Tensor]:
        priors = library.grid_anchors(grid, device=settings.device)
        boxes = library.decode_boxes(deltas[0], priors, coding).mul_(scale)
        scores = (logits[0, :, 1] - logits[0, :, 0]).sigmoid()
        kept = library.nms(boxes, scores, **limits)
        return boxes[kept], scores[kept]

    def view(found: tuple[Tensor, Tensor]) -> list[Tensor]:
        return [rows(*found, torch.ones_like(found[1]))]

    def peer(set_up: Callable[[], Suppressor]) -> Contender:
        rest = data["priors"], image, run, set_up()
        images = [(logits[0], deltas[0], *rest) for logits, deltas in inputs]
        return Contender.over(plain.retinaface, images, view)

    first = partial(engine, *inputs[0])
    candidates = int(first(iou_threshold=None, max_output=None).counts)
    set_ups = suppressors(candidates, run["iou_threshold"], settings, run["max_detections"])
    work = Work(
        Contender.over(partial(op_by_op, fastanchors), inputs, view),
        fullness(first, data["scores"]),
        same_rows,
        peers={_around(name): partial(peer, set_up) for name, set_up in set_ups.items()},
        reference=partial(op_by_op, reference, *inputs[0]),
        expected=view((data[f"{run_name}_boxes"], data[f"{run_name}_scores"])),
        yardsticks={FLOOR: floors.read_pass([each[:1] for each in inputs])},
    )
    if not one_call:
        return work
    slow = partial(reference.detections, *inputs[0], **engine.keywords)
    return replace(work, ours=Contender.over(engine, inputs, engine_rows), reference=slow)


def nanodet(settings: Settings, run_name: str) -> Work:
    """Four photos, 80 classes, distances as distributions over 8 bins."""
    data, params = trained_outputs("nanodet_coco_416_b4", settings.device)
    inputs, run = _stream(data["cls"], data["reg"], settings), params["runs"][run_name]
    strides, side = params["strides"], params["input_hw"][0]
    cells = [[(0, 0, stride, stride)] for stride in strides]
    grid = AnchorGrid(cells, strides, 0.5, "centers", feature_sizes=params["feature_hw"])
    call = partial(
        fastanchors.detections,
        anchors=grid,
        coding=BoxCoding.distance("centers", bins=8),
        image_sizes=(side, side),
        activation="sigmoid",
        score_threshold=run["score_threshold"],
        clip=True,
        iou_threshold=run["iou_threshold"],
        max_output=run["max_detections"],
    )
    points = reference.grid_anchors(grid).to(settings.device)
    steps = [(*head, points, side, run) for head in inputs]

    def view(found: Any) -> list[Tensor]:
        return [rows(*image) for image in found]

    def per_class(runtime: ModuleType) -> Contender:
        thresholds = run["iou_threshold"], run["score_threshold"]
        suppress = runtime.suppressor(*thresholds, settings.threads, run["max_detections"])
        return Contender.over(partial(plain.nanodet_per_class, suppress=suppress), steps, view)

    peers: Peers = {_around(TORCHVISION): lambda: Contender.over(plain.nanodet, steps, view)}
    if settings.device == "cpu":
        peers |= {runtime.NAME: partial(per_class, runtime) for runtime in (openvino, onnxruntime)}
    columns = [data[f"{run_name}_{column}"] for column in ("boxes", "scores", "labels")]
    images = [data[f"{run_name}_image"] == image for image in range(len(data["cls"]))]
    return Work(
        Contender.over(call, inputs, engine_rows),
        fullness(partial(call, *inputs[0])),
        same_rows,
        peers=peers,
        reference=partial(reference.detections, *inputs[0], **call.keywords),
        expected=view([[column[image] for column in columns] for image in images]),
        yardsticks={FLOOR: floors.read_pass([each[:1] for each in inputs])},
    )


def _stream(logits: Tensor, deltas: Tensor, settings: Settings) -> Inputs:
    """The detector's own outputs, and then copies with enough noise to change the ranking."""

    def noisy(generator: torch.Generator) -> tuple[Tensor, ...]:
        return tuple(
            each.cpu() + 0.1 * torch.randn(each.shape, generator=generator)
            for each in (logits, deltas)
        )

    return [(logits, deltas), *stream(noisy, settings)[1:]]


def _around(peer: str) -> str:
    """The name of the selecting steps around a peer's NMS."""
    return select_first.NAME if peer == TORCHVISION else peer
