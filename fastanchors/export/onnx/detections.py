"""The fused call: the reference's steps, on a whole batch's candidates at once."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..._arguments import Size
from ..._groups import level_numbers
from ..._ops._pairs import at
from ...coding import BoxCoding
from ...engine import Activation, Scope
from ...grid import AnchorGrid
from ...reference._tensors import in_frames, size_table
from ...reference.coder import decode_boxes
from ...reference.detections import (
    Head,
    passing,
    read_head,
    scored,
    under_box_rules,
    wanted_classes,
)
from . import _places
from .nms import Rule, suppress


def detections(
    scores: list[Tensor],
    deltas: list[Tensor],
    factors: list[Tensor],
    anchors: Tensor | None,
    grid: AnchorGrid | None,
    feature_sizes: Sequence[Size] | None,
    frames: int,
    image_sizes: Tensor | None,
    coding: BoxCoding,
    activation: Activation,
    iou_threshold: float | None,
    background: int | None,
    factor_mode: str,
    best_class: bool,
    classes: list[int] | None,
    score_threshold: float | None,
    top_k: int | None,
    top_k_per: Scope,
    scale_to_image: bool,
    clip: bool,
    min_size: float | None,
    center_inside: bool,
    pixel_plus_one: bool,
    nms_per: Scope,
    max_per_group: int | None,
    max_output: int | None,
    overlap: str,
    greedy: bool,
) -> tuple[Tensor, ...]:
    head = read_head(scores, deltas, factors, grid or anchors, coding, feature_sizes, frames)
    probabilities, ranks = scored(head, activation, factor_mode)
    wanted = passing(head, probabilities, activation, factor_mode, score_threshold)
    wanted = wanted & wanted_classes(head.values, background, best_class, classes)
    listed, places = _ranked(head, ranks, wanted, top_k, "image" if top_k is None else top_k_per)
    indices, labels = [_places.take(column, places, -1) for column in listed[1:]]
    values = _places.take(probabilities[listed], places, 0)

    sizes = size_table((0, 0) if image_sizes is None else image_sizes, ranks)
    rules = scale_to_image, clip, min_size, center_inside, pixel_plus_one, coding.angle
    boxes, passes = under_box_rules(_decoded(head, indices, labels), sizes, *rules)
    members = (passes & (places >= 0))[:, None]
    if nms_per != "image":
        groups, count = _groups(head, indices, labels, nms_per)
        members = members & (groups[:, None] == torch.arange(count, device=groups.device)[:, None])
    rotation = None if coding.angle is None else coding.angle.rotation
    rule = Rule(iou_threshold, pixel_plus_one, overlap, rotation, greedy)
    kept = suppress(boxes, members, rule, max_per_group, max_output)
    columns, counts = _places.results(kept, max_output)
    fields = (boxes, 0), (values, 0), (labels, -1), (indices, -1)
    return *[at(field, columns, padding) for field, padding in fields], counts


def _ranked(
    head: Head, ranks: Tensor, wanted: Tensor, top_k: int | None, scope: Scope
) -> tuple[tuple[Tensor, ...], Tensor]:
    """A list of (image, anchor, class), and each image's places in it after top-k, best first."""
    if scope == "class":
        images, labels, anchors = wanted.mT.nonzero().unbind(1)
    else:
        images, anchors, labels = wanted.nonzero().unbind(1)
    values, batch = ranks[images, anchors, labels], ranks.shape[0]
    if scope == "image":
        places = _places.best(values, _places.in_segments(images, batch), top_k)
        return (images, anchors, labels), places

    groups, count = _groups(head, anchors, labels, scope)
    places = _places.in_segments(images * count + groups, batch * count)
    places = _places.best(values, places, top_k).unflatten(0, (batch, count)).flatten(1)
    places = _places.gapless(places)
    if scope == "class":  # among equals, the anchor counts before the class
        places = _places.best(-anchors.to(values.dtype), places)
    return (images, anchors, labels), _places.best(values, places)


def _groups(head: Head, anchors: Tensor, labels: Tensor, scope: Scope) -> tuple[Tensor, int]:
    """Each candidate's class or level, and how many there are."""
    if scope == "class":
        return labels, head.values.shape[2]
    return level_numbers(anchors, head.level_sizes), len(head.level_sizes)


def _decoded(head: Head, indices: Tensor, labels: Tensor) -> Tensor:
    """The boxes of the chosen candidates alone."""
    deltas = in_frames(head.deltas, head.frames * head.coding.channels)
    deltas = torch.constant_pad_nd(deltas, (0, 0, 0, 0, 1, 0))
    sets = labels.clamp(min=0) if deltas.shape[2] > 1 else torch.zeros_like(labels)
    images = torch.arange(indices.shape[0], device=indices.device)[:, None]
    pick = _places.take if head.anchors.dim() == 2 else at
    anchors = pick(head.anchors.to(deltas.dtype), indices, 0)
    return decode_boxes(deltas[images, indices + 1, sets], anchors, head.coding)
