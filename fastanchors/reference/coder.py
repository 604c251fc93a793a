"""Decoding and encoding. Both axes are done at once: the last dimension is (x, y)."""

import torch
from torch import Tensor

from .._arguments import FORM_COLUMNS, ImageSizes, working_dtype
from ..angles import AngleCoding
from ..coding import BoxCoding
from ._angles import clipped_rotated, least_turning, regular, turned
from ._tensors import clipped, in_frames, limited, size_table
from .iou import sides

_FROM_SIDES = ("distance", "corners")


def decode_boxes(
    deltas: Tensor,
    anchors: Tensor,
    coding: BoxCoding,
    *,
    image_sizes: ImageSizes | None = None,
    frames: int | None = 1,
) -> Tensor:
    """See :func:`fastanchors.decode_boxes`."""
    dtype = working_dtype(deltas, anchors)
    center, size, stride = _extents(anchors.to(dtype), coding)
    values = _in_sets(deltas.to(dtype), coding.channels, center)
    deltas = values if coding.angle is None else values[..., :-1]
    if coding.bins > 1:
        deltas = _mean_bin(in_frames(deltas, coding.bins))
    deltas = _swap_axes(deltas, coding)
    variances, means = _variances_and_means(coding, deltas)
    first, second = (deltas * variances + means).split(2, dim=-1)

    if coding.kind in _FROM_SIDES:
        first = -first if coding.kind == "distance" else first
        shift, extent = 0.5 * (second + first) * size, (second - first) * size
        low, high = center + first * size, center + second * size
    else:
        if coding.kind in ("yolov3", "yolov5"):
            shift = (deltas[..., :2].sigmoid() - 0.5) * variances[:2] * stride
        else:
            shift = first * size
        if coding.max_shift is not None:
            shift = limited(shift, -coding.max_shift, coding.max_shift)
        if coding.kind == "linear":
            ratio = second
        elif coding.kind == "yolov5":
            ratio = (deltas[..., 2:].sigmoid() * variances[2:]).square()
        else:
            ratio = limited(second, coding.min_log_size, coding.max_log_size).exp()
        extent = ratio * size
        low, high = (center + shift) - 0.5 * extent, (center + shift) + 0.5 * extent

    if (angle := coding.angle) is None:
        boxes = torch.cat([low, high - int(coding.inclusive_corner)], dim=-1)
    else:
        base = _angles(anchors.to(dtype), coding)
        turn = values[..., -1:].sigmoid() if angle.sigmoid else values[..., -1:]
        own = base + (turn * angle.variance + angle.mean)
        if coding.kind in _FROM_SIDES or angle.anchor_axes:
            shift = turned(shift, own if coding.kind in _FROM_SIDES else base, angle)
        boxes = regular(center + shift, extent, own, angle)
    if image_sizes is not None:
        table = size_table(image_sizes, boxes)[:, :2]
        limits = table[:, None, None, None] if boxes.dim() == 5 else table[0]
        boxes = clipped_as(angle, boxes, limits, coding.plus_one)
    return boxes.flatten(-3)


def decode_points(deltas: Tensor, anchors: Tensor, coding: BoxCoding) -> Tensor:
    """See :func:`fastanchors.decode_points`."""
    dtype = working_dtype(deltas, anchors)
    center, size, _ = _extents(anchors.to(dtype), coding)
    deltas = _swap_axes(_in_sets(deltas.to(dtype), 2, center), coding)
    variances, means = _variances_and_means(coding, deltas)
    return (center + (deltas * variances[:2] + means[:2]) * size).flatten(-3)


def encode_boxes(
    boxes: Tensor, anchors: Tensor, coding: BoxCoding, *, frames: int | None = 1
) -> Tensor:
    """See :func:`fastanchors.encode_boxes`."""
    dtype = working_dtype(boxes, anchors)
    if coding.angle is not None:
        return _encode_rotated(boxes.to(dtype), anchors.to(dtype), coding, coding.angle)
    center, size, _ = _extents(anchors.to(dtype), coding)
    boxes = _in_sets(boxes.to(dtype), 4, center)
    low, high = boxes.split(2, dim=-1)

    if coding.kind == "distance":
        first, second = (center - low) / size, (high - center) / size
    elif coding.kind == "corners":
        first, second = (low - center) / size, (high - center) / size
    else:
        box_size = sides(boxes, coding.plus_one)
        if coding.anchor_form == "corners":
            box_center = low + 0.5 * box_size
        else:
            box_center = 0.5 * (low + high + int(coding.plus_one))
        first, ratio = (box_center - center) / size, box_size / size
        second = ratio if coding.kind == "linear" else ratio.log()

    return _unscaled(first, second, coding).flatten(-3)


def clipped_as(angle: AngleCoding | None, boxes: Tensor, size: Tensor, plus_one: bool) -> Tensor:
    """Upright or rotated boxes, limited to an image of ``size`` = ``[..., (width, height)]``."""
    return clipped(boxes, size, plus_one) if angle is None else clipped_rotated(boxes, size, angle)


def _encode_rotated(
    boxes: Tensor, anchors: Tensor, coding: BoxCoding, angle: AngleCoding
) -> Tensor:
    center, size, _ = _extents(anchors, coding)
    middle, extent, own = _in_sets(boxes, 5, center).split(2, dim=-1)
    base = _angles(anchors, coding)
    if coding.kind in _FROM_SIDES:
        shift, turn = turned(middle - center, own, angle, back=True), own - base
        first, second = (0.5 * extent - shift) / size, (0.5 * extent + shift) / size
        first = first if coding.kind == "distance" else -first
    else:
        shift = middle - center
        shift = turned(shift, base, angle, back=True) if angle.anchor_axes else shift
        extent, turn = least_turning(extent, own - base, angle)
        first, second = shift / size, extent / size
        second = second if coding.kind == "linear" else second.log()
    turn = (turn - angle.mean) / turn.new_tensor(angle.variance)
    turn = (turn / (1 - turn)).log() if angle.sigmoid else turn
    return torch.cat([_unscaled(first, second, coding), turn], dim=-1).flatten(-3)


def _unscaled(first: Tensor, second: Tensor, coding: BoxCoding) -> Tensor:
    variances, means = _variances_and_means(coding, first)
    return _swap_axes((torch.cat([first, second], dim=-1) - means) / variances, coding)


def _angles(anchors: Tensor, coding: BoxCoding) -> Tensor:
    """``[..., P, 1, 1, 1]``."""
    last = anchors[..., None, None, -1:]
    return last if coding.anchor_form == "rotated" else torch.zeros_like(last)


def _extents(anchors: Tensor, coding: BoxCoding) -> tuple[Tensor, Tensor, Tensor]:
    """Centres, sizes and strides, each ``[..., P, 1, T, 2]``."""
    anchors = in_frames(anchors, FORM_COLUMNS[coding.anchor_form]).unsqueeze(-3)
    first = anchors[..., :2]
    ones = torch.ones_like(first)
    if coding.anchor_form == "points":
        return first, ones, ones
    if coding.anchor_form == "corners":
        size = sides(anchors, coding.plus_one)
        return first + 0.5 * size, size, ones
    return first, anchors[..., 2:4], anchors[..., 4:] if coding.anchor_form == "strided" else ones


def _in_sets(values: Tensor, columns: int, centers: Tensor) -> Tensor:
    """``[..., P, K * T * columns]`` as ``[..., P, K, T, columns]``."""
    return in_frames(in_frames(values, centers.shape[-2] * columns), columns)


def _swap_axes(values: Tensor, coding: BoxCoding) -> Tensor:
    return in_frames(values, 2).flip(-1).flatten(-2) if coding.yx else values


def _variances_and_means(coding: BoxCoding, like: Tensor) -> tuple[Tensor, Tensor]:
    return like.new_tensor(coding.variances), like.new_tensor(coding.means or [0.0] * 4)


def _mean_bin(logits: Tensor) -> Tensor:
    weights = (logits - logits.detach().amax(-1, keepdim=True)).exp()
    bins = torch.arange(logits.shape[-1], dtype=logits.dtype, device=logits.device)
    return (weights * bins).sum(-1) / weights.sum(-1)
