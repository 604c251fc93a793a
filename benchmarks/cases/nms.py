"""NMS on ready-made boxes."""

from dataclasses import replace
from functools import partial

import torch
import torchvision
from torch import Tensor

import fastanchors
from fastanchors import reference

from ..agreement import same_indices
from ..case import FLOOR, TORCHVISION, Contender, Peers, Settings, Work
from ..peers import plain
from ..peers.nms import suppressors
from ..scenes import jittered_boxes

TENTH = "ours on a tenth"

_REFERENCE_BOXES = 10_000
_QUADRATIC_BOXES = 100_000


def nms(
    settings: Settings, count: int, copies: int = 10, kind: str = "", threshold: float = 0.5
) -> Work:
    scene = jittered_boxes(count, settings.generator(), copies, kind)
    boxes, scores = (tensor.to(settings.device) for tensor in scene)
    set_ups = suppressors(count, threshold, settings, quadratic=count <= _QUADRATIC_BOXES)
    peers: Peers = {
        name: partial(lambda set_up: set_up().contender(boxes, scores), set_up)
        for name, set_up in set_ups.items()
    }

    def is_greedy(_: Tensor, theirs: Tensor) -> float:
        """Whether some order of the equal scores gives the peer's result."""
        favoured = torch.zeros_like(scores).index_fill_(0, theirs.to(scores.device), 1)
        return same_indices(fastanchors.nms(boxes, favoured, threshold), theirs.sort().values)

    call = partial(fastanchors.nms, boxes, scores, threshold)
    return Work(
        Contender(call),
        f"{count:,} -> {len(call()):,}",
        same_indices,
        peers=peers,
        reference=partial(reference.nms, *call.args) if count <= _REFERENCE_BOXES else None,
        tied_agreement=is_greedy if kind == "equal scores" else None,
        yardsticks={FLOOR: plain.read_pass(boxes, scores)},
    )


def nms_growth(settings: Settings, count: int) -> Work:
    """Beside our own time on a tenth of the boxes."""
    work = nms(settings, count)
    return replace(work, yardsticks={**work.yardsticks, TENTH: nms(settings, count // 10).ours})


def batched_nms(settings: Settings, count: int, classes: int = 80) -> Work:
    generator = settings.generator()
    boxes, scores = jittered_boxes(count, generator)
    # An object's copies mostly share a class, as they share a size.
    labels = ((boxes[:, 2:] - boxes[:, :2]).prod(1).log() * 2).long()
    labels = (labels + 16 * (boxes[:, 0] + boxes[:, 2]).div(512).long()) % classes
    arguments = (*(tensor.to(settings.device) for tensor in (boxes, scores, labels)), 0.5)
    call = partial(fastanchors.batched_nms, *arguments)
    return Work(
        Contender(call),
        f"{count:,} -> {len(call()):,}",
        same_indices,
        peers={TORCHVISION: lambda: Contender(partial(torchvision.ops.batched_nms, *arguments))},
        yardsticks={FLOOR: plain.read_pass(*arguments[:3])},
    )
