"""mmdetection's anchor generators and delta coder."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import _arguments
from . import per_level
from .cells import LevelLists, Numbers, Row, Strides, corners, single, single_factors
from .weights import ONES, four_positive

if TYPE_CHECKING:
    from ..coding import BoxCoding
    from ..grid import AnchorGrid


def mmdetection_grid(
    cls: "type[AnchorGrid]",
    strides: Strides,
    ratios: Sequence[float],
    scales: Sequence[float] | None = None,
    *,
    base_sizes: Sequence[float] | None = None,
    scale_major: bool = True,
    octave_base_scale: float | None = None,
    scales_per_octave: int | None = None,
    centers: Sequence[Sequence[float]] | None = None,
    center_offset: float = 0.0,
    legacy: bool = False,
) -> "AnchorGrid":
    """mmdetection's ``AnchorGenerator``, or with ``legacy`` its ``LegacyAnchorGenerator``.

    The arguments are the original's, but a pair of strides is (vertical, horizontal).
    """
    if scales is None and octave_base_scale is not None and scales_per_octave is not None:
        count = _arguments.integer(scales_per_octave, "scales_per_octave")
        if count < 1:
            raise ValueError(f"scales_per_octave must be at least 1, got {count}")
        lowest = per_level.positive_number(octave_base_scale, "octave_base_scale")
        scales = [2 ** (step / count) * lowest for step in range(count)]
    elif scales is None or octave_base_scale is not None or scales_per_octave is not None:
        raise ValueError(
            "give either scales, or octave_base_scale and scales_per_octave; got "
            f"{scales!r}, {octave_base_scale!r} and {scales_per_octave!r}"
        )
    steps = per_level.pairs(strides, "strides")
    bases = [min(step) for step in steps] if base_sizes is None else base_sizes
    bases = per_level.numbers(bases, "base_sizes", len(steps))
    if centers is None:
        fraction = _arguments.real(center_offset, "center_offset")
        centers = [[fraction * (base - bool(legacy))] * 2 for base in bases]
    elif center_offset:
        raise ValueError(f"center_offset must be 0 when centers are given, got {center_offset}")
    shapes = per_level.positive(scales, "scales"), per_level.positive(ratios, "ratios")
    cells = [
        _cell(base, *shapes, center, scale_major, legacy)
        for base, center in zip(bases, per_level.signed_pairs(centers, len(steps), "centers"))
    ]
    return cls(cells, steps)


def mmdetection_ssd_grid(
    cls: "type[AnchorGrid]",
    strides: Strides,
    ratios: LevelLists,
    min_sizes: Sequence[float] | None = None,
    max_sizes: Sequence[float] | None = None,
    *,
    basesize_ratio_range: Sequence[float] = (0.15, 0.9),
    input_size: float = 300,
    scale_major: bool = True,
) -> "AnchorGrid":
    """mmdetection's ``SSDAnchorGenerator``: pixel corners.

    Only ``scale_major=False`` gives SSD's usual anchors.
    """
    steps = per_level.pairs(strides, "strides")
    if min_sizes is None and max_sizes is None:
        min_sizes, max_sizes = _ssd_sizes(
            per_level.positive_number(input_size, "input_size"),
            per_level.positive_pair(basesize_ratio_range, "basesize_ratio_range"),
            len(steps),
        )
    shapes = zip(
        per_level.numbers(min_sizes, "min_sizes", len(steps)),
        per_level.numbers(max_sizes, "max_sizes", len(steps)),
        per_level.shared_lists(ratios, "ratios", len(steps), may_be_empty=True),
        [(x / 2, y / 2) for y, x in steps],
    )
    return cls([_ssd_cell(*shape, scale_major) for shape in shapes], steps)


def mmdetection_coding(
    cls: "type[BoxCoding]",
    target_means: Sequence[float] = (0.0, 0.0, 0.0, 0.0),
    target_stds: Sequence[float] = ONES,
    *,
    wh_ratio_clip: float = 16 / 1000,
    ctr_clamp: float | None = None,
) -> "BoxCoding":
    """mmdetection's ``DeltaXYWHBBoxCoder``. A ``ctr_clamp`` stands for ``add_ctr_clamp``."""
    limit = abs(math.log(per_level.positive_number(wh_ratio_clip, "wh_ratio_clip")))
    return cls(
        "corners",
        four_positive(target_stds, "target_stds"),
        means=target_means,
        min_log_size=-limit if ctr_clamp is None else None,
        max_log_size=limit,
        max_shift=ctr_clamp,
    )


def _cell(
    base: float,
    scales: Numbers,
    ratios: Numbers,
    center: Numbers,
    scale_major: bool,
    legacy: bool = False,
) -> list[Row]:
    def side(first: float, second: float) -> float:
        length = single(single(single(base) * first) * second)
        return single(length - 1) if legacy else length

    factors = [single_factors(ratio) for ratio in ratios]
    scales = [single(scale) for scale in scales]
    if scale_major:
        sizes = [(side(x, k), side(y, k)) for x, y in factors for k in scales]
    else:
        sizes = [(side(k, x), side(k, y)) for k in scales for x, y in factors]
    middle = [single(value) for value in center]
    rows = [tuple([single(value) for value in corners(*size, *middle)]) for size in sizes]
    return [tuple([float(round(value)) for value in row]) for row in rows] if legacy else rows


def _ssd_cell(
    min_size: float, max_size: float, ratios: Numbers, center: Numbers, scale_major: bool
) -> list[Row]:
    both_ways = [1.0] + [value for ratio in ratios for value in (1 / ratio, ratio)]
    scales = (1.0, math.sqrt(max_size / min_size))
    rows = _cell(min_size, scales, both_ways, center, scale_major)
    return [rows[0], rows[len(both_ways)], *rows[1 : len(both_ways)]]


def _ssd_sizes(
    image_size: float, size_range: Numbers, levels: int
) -> tuple[list[float], list[float]]:
    """Min and max sizes from whole percentages of the image."""
    low, high = [int(100 * fraction) for fraction in size_range]
    first = {(300, 15): (7, 15), (300, 20): (10, 20), (512, 10): (4, 10), (512, 15): (7, 15)}
    if (image_size, low) not in first or levels < 3 or high - low < levels - 2:
        raise ValueError(
            "without min_sizes and max_sizes, basesize_ratio_range must rise from 0.15 or 0.2 for "
            "input_size 300, or from 0.1 or 0.15 for 512, over at least 3 levels; got "
            f"{tuple(size_range)} for {image_size:g} and {levels} levels"
        )
    step = (high - low) // (levels - 2)
    spans = [first[int(image_size), low]] + [(p, p + step) for p in range(low, high + 1, step)]
    sizes = [[float(int(image_size * percent / 100)) for percent in span] for span in spans]
    return [size[0] for size in sizes[:levels]], [size[1] for size in sizes[:levels]]
