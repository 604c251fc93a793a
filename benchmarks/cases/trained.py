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
from ..case import FLOOR, TORCHVISION, Contender, Peers, Settings, Work
from ..peers import onnxruntime, openvino, plain
from ..peers.nms import Suppressor, suppressors
from ..scenes import trained_outputs
from .engine import fullness


def retinaface(settings: Settings, run_name: str, one_call: bool) -> Work:
    """The crowd photo. The peers are given the priors, and our time includes making them."""
    data, params = trained_outputs("retinaface_crowd", settings.device)
    logits, deltas, image = data["conf"], data["loc"], params["input_hw"]
    run = params["runs"][run_name]
    grid = AnchorGrid.retinaface(image, params["min_sizes"], params["strides"])
    coding = BoxCoding.ssd()
    scale = deltas.new_tensor(image[::-1] * 2)
    limits = {
        "score_threshold": run["score_threshold"],
        "top_k": run["pre_nms_top_k"],
        "iou_threshold": run["iou_threshold"],
        "max_output": run["max_detections"],
        "plus_one": True,
    }
    engine = partial(
        fastanchors.detections,
        *(logits, deltas, grid, coding, image),
        activation="softmax",
        background=0,
        scale_to_image=True,
        **limits,
    )

    def op_by_op(library: ModuleType) -> tuple[Tensor, Tensor]:
        priors = library.grid_anchors(grid, device=settings.device)
        boxes = library.decode_boxes(deltas[0], priors, coding).mul_(scale)
        scores = (logits[0, :, 1] - logits[0, :, 0]).sigmoid()
        kept = library.nms(boxes, scores, **limits)
        return boxes[kept], scores[kept]

    def view(found: tuple[Tensor, Tensor]) -> list[Tensor]:
        return [rows(*found, torch.ones_like(found[1]))]

    def peer(set_up: Callable[[], Suppressor]) -> Contender:
        inputs = logits[0], deltas[0], data["priors"], image, run
        return Contender(partial(plain.retinaface, *inputs, set_up()), view)

    candidates = int(engine(iou_threshold=None, max_output=None).counts)
    set_ups = suppressors(candidates, run["iou_threshold"], settings)
    work = Work(
        Contender(partial(op_by_op, fastanchors), view),
        fullness(engine, data["scores"]),
        same_rows,
        peers={name: partial(peer, set_up) for name, set_up in set_ups.items()},
        reference=partial(op_by_op, reference),
        expected=view((data[f"{run_name}_boxes"], data[f"{run_name}_scores"])),
        yardsticks={FLOOR: plain.read_pass(logits)},
    )
    if not one_call:
        return work
    slow = partial(reference.detections, *engine.args, **engine.keywords)
    return replace(work, ours=Contender(engine, engine_rows), reference=slow)


def nanodet(settings: Settings, run_name: str) -> Work:
    """Four photos, 80 classes, distances as distributions over 8 bins."""
    data, params = trained_outputs("nanodet_coco_416_b4", settings.device)
    logits, bins, run = data["cls"], data["reg"], params["runs"][run_name]
    strides, side = params["strides"], params["input_hw"][0]
    cells = [[(0, 0, stride, stride)] for stride in strides]
    grid = AnchorGrid(cells, strides, 0.5, "centers", feature_sizes=params["feature_hw"])
    call = partial(
        fastanchors.detections,
        *(logits, bins, grid, BoxCoding.distance("centers", bins=8), (side, side)),
        activation="sigmoid",
        score_threshold=run["score_threshold"],
        clip=True,
        iou_threshold=run["iou_threshold"],
        max_output=run["max_detections"],
    )
    inputs = logits, bins, reference.grid_anchors(grid).to(settings.device), side, run

    def view(found: Any) -> list[Tensor]:
        return [rows(*image) for image in found]

    def per_class(runtime: ModuleType) -> Contender:
        thresholds = run["iou_threshold"], run["score_threshold"]
        suppress = runtime.suppressor(logits.mT.shape, *thresholds, settings.threads)
        return Contender(partial(plain.nanodet_per_class, *inputs, suppress), view)

    peers: Peers = {TORCHVISION: lambda: Contender(partial(plain.nanodet, *inputs), view)}
    if settings.device == "cpu":
        peers |= {runtime.NAME: partial(per_class, runtime) for runtime in (openvino, onnxruntime)}
    columns = [data[f"{run_name}_{column}"] for column in ("boxes", "scores", "labels")]
    images = [data[f"{run_name}_image"] == image for image in range(len(logits))]
    return Work(
        Contender(call, engine_rows),
        fullness(call),
        same_rows,
        peers=peers,
        reference=partial(reference.detections, *call.args, **call.keywords),
        expected=view([[column[image] for column in columns] for image in images]),
        yardsticks={FLOOR: plain.read_pass(logits)},
    )
