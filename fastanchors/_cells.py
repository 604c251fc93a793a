"""Each convention's table of cell anchors: one level's rows, from plain positive numbers.

The order of operations and the precision are the original's, since checkpoints were trained on
its roundings. Python's ``round`` sends halves to even, as NumPy's and torch's do.
"""

import itertools
import math
import struct
from collections.abc import Sequence
from typing import Literal, TypeAlias

Numbers: TypeAlias = Sequence[float]
Row: TypeAlias = tuple[float, ...]
TubeStyle: TypeAlias = Literal["replicate", "combinations", "permutations"]

# FaceBoxes repeats its two smallest anchors within a cell, at these fractions of it on each axis.
_FACEBOXES_OFFSETS = {32.0: (0.0, 0.25, 0.5, 0.75), 64.0: (0.0, 0.5)}


def _single(value: float) -> float:
    """``value`` rounded to float32.

    One sum, product, quotient or root of float32 numbers, taken in float64 and passed through
    here, equals the float32 operation.
    """
    return float(struct.unpack("f", struct.pack("f", value))[0])


def _single_factors(ratio: float) -> tuple[float, float]:
    """What a height-over-width ratio multiplies the width and the height by, in float32."""
    root = _single(math.sqrt(_single(ratio)))
    return _single(1 / root), root


def corners(width: float, height: float, x: float = 0.0, y: float = 0.0) -> Row:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def torchvision(sizes: Numbers, ratios: Numbers) -> list[Row]:
    rows = []
    for ratio in ratios:
        for size in sizes:
            width, height = [_single(factor * _single(size)) for factor in _single_factors(ratio)]
            rows.append(tuple([float(round(value)) for value in corners(width, height)]))
    return rows


def detectron2(sizes: Numbers, ratios: Numbers) -> list[Row]:
    rows = []
    for size in sizes:
        for ratio in ratios:
            width = math.sqrt(size * size / ratio)
            rows.append(tuple([_single(value) for value in corners(width, ratio * width)]))
    return rows


def py_faster_rcnn(base: float, scales: Numbers, ratios: Numbers) -> list[Row]:
    center = (base - 1) / 2
    rows = []
    for ratio in ratios:
        width = round(math.sqrt(base * base / ratio))
        height = round(width * ratio)
        rows += [corners(width * k - 1, height * k - 1, center, center) for k in scales]
    return rows


def tubes(boxes: Sequence[Row], frames: int, style: TubeStyle) -> list[Row]:
    if frames < 1:
        raise ValueError(f"time_dim must be at least 1, got {frames}")
    if style == "replicate":
        return [box * frames for box in boxes]
    if style == "combinations":
        return [sum(tube, ()) for tube in itertools.combinations_with_replacement(boxes, frames)]
    if style != "permutations":
        raise ValueError(
            f"style must be 'replicate', 'combinations' or 'permutations', got {style!r}"
        )
    if frames > len(boxes):
        raise ValueError(
            f"permutations need at least time_dim = {frames} anchors in a cell, got {len(boxes)}"
        )
    return [sum(tube, ()) for tube in itertools.permutations(boxes, frames)]


def mmdetection(
    base: float,
    scales: Numbers,
    ratios: Numbers,
    center: Numbers,
    scale_major: bool,
    legacy: bool = False,
) -> list[Row]:
    def side(first: float, second: float) -> float:
        length = _single(_single(_single(base) * first) * second)
        return _single(length - 1) if legacy else length

    factors = [_single_factors(ratio) for ratio in ratios]
    scales = [_single(scale) for scale in scales]
    if scale_major:
        sizes = [(side(x, k), side(y, k)) for x, y in factors for k in scales]
    else:
        sizes = [(side(k, x), side(k, y)) for k in scales for x, y in factors]
    middle = [_single(value) for value in center]
    rows = [tuple([_single(value) for value in corners(*size, *middle)]) for size in sizes]
    return [tuple([float(round(value)) for value in row]) for row in rows] if legacy else rows


def mmdetection_ssd(
    min_size: float, max_size: float, ratios: Numbers, center: Numbers, scale_major: bool
) -> list[Row]:
    both_ways = [1.0] + [value for ratio in ratios for value in (1 / ratio, ratio)]
    scales = (1.0, math.sqrt(max_size / min_size))
    rows = mmdetection(min_size, scales, both_ways, center, scale_major)
    return [rows[0], rows[len(both_ways)], *rows[1 : len(both_ways)]]


def mmdetection_ssd_sizes(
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


def caffe(
    image: Numbers, min_sizes: Numbers, max_sizes: Numbers, ratios: Numbers, flip: bool
) -> list[Row]:
    if max_sizes and len(max_sizes) != len(min_sizes):
        raise ValueError(
            f"max_sizes must be empty or match min_sizes, got {max_sizes} for {min_sizes}"
        )
    distinct = [1.0]
    for ratio in ratios:
        if all([abs(ratio - seen) >= 1e-6 for seen in distinct]):
            distinct += [ratio, 1 / ratio] if flip else [ratio]
    rows = []
    for place, min_size in enumerate(min_sizes):
        side = int(min_size)
        sizes = [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in distinct]
        if max_sizes:
            between = math.sqrt(side * int(max_sizes[place]))
            sizes.insert(1, (between, between))
        rows += [corners(width / image[1], height / image[0]) for width, height in sizes]
    return rows


def normalised_squares(image: Numbers, sizes: Numbers) -> list[Row]:
    return [(0.0, 0.0, size / image[1], size / image[0]) for size in sizes]


def faceboxes(image: Numbers, sizes: Numbers, stride: Numbers) -> list[Row]:
    """Centres count from the cell's corner. ``stride`` is in fractions of the image."""
    rows: list[Row] = []
    for size, square in zip(sizes, normalised_squares(image, sizes)):
        offsets = _FACEBOXES_OFFSETS.get(size, (0.5,))
        rows += [(x * stride[1], y * stride[0], *square[2:]) for y in offsets for x in offsets]
    return rows


def blazeface(
    layer: int,
    layers: int,
    scale_range: Numbers,
    ratios: Numbers,
    interpolated_ratio: float,
    reduce_lowest: bool,
) -> list[Row]:
    def scale(k: int) -> float:
        low, high = scale_range
        return 1.0 if k == layers else low + (high - low) * k / max(layers - 1, 1)

    if layer == 0 and reduce_lowest:
        shapes = [(0.1, 1.0), (scale(0), 2.0), (scale(0), 0.5)]
    else:
        shapes = [(scale(layer), ratio) for ratio in ratios]
        if interpolated_ratio > 0:
            shapes.append((math.sqrt(scale(layer) * scale(layer + 1)), interpolated_ratio))
    return [(0.0, 0.0, side * math.sqrt(ratio), side / math.sqrt(ratio)) for side, ratio in shapes]


def efficientdet(
    stride: Numbers, anchor_scale: float, octaves: int, shapes: Sequence[Numbers]
) -> list[Row]:
    """A shape is one width-over-height ratio, or the factors for x and y."""
    rows = []
    for octave in range(octaves):
        height, width = [anchor_scale * step * 2 ** (octave / octaves) for step in stride]
        for shape in shapes:
            x, y = shape if len(shape) == 2 else (math.sqrt(shape[0]), 1 / math.sqrt(shape[0]))
            rows.append(corners(width * x, height * y))
    return rows
