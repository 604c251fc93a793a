"""NMS on ready-made boxes."""

from functools import partial

import torch
import torchvision
from torch import Tensor

import fastanchors
from fastanchors import reference

from ..agreement import same_indices
from ..case import FLOOR, TORCHVISION, Contender, Peers, Settings, Work
from ..peers import floors
from ..peers.nms import suppressors
from ..scenes import jittered_boxes, stream

_REFERENCE_BOXES = 5_000


def nms(
    settings: Settings, count: int, copies: int = 10, kind: str = "", threshold: float = 0.5
) -> Work:
    scenes = stream(partial(jittered_boxes, count, copies=copies, kind=kind), settings)
    boxes, scores = scenes[0]
    peers: Peers = {
        name: partial(lambda set_up: set_up().contender(scenes), set_up)
        for name, set_up in suppressors(count, threshold, settings).items()
    }

    def is_greedy(_: Tensor, theirs: Tensor) -> float:
        """Whether some order of the equal scores gives the peer's result."""
        favoured = torch.zeros_like(scores).index_fill_(0, theirs.to(scores.device), 1)
        return same_indices(fastanchors.nms(boxes, favoured, threshold), theirs.sort().values)

    ours = Contender.over(fastanchors.nms, [(*scene, threshold) for scene in scenes])
    slow = partial(reference.nms, boxes, scores, threshold)
    return Work(
        ours,
        f"{count:,} boxes, {len(ours.first()):,} kept",
        same_indices,
        peers=peers,
        reference=slow if count <= _REFERENCE_BOXES else None,
        expected=None if boxes.is_cpu else fastanchors.nms(boxes.cpu(), scores.cpu(), threshold),
        tied_agreement=is_greedy if kind == "equal scores" else None,
        yardsticks={FLOOR: floors.read_pass(scenes)},
    )


def batched_nms(settings: Settings, count: int, classes: int = 80) -> Work:
    def make(generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
        boxes, scores = jittered_boxes(count, generator)
        # An object's copies mostly share a class, as they share a size.
        labels = ((boxes[:, 2:] - boxes[:, :2]).prod(1).log() * 2).long()
        labels = (labels + 16 * (boxes[:, 0] + boxes[:, 2]).div(512).long()) % classes
        return boxes, scores, labels

    scenes = stream(make, settings)
    inputs = [(*scene, 0.5) for scene in scenes]
    ours = Contender.over(fastanchors.batched_nms, inputs)
    return Work(
        ours,
        f"{count:,} boxes, {len(ours.first()):,} kept",
        same_indices,
        peers={TORCHVISION: lambda: Contender.over(torchvision.ops.batched_nms, inputs)},
        yardsticks={FLOOR: floors.read_pass(scenes)},
    )
