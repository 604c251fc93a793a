"""NMS on ready-made boxes."""

import math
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
_STREAM_BOXES = 100_000
_STREAM_SCENES = 64


def nms(
    settings: Settings,
    count: int,
    copies: int = 10,
    kind: str = "",
    threshold: float = 0.5,
    repeated: bool = False,
) -> Work:
    """Unless one scene is ``repeated``, there are too many for a branch predictor to learn."""
    generator = settings.generator()
    number = 1 if repeated else min(math.ceil(_STREAM_BOXES / count), _STREAM_SCENES)
    on_cpu = [jittered_boxes(count, generator, copies, kind) for _ in range(number)]
    scenes = [[tensor.to(settings.device) for tensor in scene] for scene in on_cpu]
    boxes, scores = scenes[0]
    set_ups = suppressors(count, threshold, settings, quadratic=count <= _QUADRATIC_BOXES)
    peers: Peers = {
        name: partial(lambda set_up: set_up().contender(scenes), set_up)
        for name, set_up in set_ups.items()
    }

    def is_greedy(_: Tensor, theirs: Tensor) -> float:
        """Whether some order of the equal scores gives the peer's result."""
        favoured = torch.zeros_like(scores).index_fill_(0, theirs.to(scores.device), 1)
        return same_indices(fastanchors.nms(boxes, favoured, threshold), theirs.sort().values)

    ours = Contender.cycling(fastanchors.nms, [(*scene, threshold) for scene in scenes])
    slow = partial(reference.nms, boxes, scores, threshold)
    return Work(
        ours,
        f"{count:,} -> {len(ours.call()):,}",
        same_indices,
        peers=peers,
        reference=slow if count <= _REFERENCE_BOXES else None,
        expected=None if settings.device == "cpu" else fastanchors.nms(*on_cpu[0], threshold),
        tied_agreement=is_greedy if kind == "equal scores" else None,
        yardsticks={FLOOR: plain.read_pass(boxes, scores)},
    )


def nms_growth(settings: Settings, count: int) -> Work:
    """Beside our own time on a tenth of the boxes."""
    work = nms(settings, count)
    if settings.device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work.ours.call()
        peak = torch.cuda.max_memory_allocated() - before
        work = replace(work, scene=f"{work.scene}, in {peak / count:.0f} bytes a box")
    return replace(work, yardsticks={**work.yardsticks, TENTH: nms(settings, count // 10).ours})


def batched_nms(settings: Settings, count: int, classes: int = 80) -> Work:
    generator = settings.generator()
    boxes, scores = jittered_boxes(count, generator)
    # An object's copies mostly share a class, as they share a size.
    labels = ((boxes[:, 2:] - boxes[:, :2]).prod(1).log() * 2).long()
    labels = (labels + 16 * (boxes[:, 0] + boxes[:, 2]).div(512).long()) % classes
    boxes, scores, labels = (tensor.to(settings.device) for tensor in (boxes, scores, labels))
    call = partial(fastanchors.batched_nms, boxes, scores, labels, 0.5)
    return Work(
        Contender(call),
        f"{count:,} -> {len(call()):,}",
        same_indices,
        peers={TORCHVISION: lambda: Contender(partial(torchvision.ops.batched_nms, *call.args))},
        yardsticks={FLOOR: plain.read_pass(boxes, scores, labels)},
    )
