"""The derivatives of detections: the kept candidates are scored and decoded again, in torch."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from .. import _arguments, reference
from .. import _registration as register
from .._library import ops
from ..coding import coding_among
from ..reference._layouts import joined_rows, own_slots
from ..reference._tensors import in_frames, size_table
from ..reference.coder import clipped_as
from ..reference.detections import activated


@register.derivative(ops.detections.default)
def _derivative(
    run: register.Function,
    scores: list[Tensor],
    deltas: list[Tensor],
    factors: list[Tensor],
    **given: Any,
) -> tuple[Tensor, ...]:
    boxes, values, labels, indices, counts = run()
    coding, frames, dtype = coding_among(given), given["frames"], boxes.dtype
    width = frames * coding.channels
    slots = given["anchors_per_cell"] or own_slots(scores, deltas, width)
    # Padding reads a row of zeros after the last, so a bad row of the head spoils no gradient.
    real = indices >= 0
    images = torch.arange(indices.shape[0], device=indices.device).unsqueeze(1)

    def kept(rows: Tensor) -> Tensor:
        rows = torch.constant_pad_nd(rows, (0, 0, 0, 1))
        return rows.expand(indices.shape[0], -1, -1)[images, indices]

    classes = labels.clamp(min=0).unsqueeze(2)
    logits = kept(joined_rows(scores, slots, dtype))
    if given["activation"] != "softmax":
        logits = logits.gather(2, classes)
    factor = kept(joined_rows(factors, slots, dtype)) if factors else None
    probabilities = activated(logits, factor, given["activation"], given["factor_mode"])
    if given["activation"] == "softmax":
        probabilities = probabilities.gather(2, classes)

    steps = in_frames(kept(joined_rows(deltas, slots, dtype)), width)
    if steps.shape[2] > 1:
        steps = steps.gather(2, classes.unsqueeze(3).expand(-1, -1, 1, width))
    if coding.anchor_form == "none":
        coding = dataclasses.replace(coding, anchor_form="points")
        anchors = boxes.new_zeros(1, 1, 2 * frames)
    else:
        anchors = _anchors(scores, dtype, given)
        anchors = kept(anchors if anchors.dim() == 3 else anchors.unsqueeze(0))
    corners = in_frames(reference.decode_boxes(steps.squeeze(2), anchors, coding), coding.columns)
    if (sizes := _arguments.sizes_among(given)) is not None:
        size = size_table(sizes, boxes)[:, None, None, :2]
        if given["scale_to_image"]:
            corners = corners * torch.cat([size, size], -1)
        if given["clip"]:
            corners = clipped_as(coding.angle, corners, size, given["pixel_plus_one"])

    return (
        register.with_derivative_of(corners.flatten(2).where(real.unsqueeze(2), 0), boxes),
        register.with_derivative_of(probabilities.squeeze(2).where(real, 0), values),
        labels,
        indices,
        counts,
    )


def _anchors(scores: list[Tensor], dtype: torch.dtype, given: dict[str, Any]) -> Tensor:
    if given["anchors"] is not None:
        return given["anchors"].to(dtype)
    sizes = given["feature_sizes"] or [side for level in scores for side in level.shape[-2:]]
    names = (
        "cells",
        "anchors_per_cell",
        "strides",
        "offsets",
        "anchor_form",
        "clip_anchors",
        "frames",
    )
    return ops.grid_anchors.default(
        sizes, *[given[n] for n in names], False, dtype, scores[0].device
    )
