"""RoIAlign, one box at a time."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _arguments
from ..engine import Levels
from ..levels import DEFAULT_RULE, LevelRule
from ._tensors import in_frames, is_finite, limited
from .iou import areas, frame_mean

MAX_SAMPLES = 2**16


def roi_align(
    features: Levels,
    boxes: Tensor,
    output_size: _arguments.Size,
    strides: float | Sequence[float],
    *,
    counts: Tensor | None = None,
    images: Tensor | None = None,
    levels: LevelRule | Tensor = DEFAULT_RULE,
    sampling_ratio: int = 0,
    aligned: bool = True,
    frames: int | None = 1,
) -> Tensor:
    """See :func:`fastanchors.roi_align`."""
    maps = _arguments.tensor_list(features, "features")
    steps = _arguments.reals(strides if _arguments.is_sequence(strides) else [strides], "strides")
    bins = _arguments.pair(output_size, "output_size")
    dtype = _arguments.working_dtype(boxes, *maps)
    lists = in_frames(boxes if boxes.dim() == 3 else boxes[None]).to(dtype)
    if not isinstance(levels, Tensor):
        levels = assigned(lists.detach(), levels, steps)
    if images is None:
        images = torch.arange(len(lists))[:, None].expand(lists.shape[:2])
    sources = torch.stack([x.reshape(lists.shape[:2]).double().cpu() for x in (images, levels)], -1)

    regions = []
    blank = lists.new_zeros(maps[0].shape[1], *bins)
    for i, row, frame in itertools.product(*map(range, lists.shape[:3])):
        image, level = float(sources[i, row, 0]), float(sources[i, row, 1])
        is_real = (counts is None or row < int(counts[i])) and is_finite(lists[i, row]).all()
        if not (is_real and 0 <= image < len(maps[0]) and 0 <= level < len(maps)):
            regions.append(blank)
            continue
        pixels = maps[int(level)][int(image)]
        pixels = pixels[:, frame] if pixels.dim() == 4 else pixels
        box = lists[i, row, frame] * lists.new_tensor(1 / steps[int(level)]) - 0.5 * aligned
        across = _taps(box[0], box[2], bins[1], pixels.shape[2], sampling_ratio, aligned)
        down = _taps(box[1], box[3], bins[0], pixels.shape[1], sampling_ratio, aligned)
        regions.append(_weighted(_weighted(pixels, 2, bins[1], *across), 1, bins[0], *down))

    pooled = torch.stack(regions) if regions else blank[None][:0]
    pooled = pooled.unflatten(0, (lists.shape[0] * lists.shape[1], lists.shape[2])).transpose(1, 2)
    pooled = pooled.to(_arguments.working_dtype(maps[0]))  # half precision is rounded from float32
    return pooled.reshape(*boxes.shape[:-1], *maps[0].shape[1:-2], *bins).to(maps[0].dtype)


def assigned(tubes: Tensor, rule: LevelRule, strides: Sequence[float]) -> Tensor:
    """Counted from the first map. A negative area gives NaN, which is no level."""
    if len(strides) == 1:
        return tubes.new_zeros(tubes.shape[:2])
    first = round(math.log2(strides[0])) if rule.min_level is None else rule.min_level
    size = frame_mean(areas(tubes, rule.plus_one)).sqrt() / rule.canonical_scale
    level = rule.canonical_level + (size + rule.epsilon).log2() + rule.shift
    return limited(level.floor() - first, 0, len(strides) - 1)


def _taps(
    start: Tensor, end: Tensor, bins: int, lines: int, samples: int, aligned: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Along one axis: each pair of a bin and a row or column that it samples, and its weight."""
    size = (end - start if aligned else limited(end - start, 1, None)) / start.new_tensor(bins)
    if lines == 0 or not is_finite(end - start):
        samples = 0
    elif samples <= 0:
        samples = int(size.detach().clamp(0, MAX_SAMPLES).ceil())
    places = torch.arange(samples, device=start.device).to(start.dtype) + 0.5
    offsets = (places.flip(0) if size < 0 else places) * size / start.new_tensor(max(samples, 1))
    at = start + torch.arange(bins, device=start.device)[:, None] * size + offsets
    inside = (at >= -1) & (at <= lines)
    at = limited(at[inside], 0, lines - 1)
    low = at.detach().long()
    touched = torch.stack([low, (low + 1).clamp(max=lines - 1)], 1)
    shares = torch.stack([1 - (at - low), at - low], 1)
    pairs, pair = (inside.nonzero()[:, :1] * lines + touched).unique(return_inverse=True)
    weights = at.new_zeros(len(pairs)).index_add(0, pair.flatten(), shares.flatten())
    return (
        pairs // max(lines, 1),
        pairs % max(lines, 1),
        weights / start.new_tensor(max(samples, 1)),
    )


def _weighted(
    pixels: Tensor, axis: int, bins: int, bin_of: Tensor, line_of: Tensor, weights: Tensor
) -> Tensor:
    """The bins' sums along an axis. A pixel of weight 0 adds nothing, even if it is not finite."""
    values = pixels.movedim(axis, 0).index_select(0, line_of).to(weights.dtype)
    weights = weights[:, None, None]
    terms = weights * torch.where((weights != 0) | is_finite(values), values, 0)
    return terms.new_zeros(bins, *terms.shape[1:]).index_add(0, bin_of, terms).movedim(0, axis)
