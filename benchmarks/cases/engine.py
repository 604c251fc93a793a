"""From seeded head outputs to proposals and detections."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torchvision.ops import nms as stock_nms

import fastanchors
from fastanchors import AnchorGrid, BoxCoding, reference

from .. import scenes
from ..agreement import engine_rows, same_rows, same_scores
from ..case import FLOOR, TORCHVISION, Contender, Inputs, Peers, Settings, Work
from ..peers import floors, openvino, select_first, torchvision
from ..peers.nms import on_runtime
from ..scenes import Head, Pyramid

EngineCall: TypeAlias = "partial[fastanchors.Detections]"

ON_BOXES = "our RPN on boxes"
NMS_OF_EIGHT = "our NMS of 8 boxes"
MIXED = f"torch with {openvino.NAME}'s NMS"


def fullness(call: EngineCall, scores: Tensor | None = None) -> str:
    """The batch's candidates, those that survive NMS, and those returned.

    Candidates are the ``scores`` above the threshold, or without them what reaches NMS.
    """
    if scores is None:
        candidates = call(iou_threshold=None, max_output=None).counts
    else:
        candidates = scores > call.keywords["score_threshold"]
    stages = [candidates, call(max_output=None).counts, call().counts]
    counts = (int(stage.sum()) for stage in stages)
    return "{:,} candidates, {:,} after NMS, {:,} returned".format(*counts)


def rpn(
    settings: Settings,
    top_k: int = 1000,
    batch: int = 1,
    kind: str = "",
    frames: int = 1,
    image: tuple[int, int] = scenes.IMAGE,
    dtype: torch.dtype = torch.float32,
    layout: torch.memory_format = torch.contiguous_format,
) -> Work:
    pyramid = Pyramid.rpn(image)

    def make(generator: torch.Generator) -> tuple[list[Tensor], ...]:
        head = scenes.rpn_head(pyramid, batch, generator, frames)
        return _levels(_as_unkind(head, pyramid, kind, generator).to(dtype), pyramid, layout)

    inputs = scenes.stream(make, settings)
    call = partial(
        fastanchors.proposals,
        anchors=pyramid.grid(frames),
        coding=BoxCoding.torchvision(),
        image_sizes=image,
        activation="sigmoid",
        top_k=top_k,
        min_size=1e-3,
        iou_threshold=0.7,
        max_output=top_k,
    )
    peers: Peers = {}
    selecting = partial(select_first.rpn, inputs, pyramid, top_k)
    if frames == 1:
        peers[TORCHVISION] = lambda: torchvision.rpn(inputs, pyramid, top_k)
    if frames == 1 and dtype == torch.float32:
        peers[select_first.NAME] = lambda: selecting(partial(stock_nms, iou_threshold=0.7))
    if frames == 1 and _suits_openvino(settings, dtype):
        peers[MIXED] = lambda: selecting(on_runtime(openvino, 0.7, settings.threads, top_k))
        if batch == 1 and layout == torch.contiguous_format:
            peers[openvino.NAME] = lambda: openvino.rpn(inputs, pyramid, top_k, settings.threads)
    return _work(call, inputs, peers, kind)


def tube_rpn(settings: Settings, frames: int) -> Work:
    work = rpn(settings, frames=frames)
    return replace(work, yardsticks={**work.yardsticks, ON_BOXES: rpn(settings).ours})


def ssd(
    settings: Settings,
    batch: int = 1,
    classes: int = 91,
    kind: str = "",
    dtype: torch.dtype = torch.float32,
) -> Work:
    priors = reference.ssd_priors(**scenes.SSD300, clip=False)

    def make(generator: torch.Generator) -> Head:
        head = scenes.ssd_head(batch, classes, generator)
        if kind:
            anchors = 300 * scenes.corners(priors[:, :2], priors[:, 2:])
            head = scenes.unkind_head(head, anchors, torchvision.SSD_WEIGHTS, kind, generator)
        return head.to(dtype)

    inputs = scenes.stream(make, settings)
    call = partial(
        fastanchors.detections,
        anchors=AnchorGrid.ssd(**scenes.SSD300, clip=False),
        coding=BoxCoding.ssd(),
        image_sizes=(300, 300),
        activation="softmax",
        background=0,
        score_threshold=0.01,
        top_k=400,
        top_k_per="class",
        scale_to_image=True,
        clip=True,
        iou_threshold=0.45,
        max_output=200,
    )
    peers: Peers = {TORCHVISION: lambda: torchvision.ssd(inputs)}
    if dtype == torch.float32:
        peers[select_first.NAME] = lambda: select_first.ssd(inputs, priors.to(settings.device))
    if _suits_openvino(settings, dtype):
        peers[openvino.NAME] = lambda: openvino.ssd(inputs, settings.threads)
    return _work(call, inputs, peers, kind, _foreground)


def retinanet(
    settings: Settings,
    batch: int = 1,
    classes: int = 91,
    kind: str = "",
    image: tuple[int, int] = scenes.IMAGE,
    dtype: torch.dtype = torch.float32,
    layout: torch.memory_format | None = None,
) -> Work:
    """Without a ``layout`` the head's outputs are rows, as torchvision's head returns them."""
    pyramid = Pyramid.retinanet(image)

    def make(generator: torch.Generator) -> tuple[list[Tensor], ...]:
        head = scenes.retinanet_head(pyramid, batch, classes, generator)
        return _levels(_as_unkind(head, pyramid, kind, generator).to(dtype), pyramid, layout)

    inputs = scenes.stream(make, settings)
    call = partial(
        fastanchors.detections,
        anchors=pyramid.grid(),
        coding=BoxCoding.torchvision(),
        image_sizes=image,
        activation="sigmoid",
        score_threshold=0.05,
        top_k=1000,
        top_k_per="level",
        clip=True,
        iou_threshold=0.5,
        max_output=300,
    )
    peers: Peers = {TORCHVISION: lambda: torchvision.retinanet(inputs, pyramid)}
    if dtype == torch.float32:
        peers[select_first.NAME] = lambda: select_first.retinanet(inputs, pyramid)
    return _work(call, inputs, peers, kind, torch.sigmoid)


def box_head(settings: Settings, regions: int, classes: int, batch: int = 1) -> Work:
    """An R-CNN's second stage: per-class deltas on each image's own proposals."""
    made = scenes.stream(partial(scenes.box_head, regions, batch, classes), settings)
    inputs = [(*head, proposals) for proposals, head in made]
    call = partial(
        fastanchors.detections,
        coding=BoxCoding.torchvision(torchvision.SSD_WEIGHTS),
        image_sizes=scenes.IMAGE,
        activation="softmax",
        background=0,
        score_threshold=0.05,
        clip=True,
        min_size=0.01,
        iou_threshold=0.5,
        max_output=100,
    )
    peers: Peers = {TORCHVISION: lambda: torchvision.box_head(inputs, scenes.IMAGE)}
    return _work(call, inputs, peers, "", _foreground)


def tiny(settings: Settings) -> Work:
    """The fixed cost of a call: a 2x2 map with two anchors a cell, beside NMS of as many boxes."""

    def make(generator: torch.Generator) -> tuple[Tensor, Tensor]:
        draw = partial(torch.randn, generator=generator)
        return draw(1, 2, 2, 2), 0.2 * draw(1, 8, 2, 2)

    grid, coding = AnchorGrid.torchvision([32], [0.5, 2], strides=[16]), BoxCoding.torchvision()
    options: dict[str, Any] = {"activation": "sigmoid", "iou_threshold": 0.5, "max_output": 8}
    inputs = [(*head, grid, coding) for head in scenes.stream(make, settings)]
    work = _work(partial(fastanchors.detections, **options), inputs, {}, "")
    eights = scenes.stream(partial(scenes.jittered_boxes, 8, copies=2), settings)
    suppress = Contender.over(fastanchors.nms, [(*scene, 0.5) for scene in eights])
    return replace(work, yardsticks={**work.yardsticks, NMS_OF_EIGHT: suppress})


def _as_unkind(head: Head, pyramid: Pyramid, kind: str, generator: torch.Generator) -> Head:
    if not kind:
        return head
    return scenes.unkind_head(head, pyramid.anchors, torchvision.UNIT_WEIGHTS, kind, generator)


def _levels(
    head: Head, pyramid: Pyramid, layout: torch.memory_format | None
) -> tuple[list[Tensor], ...]:
    """Scores and deltas, as rows or as maps in that ``layout``."""
    if layout is None:
        return tuple(map(pyramid.levels, head))
    return tuple(
        [level.contiguous(memory_format=layout) for level in pyramid.as_maps(joined)]
        for joined in head
    )


def _foreground(logits: Tensor) -> Tensor:
    return logits.softmax(2)[..., 1:]


def _suits_openvino(settings: Settings, dtype: torch.dtype) -> bool:
    return settings.device == "cpu" and dtype == torch.float32


def _work(
    call: EngineCall,
    inputs: Inputs,
    peers: Peers,
    kind: str,
    activate: Callable[[Tensor], Tensor] | None = None,
) -> Work:
    logits = [[each[0]] if isinstance(each[0], Tensor) else each[0] for each in inputs]
    scores = None
    if activate is not None:
        scores = torch.cat([activate(level.float()).flatten() for level in logits[0]])
    slow = partial(getattr(reference, call.func.__name__), *inputs[0], **call.keywords)
    crowded = kind in ("equal scores", "untrained") and sum(map(torch.numel, logits[0])) > 1e6
    tied = kind == "equal scores" or logits[0][0].element_size() < 4
    return Work(
        Contender.over(call, inputs, engine_rows, capturable=True),
        fullness(partial(call, *inputs[0]), scores),
        same_rows,
        peers=peers,
        reference=None if crowded else slow,
        tied_agreement=same_scores if tied else None,
        yardsticks={FLOOR: floors.read_pass(logits)},
    )
