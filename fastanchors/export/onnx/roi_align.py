"""Pooling from a pyramid, with one of ONNX's RoiAlign for each level and frame."""

from typing import Any

import torch
from torch import Tensor

from ..._arguments import working_dtype
from ...levels import LevelRule
from ...reference._tensors import in_frames, is_finite
from ...reference.iou import sides
from ...reference.roi_align import assigned
from ._places import is_zero


def roi_align(
    features: list[Tensor],
    height: int,
    width: int,
    boxes: Tensor,
    counts: Tensor | None,
    images: Tensor | None,
    levels: Tensor | None,
    strides: list[float],
    sampling_ratio: int,
    aligned: bool,
    canonical_scale: float,
    canonical_level: int,
    min_level: int | None,
    epsilon: float,
    shift: float,
    plus_one: bool,
) -> Tensor:
    lists = in_frames(boxes if boxes.dim() == 3 else boxes[None]).to(
        working_dtype(boxes, *features)
    )
    if levels is None:
        rule = LevelRule(canonical_scale, canonical_level, min_level, epsilon, shift, plus_one)
        levels = assigned(lists, rule, strides)
    if images is None:
        images = torch.arange(lists.shape[0], device=boxes.device)[:, None].expand(lists.shape[:2])
    real = is_finite(lists.flatten(2)).all(2)
    if counts is not None:
        real = real & (torch.arange(lists.shape[1], device=boxes.device) < counts[:, None])
    tubes, images, levels = lists.flatten(0, 1), images.flatten(), levels.flatten()
    real = real.flatten() & (images >= 0) & (images < features[0].shape[0])

    options = {
        "output_height": height,
        "output_width": width,
        "sampling_ratio": sampling_ratio,
        "coordinate_transformation_mode": "half_pixel" if aligned else "output_half_pixel",
    }
    frames = []
    for frame, rows in enumerate(tubes.unbind(1)):
        maps = [level[:, :, frame] if level.dim() == 5 else level for level in features]
        # One sample for each pixel is none for a box without a size.
        sampled = real & (sides(rows, False) > 0).all(1) if aligned and not sampling_ratio else real
        wanted = [sampled & (levels >= n) & (levels < n + 1) for n in range(len(maps))]
        frames.append(_pooled(maps, strides, rows, images.long(), wanted, options))
    pooled = torch.stack(frames, 2) if features[0].dim() == 5 else frames[0]
    return pooled.unflatten(0, boxes.shape[:-1]).to(features[0].dtype)


def _pooled(
    maps: list[Tensor],
    strides: list[float],
    boxes: Tensor,
    images: Tensor,
    wanted: list[Tensor],
    options: dict[str, Any],
) -> Tensor:
    """Each level pools the rows that it wants, and the other rows are 0."""
    shape = (maps[0].shape[1], options["output_height"], options["output_width"])
    parts, sources, before = [boxes.new_zeros(1, *shape)], torch.zeros_like(images), 1
    for level, stride, marks in zip(maps, strides, wanted):
        if any(map(is_zero, level.shape[2:])):
            continue
        # A first row that nobody reads spares the runtime a call without boxes.
        own = [torch.cat([x.new_ones(1, *x.shape[1:]), x[marks]]) for x in (boxes, images + 1)]
        part = torch.onnx.ops.symbolic(
            "RoiAlign",
            (level.to(boxes.dtype), own[0], own[1] - 1),
            options | {"spatial_scale": 1 / stride},
            dtype=boxes.dtype,
            shape=(own[0].shape[0], *shape),
        )
        sources = torch.where(marks, before + marks.cumsum(0), sources)
        parts.append(part)
        before += part.shape[0]
    return torch.cat(parts)[sources]
