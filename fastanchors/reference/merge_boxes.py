"""Merging, from a table of which box is a member of which leader."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arguments import working_dtype
from .._overlap import Overlap, Rotation
from ..merging import BoxRule, MergedBoxes, ScoreRule
from ._tensors import above, in_frames, is_finite
from .box_iou import paired_overlap
from .iou import frame_sum, sides
from .nms import nms_padded
from .rotated import direction


class Geometry(NamedTuple):
    overlap: Overlap
    rotation: Rotation | None
    plus_one: bool


def merge_boxes(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    box: BoxRule = "mean",
    score: ScoreRule = "leader",
    beta: float = 1.0,
    vote_threshold: float | None = None,
    extras: Tensor | None = None,
    idxs: Tensor | None = None,
    indices: Tensor | None = None,
    score_threshold: float | None = None,
    max_output: int | None = None,
    plus_one: bool = False,
    frames: int | None = 1,
    overlap: Overlap = "iou",
    rotation: Rotation | None = None,
) -> MergedBoxes:
    """See :func:`fastanchors.merge_boxes`."""
    extras = boxes[..., :0] if extras is None else extras
    idxs = torch.zeros_like(scores, dtype=torch.int64) if idxs is None else idxs
    dtype, single = working_dtype(boxes, scores, extras), boxes.dim() == 2
    boxes, scores, extras = boxes.to(dtype), scores.to(dtype), extras.to(dtype)
    geometry = Geometry(overlap, rotation, plus_one)
    if single:
        boxes, scores, extras, idxs = boxes[None], scores[None], extras[None], idxs[None]
    if indices is None:
        rules: dict[str, Any]
        rules = {"idxs": idxs, "score_threshold": score_threshold, "max_output": max_output}
        indices, counts = nms_padded(boxes, scores, iou_threshold, **geometry._asdict(), **rules)
        indices = indices[:, : int(counts[0])] if single else indices
    elif single:
        indices = indices[None]
    (images, count), places = scores.shape, indices.shape[1]
    heads = indices.long().where((indices.long() >= 0) & (indices.long() < count), -1)

    # Both are [N, K, P].
    own = heads[..., None] == torch.arange(count, device=heads.device)
    threshold = iou_threshold if vote_threshold is None else vote_threshold
    candidates = (above(scores, score_threshold) & is_finite(boxes).all(-1))[:, None]
    near = reached(boxes.detach(), idxs, heads, threshold, geometry) & candidates
    claims = own | (near & ~own.any(1, keepdim=True))
    first = claims & (claims.cumsum(1) == 1)
    numbers = torch.arange(places, device=heads.device)[:, None]
    # ONNX runtimes miscompute `sum - 1`, and `any` over no leaders.
    leaders = torch.where(first.sum(1) > 0, (first * numbers).sum(1), -1)

    members = (first if vote_threshold is None else near | own) & candidates
    image, place, member = members.nonzero().unbind(1)
    merged = reduced(
        boxes, scores, extras, heads, (image, place, member), box, score, beta, geometry
    )
    result = (*merged, heads, leaders.view(images, count), (heads >= 0).count_nonzero(1))
    return MergedBoxes(*[field[0] if single else field for field in result])


def reached(
    boxes: Tensor, idxs: Tensor, heads: Tensor, threshold: float, geometry: Geometry
) -> Tensor:
    """``[N, K, P]``: whether a leader overlaps a box of its group by more than ``threshold``."""
    image = torch.arange(heads.shape[0], device=heads.device)[:, None]
    leading = _with_zeros(boxes)[image, heads]
    same = _with_zeros(idxs)[image, heads][..., None] == idxs[:, None]
    usable = (heads >= 0) & is_finite(leading).all(-1)
    overlaps = paired_overlap(leading[:, :, None], boxes[:, None], *geometry)
    return (overlaps > threshold) & same & usable[..., None]


def reduced(
    boxes: Tensor,
    scores: Tensor,
    extras: Tensor,
    heads: Tensor,
    pairs: tuple[Tensor, Tensor, Tensor],
    box: BoxRule,
    score: ScoreRule,
    beta: float,
    geometry: Geometry,
) -> tuple[Tensor, Tensor, Tensor]:
    """A batch's merged boxes, scores and extras.

    ``pairs`` hold each membership's image, the leader's place among ``heads``, and the member's
    number, in ascending order of that. A place of -1 marks a pair that does not count.
    """
    image, place, member = pairs
    images, places = heads.shape
    counts = place >= 0
    row = (image * places + place).where(counts, images * places)

    def of_leaders(values: Tensor) -> Tensor:
        numbers = torch.arange(images, device=heads.device)[:, None]
        return _with_zeros(values)[numbers, heads].flatten(0, 1).double()

    def of_pairs(values: Tensor) -> Tensor:
        """A pair that does not count gets values that do no harm to any derivative."""
        return values.where(counts[:, None], 0.5)

    def spread(own: Tensor) -> Tensor:
        return of_pairs(_with_zeros(own[None])[0, row])

    def total(terms: Tensor) -> Tensor:
        zeros = terms.new_zeros(images * places + 1, terms.shape[1])
        return zeros.index_add(0, row, terms)[:-1]

    def mean(own: Tensor, values: Tensor) -> Tensor:
        weights = member_scores.where(member_scores > 0, 0)
        sums, weight = total(weights * (values - spread(own))), total(weights)
        return torch.where(weight > 0, own + sums / weight.where(weight > 0, 1), own)

    def enclosing(own: Tensor, corners: Tensor) -> Tensor:
        start, targets = _with_zeros(own[None])[0], row[:, None].expand_as(corners)
        low, high = [
            start.scatter_reduce(0, targets, corners, how)[:-1] for how in ("amin", "amax")
        ]
        return torch.where(torch.arange(own.shape[1], device=own.device) % 4 < 2, low, high)

    rotation = geometry.rotation
    member_boxes = of_pairs(boxes[image, member])
    member_scores = of_pairs(scores[image, member, None]).double()
    own_boxes, own_extras = of_leaders(boxes), of_leaders(extras)
    out_boxes, out_scores, out_extras = own_boxes, of_leaders(scores[..., None]), own_extras
    if box == "mean":
        values = member_boxes.double()
        values = values if rotation is None else _aligned(values, spread(own_boxes), rotation)
        out_boxes = mean(own_boxes, values)
        out_extras = mean(own_extras, of_pairs(extras[image, member]).double())
    elif box == "enclosing" and rotation is None:
        out_boxes = enclosing(own_boxes, member_boxes.double())
    elif box == "enclosing" and rotation is not None:
        start = 0.5 * torch.cat([-own_boxes[:, 2:4], own_boxes[:, 2:4]], 1)
        corners = _on_axes(member_boxes.double(), spread(own_boxes), rotation)
        is_leader = _with_zeros(heads.reshape(1, -1))[0, row] == member
        corners = torch.where(is_leader[:, None], spread(start), corners)
        out_boxes = _from_axes(enclosing(start, corners), own_boxes, rotation)

    if score != "leader":
        weights, values = torch.ones_like(member_scores), member_scores
        if score == "area_mean":
            lengths = member_boxes[:, None, 2:4]
            if rotation is None:
                lengths = sides(in_frames(member_boxes), geometry.plus_one)
            areas = (lengths[..., 0] * lengths[..., 1]).where((lengths > 0).all(-1), 0)
            weights = frame_sum(areas.double())[:, None]
        elif score == "overlap_mean":
            leading = spread(own_boxes).to(boxes.dtype)
            weights = paired_overlap(leading, member_boxes, *geometry).double()[:, None]
        elif score == "power_mean":
            values = (values.log() * beta).exp()
        elif score == "tempered_mean":
            values = ((values / (1 - values)).log() / beta).sigmoid()
        weight = total(weights)
        sums, divisor = total(weights * values).where(weight > 0, 1), weight.where(weight > 0, 1)
        values = sums / ((divisor.log() * beta).exp() if score == "quasi_sum" else divisor)
        if score == "power_mean":
            values = (values.log() / beta).exp()
        out_scores = torch.where(weight > 0, values, out_scores)

    return (
        out_boxes.to(boxes.dtype).view(images, places, boxes.shape[-1]),
        out_scores.to(boxes.dtype).view(images, places),
        out_extras.to(boxes.dtype).view(images, places, extras.shape[-1]),
    )


def _aligned(boxes: Tensor, leaders: Tensor, rotation: str) -> Tensor:
    """Each rotated box in the form whose angle is nearest its leader's."""
    quarter = 90 if rotation.endswith("degrees") else math.pi / 2
    centers, sizes, angles = boxes.split(2, 1)
    turns = ((angles - leaders[:, 4:]) / quarter).round().detach()
    sizes = torch.where(turns % 2 != 0, sizes.flip(1), sizes)
    return torch.cat([centers, sizes, angles - turns * quarter], 1)


def _on_axes(boxes: Tensor, leaders: Tensor, rotation: str) -> Tensor:
    """The corners of the box around each rotated one, on the axes of its leader."""
    (x, y), (width, height) = (boxes[:, :2] - leaders[:, :2]).unbind(1), boxes[:, 2:4].unbind(1)
    (cos, sin), (c, s) = direction(leaders[:, 4], rotation), direction(boxes[:, 4], rotation)
    c, s = 0.5 * (c * cos + s * sin).abs(), 0.5 * (s * cos - c * sin).abs()
    center = torch.stack([x * cos + y * sin, y * cos - x * sin], 1)
    reach = torch.stack([width * c + height * s, width * s + height * c], 1)
    return torch.cat([center - reach, center + reach], 1)


def _from_axes(corners: Tensor, leaders: Tensor, rotation: str) -> Tensor:
    (low, high), (cos, sin) = corners.split(2, 1), direction(leaders[:, 4], rotation)
    x, y = (0.5 * low + 0.5 * high).unbind(1)
    shift = torch.stack([x * cos - y * sin, x * sin + y * cos], 1)
    return torch.cat([leaders[:, :2] + shift, high - low, leaders[:, 4:]], 1)


def _with_zeros(values: Tensor) -> Tensor:
    """One more row for each image, which the index -1 reads."""
    return torch.cat([values, values.new_zeros(values.shape[0], 1, *values.shape[2:])], 1)
