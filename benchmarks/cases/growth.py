"""Inputs on which a cost could grow faster than the job, each beside ten calls on a tenth of it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor

import fastanchors
from fastanchors import AnchorGrid, BoxCoding, reference

from .. import scenes
from ..agreement import REQUIRED, engine_rows, same_indices, same_rows, same_values
from ..case import TENTHS, Agreement, Case, Contender, Settings, Target, Work, case

_SCORING: dict[str, Any] = {"activation": "sigmoid", "iou_threshold": 0.5}


@dataclass(frozen=True)
class _Job:
    """``function(*make(size, generator), **options)``. The reference checks size ``checked``.

    ``shortcuts`` take the same arguments and do the main step, at no less than half our cost.
    """

    function: str
    make: Callable[[int, Generator], tuple[Any, ...]]
    size: int
    checked: int
    unit: str
    options: dict[str, Any] = field(default_factory=dict)
    agreement: Agreement = same_indices
    shortcuts: dict[str, Callable[..., Any]] = field(default_factory=dict)


def cases(settings: Settings) -> Iterator[Case]:
    return (case(name, growth, name) for name in JOBS)


def growth(settings: Settings, name: str) -> Work:
    job = JOBS[name]
    call = partial(getattr(fastanchors, job.function), **job.options)
    few = replace(settings, inputs=2)
    sample = scenes.stream(partial(job.make, job.checked), few)[0]
    on_cpu = job.make(job.checked, settings.generator())
    share = job.agreement(call(*sample), getattr(reference, job.function)(*on_cpu, **job.options))
    if share < REQUIRED:
        raise AssertionError(f"only {share:.2%} agrees with the reference")
    inputs = scenes.stream(partial(job.make, job.size), few)
    # Ten different tenths fill as much memory as one whole, so the caches favour neither.
    seeds = [replace(few, seed=settings.seed + 1 + pair) for pair in range(5)]
    tenths = [s for each in seeds for s in scenes.stream(partial(job.make, job.size // 10), each)]
    yardsticks = {TENTHS: Contender([lambda: [call(*each) for each in tenths]])}
    yardsticks |= {way: Contender.over(run, inputs) for way, run in job.shortcuts.items()}
    return Work(
        Contender.over(call, inputs),
        f"{job.size:,} {job.unit}",
        job.agreement,
        yardsticks=yardsticks,
        targets=[Target(0.5, against) for against in yardsticks],
    )


def _jittered(count: int, generator: Generator) -> tuple[Any, ...]:
    return *scenes.jittered_boxes(count, generator), 0.5


def _zero_rows(count: int, generator: Generator) -> tuple[Any, ...]:
    boxes, scores = scenes.jittered_boxes(count, generator)
    boxes[torch.rand(count, generator=generator) < 0.9] = 0
    return boxes, scores, 0.1


def _decades(count: int, generator: Generator) -> tuple[Any, ...]:
    draw = torch.rand(count, 4, generator=generator)
    sides = 10 ** (7 * draw[:, 2:3] - 2)
    return scenes.corners(30 * math.sqrt(count) * draw[:, :2], sides), draw[:, 3].clone(), 0.5


def _tubes(count: int, generator: Generator) -> tuple[Any, ...]:
    tubes, scores = scenes.jittered_boxes(count, generator, frames=32)
    tubes[:, -4 * 8 :] = 0
    return tubes, scores, 0.5


def _crowd(anchors: int, generator: Generator) -> tuple[Any, ...]:
    """Three anchors every 8 pixels and a box for every 60 of them, on an image that grows."""
    side = round(math.sqrt(anchors / 3))
    grid = AnchorGrid.torchvision([32], scenes.RATIOS, strides=[8])
    table = reference.grid_anchors(replace(grid, feature_sizes=[(side, side)]))
    return table, scenes.objects(anchors // 60, (8 * side, 8 * side), (16, 48), generator), 0.7, 0.3


def _head(anchors: int, generator: Generator) -> tuple[Any, ...]:
    """Rows of 80 classes, and anchors on an image that grows with them."""
    side = 8 * math.sqrt(anchors)
    table = scenes.objects(anchors, (side, side), (16, 64), generator)
    logits = torch.randn(1, anchors, 80, generator=generator)
    deltas = 0.1 * torch.randn(1, anchors, 4, generator=generator)
    return logits, deltas, table, BoxCoding.torchvision()


def _same_detections(ours: fastanchors.Detections, theirs: fastanchors.Detections) -> float:
    return same_rows(engine_rows(ours), engine_rows(theirs))


def _same_matches(ours: tuple[Tensor, Tensor], theirs: tuple[Tensor, Tensor]) -> float:
    return same_values(ours[0], theirs[0])


def _on_head(shortcuts: dict[str, Callable[..., Any]], **options: Any) -> _Job:
    options |= _SCORING
    return _Job("detections", _head, 300_000, 200, "anchors", options, _same_detections, shortcuts)


def _top_100(logits: Tensor, *rest: Any) -> Any:
    return logits.topk(100, 1)


def _sliced(logits: Tensor, *rest: Any) -> Any:
    return fastanchors.detections(logits[..., :1], *rest, top_k=100, **_SCORING)


JOBS = {
    "NMS": _Job("nms", _jittered, 1_000_000, 2_000, "boxes"),
    "NMS, 90% zero rows": _Job("nms", _zero_rows, 100_000, 2_000, "boxes"),
    "NMS, sizes over seven decades": _Job("nms", _decades, 1_000_000, 2_000, "boxes"),
    "NMS, tubes that end in zeros": _Job("nms", _tubes, 30_000, 300, "tubes", {"frames": 32}),
    "soft-NMS": _Job(
        "soft_nms",
        scenes.jittered_boxes,
        300_000,
        300,
        "boxes",
        {"method": "gaussian"},
        same_values,
    ),
    "merging": _Job("merge_boxes", _jittered, 1_000_000, 1_000, "boxes", agreement=same_values),
    "match 100,000 small boxes": _Job(
        "match_anchors", _crowd, 6_000_000, 12_000, "anchors", agreement=_same_matches
    ),
    "top 100 of each of 80 classes": _on_head(
        {"torch.topk": _top_100}, top_k=100, top_k_per="class"
    ),
    "the best of each of 80 classes": _on_head({}, max_per_group=1),
    "one class of 80": _on_head({"slicing first": _sliced}, classes=[0], top_k=100),
}
