"""Soft-NMS and merging on ready-made boxes."""

from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor

import fastanchors
from fastanchors import reference

from ..case import FLOOR, Contender, Inputs, Peers, Settings, Work
from ..peers import floors, openvino, require
from ..scenes import jittered_boxes, stream

SAHI = "SAHI"
LOOP = "a loop in torch"

_REFERENCE_BOXES, _LOOP_PICKS = 2_000, 2_000
_SIGMA, _FLOOR = 0.5, 0.001


def soft_nms(settings: Settings, count: int, cap: int | None = None, kind: str = "") -> Work:
    scenes = stream(partial(jittered_boxes, count, kind=kind), settings)
    options: dict[str, Any] = {"method": "gaussian", "max_output": cap}

    def by_index(found: Any) -> Tensor:
        indices, scores = (torch.as_tensor(field).cpu() for field in found)
        return torch.zeros(count).index_put_((indices.long(),), scores)

    def on_openvino() -> Contender:
        pick = openvino.soft_suppressor(_SIGMA, _FLOOR, settings.threads, cap)

        def call(boxes: Tensor, scores: Tensor) -> Any:
            return pick(boxes.cpu().numpy()[None], scores.cpu().numpy()[None, None])

        return Contender.over(call, scenes, by_index)

    peers: Peers = {}
    if (cap or count) <= _LOOP_PICKS:
        peers[LOOP] = lambda: Contender.over(partial(_pick_in_torch, cap), scenes, by_index)
    if count <= 30_000:
        peers[openvino.NAME] = on_openvino
    ours = Contender.over(partial(fastanchors.soft_nms, **options), scenes, by_index)
    slow = partial(reference.soft_nms, *scenes[0], **options)
    return Work(
        ours,
        f"{count:,} boxes, {len(ours.first()[0]):,} picked",
        _same_entries,
        peers=peers,
        reference=slow if count <= _REFERENCE_BOXES else None,
        expected=_on_cpu(settings, ours, partial(fastanchors.soft_nms, **options), scenes),
        yardsticks={FLOOR: floors.read_pass(scenes)},
    )


def merge_tiles(settings: Settings, count: int, kind: str = "") -> Work:
    """SAHI is timed only on finding the groups. We compute their boxes too."""
    scenes = stream(partial(jittered_boxes, count, kind=kind), settings)
    options: dict[str, Any] = {"overlap": "ios", "box": "enclosing"}
    options["iou_threshold"] = fastanchors.just_below(0.5)

    def leaders(merged: fastanchors.MergedBoxes) -> Tensor:
        return merged.indices[merged.leaders].cpu().double() + 1

    def sahis_leaders(groups: dict[int, list[int]]) -> Tensor:
        table = torch.zeros(count, dtype=torch.float64)
        for leader, members in groups.items():
            table[[leader, *members]] = leader + 1.0
        return table

    def on_sahi() -> Contender:
        require("numba")  # without it, SAHI falls back to far slower code
        group = require("sahi.postprocess.combine").greedy_nmm
        rows = [torch.cat([b, s[:, None], 0 * s[:, None]], 1).cpu().numpy() for b, s in scenes]
        group(rows[0], "IOS", 0.5)  # it may compile itself
        return Contender.over(group, [(each, "IOS", 0.5) for each in rows], sahis_leaders)

    call = partial(fastanchors.merge_boxes, **options)
    ours = Contender.over(call, scenes, leaders)
    slow = partial(reference.merge_boxes, *scenes[0], **options)
    return Work(
        ours,
        f"{count:,} boxes, {len(ours.first().boxes):,} merged",
        _same_entries,
        peers={SAHI: on_sahi} if count <= 30_000 else {},
        reference=slow if count <= _REFERENCE_BOXES else None,
        expected=_on_cpu(settings, ours, call, scenes),
        yardsticks={FLOOR: floors.read_pass(scenes)},
    )


def _pick_in_torch(cap: int | None, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    picks: list[Tensor]
    scores, picks, decayed = scores.clone(), [], []
    while len(picks) != cap:
        value, best = scores.max(0, keepdim=True)
        if not value > _FLOOR:
            break
        picks.append(best)
        decayed.append(value)
        overlaps = torchvision.ops.box_iou(boxes[best], boxes)[0]
        scores.mul_(overlaps.square_().div_(-_SIGMA).exp_()).index_fill_(0, best, 0)
    return torch.cat(picks), torch.cat(decayed)


def _on_cpu(settings: Settings, ours: Contender, call: Any, scenes: Inputs) -> Tensor | None:
    return None if settings.device == "cpu" else ours.view(call(*[x.cpu() for x in scenes[0]]))


def _same_entries(ours: Tensor, theirs: Tensor) -> float:
    """Among the inputs for which either has a value."""
    either = (ours > 0) | (theirs > 0)
    tolerance = 1e-4 if ours.dtype == torch.float32 else 0
    return float(torch.isclose(ours, theirs, rtol=tolerance)[either].float().mean())
