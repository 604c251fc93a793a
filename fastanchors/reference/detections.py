"""The engine as the composition of the other functions: build, decode and score everything."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from .._arguments import FORM_COLUMNS, ImageSizes, Size, tensor_list, working_dtype
from ..angles import AngleCoding
from ..coding import BoxCoding
from ..endings import NMS, Ending, steps_of
from ..engine import Activation, Detections, Levels, Scope
from ..grid import AnchorGrid
from ._layouts import as_rows, grid_sizes, joined_rows, own_slots
from ._tensors import above, in_frames, is_finite, is_number, padded, ranked, size_table
from .coder import clipped_as, decode_boxes
from .grid_anchors import grid_anchors
from .iou import sides
from .nms import nms
from .soft_nms import soft_nms


def detections(
    scores: Levels,
    deltas: Levels,
    anchors: AnchorGrid | Tensor | None,
    coding: BoxCoding,
    image_sizes: ImageSizes | None = None,
    *,
    activation: Activation,
    iou_threshold: float | None,
    background: int | None = None,
    factors: Levels | None = None,
    factor_mode: Literal["product", "sqrt"] = "product",
    best_class: bool = False,
    classes: Sequence[int] | None = None,
    score_threshold: float | None = None,
    top_k: int | None = None,
    top_k_per: Scope = "image",
    scale_to_image: bool = False,
    clip: bool = False,
    min_size: float | None = None,
    center_inside: bool = False,
    plus_one: bool | None = None,
    nms_per: Scope = "class",
    max_per_group: int | None = None,
    max_output: int | None = None,
    ending: Ending | None = None,
    feature_sizes: Sequence[Size] | None = None,
    frames: int | None = None,
) -> Detections:
    """See :func:`fastanchors.detections`."""
    plus_one = coding.plus_one if plus_one is None else plus_one
    head = read_head(scores, deltas, factors, anchors, coding, feature_sizes, frames)
    late, soft = steps_of(ending)
    rule = ending if isinstance(ending, NMS) else NMS()
    rotation = None if coding.angle is None else coding.angle.rotation
    early = head if late is None else dataclasses.replace(head, factors=None)
    probabilities, ranks = scored(early, activation, factor_mode)
    candidates = passing(early, probabilities, activation, factor_mode, score_threshold)
    goes_on = candidates
    if late is not None:
        probabilities, _ = scored(head, activation, factor_mode)
        goes_on = passing(head, probabilities, activation, factor_mode, None)
        goes_on &= above(probabilities, late.score_threshold)
    candidates &= wanted_classes(head.values, background, best_class, classes)
    images, _, num_classes = head.values.shape
    decoded = in_frames(
        decode_boxes(head.deltas, head.anchors, head.coding), coding.columns * head.frames
    )
    levels = torch.repeat_interleave(torch.tensor(head.level_sizes, device=ranks.device))
    sizes = size_table((0, 0) if image_sizes is None else image_sizes, ranks).expand(images, 3)

    def groups(chosen: Tensor, scope: Scope) -> Tensor:
        if scope == "level":
            return levels[chosen // num_classes]
        return chosen % num_classes if scope == "class" else torch.zeros_like(chosen)

    rows = []
    for image in range(images):
        # Candidates are numbered anchor * classes + class, and stay in their order from here on.
        rank = ranks[image].flatten()
        chosen = ranked(rank, candidates[image].flatten())
        if top_k is not None:
            chosen = chosen[_place_in_group(groups(chosen, top_k_per)) < top_k]
        if late is not None or soft is not None:
            rank, chosen = probabilities[image].flatten(), chosen.sort().values
            chosen = chosen[ranked(rank[chosen], goes_on[image].flatten()[chosen])]

        sets = chosen % num_classes if decoded.shape[2] > 1 else 0
        boxes = decoded[image][chosen // num_classes, sets]
        boxes, passes = under_box_rules(
            boxes,
            sizes[image],
            scale_to_image,
            clip,
            min_size,
            center_inside,
            plus_one,
            coding.angle,
        )
        chosen, boxes = chosen[passes], boxes[passes]

        score = probabilities[image].flatten()[chosen]
        if soft is not None:
            order = chosen.argsort()
            picks, score = soft_nms(
                boxes[order],
                score[order],
                **dataclasses.asdict(soft),
                iou_threshold=iou_threshold or 0,
                idxs=groups(chosen[order], nms_per),
                plus_one=plus_one,
                rotation=rotation,
            )
            chosen, boxes = chosen[order[picks]], boxes[order[picks]]

        group = groups(chosen, nms_per)
        if iou_threshold is not None and soft is None:
            kept = torch.zeros_like(chosen, dtype=torch.bool)
            for number in group.unique():
                members = (group == number).nonzero()[:, 0]
                survivors = nms(
                    boxes[members],
                    rank[chosen[members]],
                    iou_threshold,
                    max_output=max_output if max_per_group is None else max_per_group,
                    plus_one=plus_one,
                    overlap=rule.overlap,
                    rotation=rotation,
                    greedy=rule.greedy,
                )
                kept[members[survivors]] = True
        else:
            kept = torch.ones_like(chosen, dtype=torch.bool)
            if max_per_group is not None:
                kept = _place_in_group(group) < max_per_group
        chosen, boxes, score = [field[kept][:max_output] for field in (chosen, boxes, score)]
        rows.append((boxes, score, chosen % num_classes, chosen // num_classes))

    counts = levels.new_tensor([len(row[0]) for row in rows])
    return Detections(
        padded([row[0] for row in rows], max_output, 0, like=decoded.flatten(0, 2)),
        padded([row[1] for row in rows], max_output, 0, like=ranks.flatten()),
        padded([row[2] for row in rows], max_output, -1, like=counts),
        padded([row[3] for row in rows], max_output, -1, like=counts),
        counts,
    )


def proposals(
    scores: Levels,
    deltas: Levels,
    anchors: AnchorGrid | Tensor | None,
    coding: BoxCoding,
    image_sizes: ImageSizes,
    *,
    activation: Literal["none", "sigmoid"] = "none",
    score_threshold: float | None = None,
    top_k: int | None = 1000,
    min_size: float | None = None,
    center_inside: bool = False,
    iou_threshold: float | None = 0.7,
    max_per_level: int | None = None,
    max_output: int | None = 1000,
    feature_sizes: Sequence[Size] | None = None,
    frames: int | None = None,
) -> Detections:
    """See :func:`fastanchors.proposals`."""
    found = detections(
        scores,
        deltas,
        anchors,
        coding,
        image_sizes,
        activation=activation,
        score_threshold=score_threshold,
        top_k=top_k,
        top_k_per="level",
        clip=True,
        min_size=min_size,
        center_inside=center_inside,
        iou_threshold=iou_threshold,
        nms_per="level",
        max_per_group=max_per_level,
        max_output=max_output,
        feature_sizes=feature_sizes,
        frames=frames,
    )
    return Detections(*[field.detach() for field in found])


@dataclasses.dataclass
class Head:
    """A head's levels, joined."""

    values: Tensor  # [N, P, C]
    factors: Tensor | None  # [N, P, 1]
    deltas: Tensor  # [N, P, K]
    anchors: Tensor  # [P, K] or [N, P, K]
    coding: BoxCoding
    frames: int
    level_sizes: list[int]


def read_head(
    scores: Levels,
    deltas: Levels,
    factors: Levels | None,
    anchors: AnchorGrid | Tensor | None,
    coding: BoxCoding,
    feature_sizes: Sequence[Size] | None,
    frames: int | None,
) -> Head:
    scores, deltas = tensor_list(scores, "scores"), tensor_list(deltas, "deltas")
    factors = [] if factors is None else tensor_list(factors, "factors")
    given = [anchors] if isinstance(anchors, Tensor) else []
    dtype, device = working_dtype(*scores, *deltas, *factors, *given), scores[0].device

    if isinstance(anchors, AnchorGrid):
        frames, slots = anchors.frames, [len(cell) for cell in anchors.cells]
        feature_sizes = grid_sizes(anchors, feature_sizes, scores)
        level_sizes = anchors.level_sizes(feature_sizes)
        anchors = grid_anchors(anchors, feature_sizes, dtype=dtype, device=device)
    else:
        if anchors is not None:
            frames = anchors.shape[-1] // FORM_COLUMNS[coding.anchor_form]
        frames = frames or 1
        slots = own_slots(scores, deltas, frames * coding.channels)
        level_sizes = [as_rows(level, a).shape[1] for level, a in zip(scores, slots)]
    if anchors is None:
        anchors = torch.zeros(sum(level_sizes), 2 * frames, device=device)
        coding = dataclasses.replace(coding, anchor_form="points")

    return Head(
        joined_rows(scores, slots, dtype),
        joined_rows(factors, slots, dtype) if factors else None,
        joined_rows(deltas, slots, dtype),
        anchors,
        coding,
        frames,
        level_sizes,
    )


def scored(head: Head, activation: Activation, factor_mode: str) -> tuple[Tensor, Tensor]:
    """The scores, and the values that rank them."""
    scores = activated(head.values, head.factors, activation, factor_mode)
    return scores, head.values if activation == "sigmoid" and head.factors is None else scores


def passing(
    head: Head, scores: Tensor, activation: Activation, mode: str, threshold: float | None
) -> Tensor:
    """Which scores are above the threshold, and have a factor that is so by itself."""
    if head.factors is None:
        return above(scores, threshold)
    return above(scores, threshold) & above(
        combined(1.0, head.factors, activation, mode), threshold
    )


def activated(values: Tensor, factors: Tensor | None, activation: Activation, mode: str) -> Tensor:
    """The scores of rows ``[..., C]`` of a head's values."""
    if activation != "none":
        values = values.sigmoid() if activation == "sigmoid" else values.softmax(-1)
    return values if factors is None else combined(values, factors, activation, mode)


def combined(scores: Tensor | float, factors: Tensor, activation: Activation, mode: str) -> Tensor:
    product = scores * (factors if activation == "none" else factors.sigmoid())
    return product.sqrt() if mode == "sqrt" else product


def wanted_classes(
    values: Tensor, background: int | None, best_class: bool, classes: Sequence[int] | None
) -> Tensor:
    wanted, labels = is_number(values), range(values.shape[-1])
    if background is not None:
        wanted = wanted & wanted.new_tensor([label != labels[background] for label in labels])
    if best_class:
        best = values.masked_fill(~wanted, -math.inf).amax(-1, keepdim=True)
        wanted = wanted & (values == best)
        wanted = wanted & (wanted.cumsum(-1) == 1)
    if classes is not None:
        wanted = wanted & wanted.new_tensor([label in classes for label in labels])
    return wanted


def under_box_rules(
    boxes: Tensor,
    sizes: Tensor,
    scale_to_image: bool,
    clip: bool,
    min_size: float | None,
    center_inside: bool,
    plus_one: bool,
    angle: AngleCoding | None = None,
) -> tuple[Tensor, Tensor]:
    """Rows ``[..., K, columns]`` scaled and clipped to ``sizes`` ``[..., 3]``, and which pass."""
    upright = angle is None
    boxes = in_frames(boxes, 4 if upright else 5)
    size, scale = sizes[..., None, None, :].split(2, dim=-1)
    if scale_to_image:
        boxes = boxes * torch.cat([size, size], dim=-1)
    passes = is_finite(boxes).all(-1)
    if clip:
        boxes = clipped_as(angle, boxes, size, plus_one)
        passes = passes & is_finite(boxes).all(-1)
    lengths = sides(boxes, plus_one) if upright else boxes[..., 2:4]
    if min_size is not None and min_size > -math.inf:
        least, unscaled = min_size * scale, scale.new_tensor(min_size)
        least = torch.where((least == 0) & (unscaled > 0) & (scale > 0), unscaled, least)
        passes = passes & (lengths >= least).all(-1)
    if center_inside:
        centers = boxes[..., :2] + 0.5 * lengths if upright else boxes[..., :2]
        passes = passes & (centers < size).all(-1)
    return boxes.flatten(-2), passes.all(-1)


def _place_in_group(groups: Tensor) -> Tensor:
    """For each entry, how many earlier ones are of its group."""
    places = torch.empty_like(groups)
    for number in groups.unique():
        members = groups == number
        places[members] = members.cumsum(0)[members] - 1
    return places
