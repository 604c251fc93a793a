"""From seeded head outputs to proposals and detections."""

from dataclasses import replace
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor

import fastanchors
from fastanchors import AnchorGrid, BoxCoding, reference

from .. import heads, scenes
from ..agreement import engine_rows, same_rows, same_scores
from ..case import FLOOR, TORCHVISION, Contender, Peers, Settings, Work
from ..peers import openvino, plain, torchvision
from ..scenes import Pyramid

EngineCall: TypeAlias = "partial[fastanchors.Detections]"

BOXES = "ours with T = 1"


def fullness(call: EngineCall, scores: Tensor | None = None) -> str:
    """The batch's candidates, those that survive NMS, and those returned.

    Candidates are the ``scores`` above the threshold, or without them what reaches NMS.
    """
    if scores is None:
        candidates = call(iou_threshold=None, max_output=None).counts
    else:
        candidates = scores > call.keywords["score_threshold"]
    stages = [candidates, call(max_output=None).counts, call().counts]
    return " -> ".join(f"{int(stage.sum()):,}" for stage in stages)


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
    pyramid, generator = Pyramid.rpn(image), settings.generator()
    head = scenes.rpn_head(pyramid, batch, generator, frames)
    if kind:
        head = scenes.unkind_head(
            head, pyramid.anchors(), torchvision.UNIT_WEIGHTS, kind, generator
        )
    head = head.to(settings.device, dtype)
    scores, deltas = (
        [level.contiguous(memory_format=layout) for level in pyramid.as_maps(joined)]
        for joined in (head.logits, head.deltas)
    )
    call = partial(
        fastanchors.proposals,
        *(scores, deltas, pyramid.grid(frames), BoxCoding.torchvision(), image),
        activation="sigmoid",
        top_k=top_k,
        min_size=1e-3,
        iou_threshold=0.7,
        max_output=top_k,
    )
    peers: Peers = {}
    if frames == 1:
        peers[TORCHVISION] = lambda: torchvision.rpn(pyramid, scores, deltas, top_k)
        if _suits_openvino(settings, dtype) and batch == 1 and scores[0].is_contiguous():
            peers[openvino.NAME] = lambda: openvino.rpn(
                pyramid, scores, deltas, top_k, settings.threads
            )
    return _work(call, peers, head, kind)


def tube_rpn(settings: Settings, frames: int) -> Work:
    work = rpn(settings, frames=frames)
    return replace(work, yardsticks={**work.yardsticks, BOXES: rpn(settings).ours})


def ssd(
    settings: Settings,
    batch: int = 1,
    classes: int = 91,
    kind: str = "",
    dtype: torch.dtype = torch.float32,
) -> Work:
    generator = settings.generator()
    head = scenes.ssd_head(batch, classes, generator)
    if kind:
        anchors = torchvision.default_boxes(1, "cpu", clip=False)()[0]
        head = scenes.unkind_head(head, anchors, torchvision.SSD_WEIGHTS, kind, generator)
    head = head.to(settings.device, dtype)
    grid = AnchorGrid.ssd(**heads.SSD300, clip=False)
    call = partial(
        fastanchors.detections,
        *(head.logits, head.deltas, grid, BoxCoding.ssd(), (300, 300)),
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
    peers: Peers = {TORCHVISION: lambda: torchvision.ssd(head)}
    if _suits_openvino(settings, dtype):
        peers[openvino.NAME] = lambda: openvino.ssd(head, settings.threads)
    return _work(call, peers, head, kind, head.logits.float().softmax(2)[..., 1:])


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
    pyramid, generator = Pyramid.retinanet(image), settings.generator()
    head = scenes.retinanet_head(pyramid, batch, classes, generator)
    if kind:
        head = scenes.unkind_head(
            head, pyramid.anchors(), torchvision.UNIT_WEIGHTS, kind, generator
        )
    head = head.to(settings.device, dtype)
    scores, deltas = (
        pyramid.levels(joined)
        if layout is None
        else [level.contiguous(memory_format=layout) for level in pyramid.as_maps(joined)]
        for joined in (head.logits, head.deltas)
    )
    call = partial(
        fastanchors.detections,
        *(scores, deltas, pyramid.grid(), BoxCoding.torchvision(), image),
        activation="sigmoid",
        score_threshold=0.05,
        top_k=1000,
        top_k_per="level",
        clip=True,
        iou_threshold=0.5,
        max_output=300,
    )
    peers: Peers = {TORCHVISION: lambda: torchvision.retinanet(pyramid, scores, deltas)}
    return _work(call, peers, head, kind, head.logits.float().sigmoid())


def box_head(settings: Settings, regions: int, classes: int, batch: int = 1) -> Work:
    """An R-CNN's second stage: per-class deltas on each image's own proposals."""
    proposals, head = scenes.box_head(regions, batch, classes, settings.generator())
    proposals, head = proposals.to(settings.device), head.to(settings.device)
    coding = BoxCoding.torchvision(torchvision.SSD_WEIGHTS)
    call = partial(
        fastanchors.detections,
        *(head.logits, head.deltas, proposals, coding, scenes.IMAGE),
        activation="softmax",
        background=0,
        score_threshold=0.05,
        clip=True,
        min_size=0.01,
        iou_threshold=0.5,
        max_output=100,
    )
    peers: Peers = {TORCHVISION: lambda: torchvision.box_head(head, proposals, scenes.IMAGE)}
    return _work(call, peers, head, "", head.logits.softmax(2)[..., 1:])


def _suits_openvino(settings: Settings, dtype: torch.dtype) -> bool:
    return settings.device == "cpu" and dtype == torch.float32


def _work(
    call: EngineCall, peers: Peers, head: scenes.Head, kind: str, scores: Tensor | None = None
) -> Work:
    slow = partial(getattr(reference, call.func.__name__), *call.args, **call.keywords)
    crowded = kind in ("equal scores", "untrained") and head.logits.numel() > 1e6
    tied = kind == "equal scores" or head.logits.element_size() < 4
    return Work(
        Contender(call, engine_rows, capturable=True),
        fullness(call, scores),
        same_rows,
        peers=peers,
        reference=None if crowded else slow,
        tied_agreement=same_scores if tied else None,
        yardsticks={FLOOR: plain.read_pass(head.logits)},
    )
