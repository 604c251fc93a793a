"""The assigners, through matrices of every anchor with every object."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from .._arguments import working_dtype
from .._marks import BACKGROUND
from .._overlap import Rotation
from ..conventions.simota import simota_settings
from ._tensors import is_finite, ranked
from .iou import areas as box_areas
from .iou import paired_iou, sides
from .rotated import direction, is_solid, paired_rotated


def match_task_aligned(
    points: Tensor,
    predicted: Tensor,
    scores: Tensor,
    boxes: Tensor,
    labels: Tensor,
    *,
    activation: Literal["none", "sigmoid"],
    rule: Literal["ultralytics", "tood"] = "ultralytics",
    top_k: int = 10,
    alpha: float = 0.5,
    beta: float = 6.0,
    min_size: float = 0.0,
    limits: Tensor | None = None,
    max_per_object: int | None = None,
    rotation: Rotation | None = None,
) -> tuple[Tensor, Tensor]:
    """See :func:`fastanchors.match_task_aligned`."""
    ultralytics = rule == "ultralytics"

    def one_image(
        boxes: Tensor,
        points: Tensor,
        predicted: Tensor,
        scores: Tensor,
        limits: Tensor | None,
        labels: Tensor,
    ) -> tuple[Tensor, Tensor]:
        present, classes = _classes(boxes, labels, scores)
        exists = (_finite(points, predicted) & (points[:, 2:] > 0).all(1))[:, None] & present
        least, allowed = boxes.new_full((len(boxes), 1), min_size), exists
        if limits is not None:
            least = limits[:, :1].fmax(least).clamp(max=1e6)
            allowed = exists & (points[:, 2:].amin(1, keepdim=True) >= limits[:, 1])
        if rotation is None:
            widened = _around(_centers(boxes), sides(boxes, False).clamp(min=least) * 0.5)
            zones = widened.where(least > 0, boxes)
            inside = allowed & _inside(points, zones, 1e-9 if ultralytics else 0.01)
            overlaps = _complete_iou(boxes, predicted) if ultralytics else _ious(predicted, boxes)
        else:
            inside = allowed & _inside_rotated(points, boxes, least, rotation)
            predicted = torch.cat([predicted[:, :2], predicted[:, 2:4].abs(), predicted[:, 4:]], 1)
            overlaps = paired_rotated(boxes[None], predicted[:, None], "probiou", rotation)
        own = (
            scores[:, classes].sigmoid()
            if activation == "sigmoid"
            else scores[:, classes].clamp(0, 1)
        )
        metrics = _power(own, alpha) * _power(overlaps, beta)

        eligible = (inside if ultralytics else exists) & (overlaps > 0) & (metrics > 0)
        picked = _best(metrics, eligible, top_k) & inside
        won = _settled(picked, inside if ultralytics else picked, -overlaps) & (metrics >= 0)
        if max_per_object is not None:
            won = _best(metrics, won & (metrics > 0), max_per_object)
        scale = metrics.where(won, 0).amax(0) + (1e-9 if ultralytics else 1e-7)
        return won, metrics * overlaps.where(won, 0).amax(0) / scale

    return _each_image(one_image, boxes, [points, predicted, scores, limits], labels)


def match_simota(
    points: Tensor,
    predicted: Tensor,
    scores: Tensor,
    boxes: Tensor,
    labels: Tensor,
    *,
    activation: Literal["none", "sigmoid"],
    rule: Literal["yolox", "rtmdet"] = "yolox",
    top_k: int | None = None,
    radius: float | None = None,
    iou_weight: float = 3.0,
    class_weight: float = 1.0,
    centers: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """See :func:`fastanchors.match_simota`."""
    soft, (most, reach) = rule == "rtmdet", simota_settings(rule, top_k, radius)

    def one_image(
        boxes: Tensor,
        points: Tensor,
        predicted: Tensor,
        scores: Tensor,
        centers: Tensor | None,
        labels: Tensor,
    ) -> tuple[Tensor, Tensor]:
        present, classes = _classes(boxes, labels, scores)
        centers = _centers(boxes) if centers is None else centers
        present = present & _finite(centers)
        inside = _inside(points, boxes, 0)
        central = _inside(points, _around(centers, points[:, None, 2:] * reach), 0)
        probability, with_one, with_zero = _entropies(scores, activation == "sigmoid")
        absent = with_zero * (probability * probability) if soft else with_zero
        all_absent = absent.sum(-1)[:, None]
        reached = ((inside if soft else inside | central) & present).any(1)
        usable = _finite(points, predicted) & (points[:, 2:] > 0).all(1) & reached
        exists = usable[:, None] & ~all_absent.isnan() & present

        ious, own = _ious(predicted, boxes), with_one[:, classes]
        if soft:
            miss = ious - probability[:, classes]
            own = (ious * own + (1 - ious) * with_zero[:, classes]) * (miss * miss)
            distances = _squared_distances(points, centers).sqrt() / points[:, 2:3]
            penalty = ((distances - reach) * math.log(10)).exp()
        else:
            penalty = ~(inside & central) * ious.new_tensor(1e5)
        class_costs = (all_absent - absent[:, classes] + own).clamp(min=0)
        costs = class_costs * class_weight - (ious + 1e-7).log() * iou_weight + penalty

        largest = ious.where(exists, 0).sort(0, descending=True).values[:most]
        counts = _sum_in_order(largest).clamp(1, most).long()
        return _settled(_best(-costs, exists, counts.tolist()), exists, costs), ious

    return _each_image(one_image, boxes, [points, predicted, scores, centers], labels)


def match_atss(
    anchors: Tensor, boxes: Tensor, level_sizes: Sequence[int], *, top_k: int = 9
) -> tuple[Tensor, Tensor]:
    """See :func:`fastanchors.match_atss`."""

    def one_image(boxes: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        points, ious = _centers(anchors), _ious(anchors, boxes)
        nearness = -_squared_distances(points, _centers(boxes))
        inside = _inside(points, boxes, 0.01)
        levels = torch.arange(len(anchors), device=anchors.device).split(list(level_sizes))
        usable, picked = _finite(anchors), torch.zeros_like(inside)
        for box in _solid(boxes).nonzero()[:, 0]:
            near = torch.cat([at[ranked(nearness[at, box], usable[at])[:top_k]] for at in levels])
            values = ious[near, box].double()
            mean = _sum_in_order(values) / len(near)
            deviation = (_sum_in_order((values - mean).square()) / (len(near) - 1)).sqrt()
            picked[near, box] = ious[near, box] >= (mean + deviation).to(ious.dtype)
        return _settled(picked & inside, picked & inside, -ious), ious

    return _each_image(one_image, boxes, [anchors])


def match_fcos(
    points: Tensor,
    ranges: Tensor,
    boxes: Tensor,
    *,
    radius: float = 1.5,
    areas: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """See :func:`fastanchors.match_fcos`."""

    def one_image(
        boxes: Tensor, points: Tensor, ranges: Tensor, areas: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        sizes = box_areas(boxes, False) if areas is None else areas[:, 0]
        at, strides = points[:, None, :2], points[:, None, 2:]
        before, after = at - boxes[:, :2], boxes[:, 2:] - at
        short, long = torch.minimum(before, after), torch.maximum(before, after)
        central = (short > 0) & ((at - _centers(boxes)).abs() < strides * radius) & (strides > 0)
        fits = (long.amax(-1) > ranges[:, :1]) & (long.amax(-1) < ranges[:, 1:])
        picked = central.all(-1) & fits & _finite(points)[:, None] & _solid(boxes) & ~sizes.isnan()
        return _settled(picked, picked, sizes.expand_as(picked)), (short / long).prod(-1).sqrt()

    return _each_image(
        one_image, boxes, [points, ranges, None if areas is None else areas[..., None]]
    )


@torch.no_grad()
def _each_image(
    one_image: Callable[..., tuple[Tensor, Tensor]],
    boxes: Tensor,
    tables: list[Any],
    labels: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """``one_image`` gives two ``[P, G]`` matrices: who has won each anchor, and the targets."""
    dtype = working_dtype(boxes, *[table for table in tables if table is not None])
    images, anchors = boxes.shape[:-2], tables[0].shape[-2]
    inputs = [x if x is None else x.to(dtype).expand(*images, -1, -1) for x in (boxes, *tables)]
    inputs += [] if labels is None else [labels]
    matches = boxes.new_full((*images, anchors), BACKGROUND, dtype=torch.int64)
    targets = boxes.new_zeros((*images, anchors), dtype=dtype)
    if anchors and boxes.shape[-2]:
        for image in range(images[0]) if images else [...]:
            won, values = one_image(*[x if x is None else x[image] for x in inputs])
            rows, columns = won.nonzero().unbind(1)
            matches[image][rows], targets[image][rows] = columns, values[won]
    return matches, targets


def _best(values: Tensor, among: Tensor, counts: int | list[int]) -> Tensor:
    """Marks each column's largest values."""
    marks = torch.zeros_like(among)
    for box in range(values.shape[1]):
        count = counts[box] if isinstance(counts, list) else counts
        marks[ranked(values[:, box], among[:, box])[:count], box] = True
    return marks


def _settled(picked: Tensor, rivals: Tensor, costs: Tensor) -> Tensor:
    """Gives each anchor that is picked twice to the cheapest of its rivals."""
    won = picked.clone()
    for anchor in (picked.count_nonzero(1) > 1).nonzero()[:, 0]:
        won[anchor] = False
        won[anchor, ranked(-costs[anchor], rivals[anchor])[0]] = True
    return won


def _finite(*tables: Tensor) -> Tensor:
    return is_finite(torch.cat(tables, 1)).all(1)


def _solid(boxes: Tensor) -> Tensor:
    if boxes.shape[1] == 5:
        return is_solid(boxes)
    return _finite(boxes) & (sides(boxes, False) > 0).all(1)


def _classes(boxes: Tensor, labels: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Which objects are present, and a column of the scores for every one."""
    present = _solid(boxes) & (labels.double() >= 0) & (labels.double() < scores.shape[1])
    return present, labels.long().where(present, 0)


def _centers(boxes: Tensor) -> Tensor:
    return 0.5 * boxes[:, :2] + 0.5 * boxes[:, 2:]


def _around(centers: Tensor, reach: Tensor) -> Tensor:
    return torch.cat([centers - reach, centers + reach], -1)


def _inside(points: Tensor, zones: Tensor, margin: float) -> Tensor:
    at = points[:, None, :2]
    return ((at - zones[..., :2] > margin) & (zones[..., 2:] - at > margin)).all(-1)


def _inside_rotated(points: Tensor, boxes: Tensor, least: Tensor, rotation: str) -> Tensor:
    x, y = (points[:, None, :2] - boxes[:, :2]).unbind(-1)
    cos, sin = direction(boxes[:, 4], rotation)
    steps = torch.stack([x * cos + y * sin, y * cos - x * sin], -1)
    return (steps.abs() <= 0.5 * boxes[:, 2:4].clamp(min=least)).all(-1)


def _squared_length(vectors: Tensor) -> Tensor:
    return vectors[..., 0] * vectors[..., 0] + vectors[..., 1] * vectors[..., 1]


def _squared_distances(points: Tensor, centers: Tensor) -> Tensor:
    return _squared_length(points[:, None, :2] - centers)


def _ious(anchors: Tensor, boxes: Tensor) -> Tensor:
    return paired_iou(anchors[:, None], boxes[None], False)


def _complete_iou(boxes: Tensor, predicted: Tensor, epsilon: float = 1e-7) -> Tensor:
    a, b = boxes[None], predicted[:, None]
    low, high = torch.minimum(a, b), torch.maximum(a, b)
    shared = (low[..., 2:] - high[..., :2]).clamp(min=0).prod(-1)
    widths = [box[..., 2] - box[..., 0] for box in (a, b)]
    heights = [box[..., 3] - box[..., 1] + epsilon for box in (a, b)]
    iou = shared / (widths[0] * heights[0] + widths[1] * heights[1] - shared + epsilon)
    offset = _squared_length(b[..., :2] + b[..., 2:] - a[..., :2] - a[..., 2:]) * 0.25
    apart = offset / (_squared_length(high[..., 2:] - low[..., :2]) + epsilon)
    turn = (widths[1] / heights[1]).atan() - (widths[0] / heights[0]).atan()
    shape = turn * turn * (4 / math.pi**2)
    value = iou - (apart + shape * (shape / (1 - iou + shape + epsilon)))
    return value.where((shared > 0) & (value > 0), 0)


def _power(base: Tensor, exponent: float) -> Tensor:
    if exponent > 16 or exponent % 0.5:
        return (base.log() * exponent).exp()
    result = base.sqrt() if exponent % 1 else torch.ones_like(base)
    for _ in range(int(exponent)):
        result = result * base
    return result


def _entropies(scores: Tensor, logits: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The probabilities, and their cross-entropies with 1 and with 0."""
    if not logits:
        return scores, (-scores.log()).clamp(0, 100), (-(1 - scores).log()).clamp(0, 100)
    small = (-scores.abs()).exp()
    rest = (1 + small).log()
    probability = small.where(scores <= 0, 1) / (1 + small)
    return probability, (-scores).clamp(min=0) + rest, scores.clamp(min=0) + rest


def _sum_in_order(values: Tensor) -> Tensor:
    return sum(values, values.new_zeros(values.shape[1:]))
