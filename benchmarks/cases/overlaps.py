"""``box_iou``, and NMS on rotated boxes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor

import fastanchors
from fastanchors import reference

from ..agreement import same_indices
from ..case import (
    FLOOR,
    TORCHVISION,
    Case,
    Contender,
    Inputs,
    Peers,
    Settings,
    Target,
    Unavailable,
    Work,
    case,
)
from ..peers import floors, require
from ..peers.nms import on_arrays
from ..scenes import jittered_boxes, stream
from ..scenes.vehicles import parked_vehicles, turned_boxes

_POWERBOXES, _R_TREE, _FASTBBOX = "powerboxes", "powerboxes R-tree", "fastbbox"
_REFERENCE_BOXES = 1_000


def cases() -> Iterator[Case]:
    yield case("IoU 2,000 x 2,000", upright_iou, 2000)
    yield case("rotated IoU 1,000 x 1,000, scattered", rotated_iou, 1000, 1000, 8)
    yield case("rotated IoU 1,000 x 1,000, all overlapping", rotated_iou, 1000, 15, 25)
    for count in (1_000, 10_000):
        yield case(f"rotated NMS {count:,}", rotated_nms, count)
    yield case("ProbIoU NMS 2,000, not greedy", probiou_nms, 2000)


def _same_overlaps(ours: Tensor, theirs: Tensor) -> float:
    """By share, since each peer is far off on a few pairs."""
    return float(((ours - theirs.to(ours)).abs() < 1e-3).float().mean())


def _on_arrays(function: Callable[..., Any], inputs: Inputs, view: Callable[..., Any]) -> Contender:
    return Contender.over(function, [[x.numpy() for x in each] for each in inputs], view)


def _matrix_work(ours: Contender, peers: Peers, target: Target) -> Work:
    first = ours.first()
    return Work(
        ours,
        f"{first.numel():,} pairs, {int((first > 0).sum()):,} overlap",
        _same_overlaps,
        peers=peers,
        yardsticks={FLOOR: floors.write_pass([first] * len(ours.calls))},
        targets=[target],
    )


def _few(settings: Settings) -> Settings:
    """A matrix is far larger than its inputs, and the peers are slow."""
    return replace(settings, inputs=min(settings.inputs, 4))


def upright_iou(settings: Settings, count: int, others: int | None = None, kind: str = "") -> Work:
    sizes = [count, others or count]
    inputs = stream(
        lambda g: jittered_boxes(sum(sizes), g, kind=kind)[0].split(sizes), _few(settings)
    )
    peers: Peers = {TORCHVISION: lambda: Contender.over(torchvision.ops.box_iou, inputs)}
    if settings.device == "cpu":
        peers[_FASTBBOX] = lambda: _on_arrays(
            require("fastbbox").bbox_overlaps, inputs, torch.from_numpy
        )
    return _matrix_work(
        Contender.over(fastanchors.box_iou, inputs, capturable=True), peers, Target(5)
    )


def rotated_iou(settings: Settings, count: int, spread: float, ratio: float = 1) -> Work:
    inputs = stream(lambda g: turned_boxes(2 * count, spread, g).split(count), _few(settings))
    anticlockwise = [[x * x.new_tensor([1, 1, 1, 1, -1]) for x in each] for each in inputs]
    theirs = partial(torchvision.ops.box_iou, fmt="cxcywhr")
    peers: Peers = {TORCHVISION: lambda: Contender.over(theirs, anticlockwise)}
    if settings.device == "cpu":
        peers[_POWERBOXES] = lambda: _on_arrays(
            require("powerboxes").rotated_iou_distance,
            [[x.double() for x in each] for each in inputs],
            lambda distances: 1 - torch.from_numpy(distances),
        )
    ours = partial(fastanchors.box_iou, rotation="cw_degrees")
    target = Target(ratio if settings.device == "cpu" else 1)
    return _matrix_work(Contender.over(ours, inputs, capturable=True), peers, target)


def _nms_work(scenes: Inputs, peers: Peers, target: Target, **options: Any) -> Work:
    boxes, scores = scenes[0]
    call: Callable[..., Tensor] = partial(fastanchors.nms, **options)
    ours, slow = Contender.over(call, scenes), partial(reference.nms, boxes, scores, **options)
    return Work(
        ours,
        f"{len(boxes):,} boxes, {len(ours.first()):,} kept",
        same_indices,
        peers=peers,
        reference=slow if len(boxes) <= _REFERENCE_BOXES else None,
        expected=None if boxes.is_cpu else call(boxes.cpu(), scores.cpu()),
        yardsticks={FLOOR: floors.read_pass(scenes)},
        targets=[target] if peers else [],
    )


def rotated_nms(
    settings: Settings, count: int, threshold: float = 0.5, copies: int = 10, spread: float = 0
) -> Work:
    """With a ``spread``, the boxes lie at any angle in a square of that side."""

    def make(generator: torch.Generator) -> tuple[Tensor, Tensor]:
        boxes, scores = parked_vehicles(count, generator, copies)
        return turned_boxes(count, spread, generator) if spread else boxes, scores

    scenes = stream(make, _few(settings) if spread else settings)

    def r_tree() -> Contender:
        """It panics on some scenes, which is no ``Exception`` and would end the whole run."""
        peer = on_arrays(require("powerboxes").rtree_rotated_nms, threshold, float).contender(
            scenes
        )
        try:
            for call in peer.calls:
                call()
        except BaseException as error:
            if type(error).__name__ != "PanicException":
                raise
            raise Unavailable(f"it fails on these scenes: {error}") from error
        return peer

    peers: Peers = {_R_TREE: r_tree} if settings.device == "cpu" else {}
    return _nms_work(scenes, peers, Target(10), iou_threshold=threshold, rotation="cw_degrees")


def probiou_nms(settings: Settings, count: int, threshold: float = 0.7) -> Work:
    def make(generator: torch.Generator) -> tuple[Tensor, Tensor]:
        boxes, scores = parked_vehicles(count, generator)
        return torch.cat([boxes[:, :4], boxes[:, 4:].deg2rad()], 1), scores

    def ultralytics() -> Contender:
        require("benchmarks.frameworks._ultralytics")  # it keeps ultralytics offline
        from ultralytics.utils import metrics, nms

        call = partial(nms.TorchNMS.fast_nms, iou_func=metrics.batch_probiou)
        return Contender.over(call, [(*scene, threshold) for scene in scenes])

    scenes = stream(make, _few(settings))
    options = {"overlap": "probiou", "rotation": "cw_radians", "greedy": False}
    return _nms_work(
        scenes, {"ultralytics": ultralytics}, Target(10), iou_threshold=threshold, **options
    )
