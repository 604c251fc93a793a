"""The face detectors: RetinaFace, FaceBoxes, Ultra-Light and BlazeFace."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .. import _arguments
from . import per_level
from .cells import LevelLists, Numbers, Row, Strides, covering_map, divide

if TYPE_CHECKING:
    from ..coding import BoxCoding
    from ..grid import AnchorGrid

# FaceBoxes repeats its two smallest anchors within a cell, at these fractions of it on each axis.
_FACEBOXES_OFFSETS = {32.0: (0.0, 0.25, 0.5, 0.75), 64.0: (0.0, 0.5)}


def retinaface_grid(
    cls: "type[AnchorGrid]",
    image_size: _arguments.Size,
    min_sizes: LevelLists,
    steps: Strides,
    clip: bool = False,
) -> "AnchorGrid":
    """RetinaFace's squares: centre form, in fractions of the image."""
    image, sizes, strides, maps = _face_levels(image_size, min_sizes, steps)
    cells = [_normalised_squares(image, level) for level in sizes]
    return cls(cells, strides, 0.5, "centers", clip, maps)


def faceboxes_grid(
    cls: "type[AnchorGrid]",
    image_size: _arguments.Size,
    min_sizes: LevelLists = ((32, 64, 128), (256,), (512,)),
    steps: Strides = (32, 64, 128),
    clip: bool = False,
) -> "AnchorGrid":
    """FaceBoxes: as :meth:`retinaface`, but size 32 comes 16 times a cell, and size 64 four."""
    image, sizes, strides, maps = _face_levels(image_size, min_sizes, steps)
    cells = [_faceboxes_cell(image, *level) for level in zip(sizes, strides)]
    return cls(cells, strides, 0.0, "centers", clip, maps)


def ultralight_grid(
    cls: "type[AnchorGrid]",
    image_size: _arguments.Size,
    feature_maps: Sequence[_arguments.Size],
    min_sizes: LevelLists = ((10, 16, 24), (32, 48), (64, 96), (128, 192, 256)),
    clip: bool = True,
) -> "AnchorGrid":
    """Ultra-Light's squares: as :meth:`retinaface`, but each map spans the image exactly."""
    image = per_level.positive_pair(image_size, "image_size")
    maps = per_level.pairs(feature_maps, "feature_maps")
    sizes = per_level.lists(min_sizes, "min_sizes", len(maps))
    cells = [_normalised_squares(image, level) for level in sizes]
    strides = [divide((1, 1), size) for size in maps]
    return cls(cells, strides, 0.5, "centers", clip, feature_maps)


def blazeface_grid(
    cls: "type[AnchorGrid]",
    image_size: _arguments.Size = 128,
    strides: Strides = (8, 16, 16, 16),
    *,
    min_scale: float = 0.1484375,
    max_scale: float = 0.75,
    aspect_ratios: Sequence[float] = (1.0,),
    interpolated_scale_aspect_ratio: float = 1.0,
    reduce_boxes_in_lowest_layer: bool = False,
    fixed_anchor_size: bool = True,
    offset: float = 0.5,
) -> "AnchorGrid":
    """BlazeFace's anchors, by default the front model's: centre form, normalised.

    Neighbouring layers of one stride make one level.
    """
    image = per_level.positive_pair(image_size, "image_size")
    steps = per_level.pairs(strides, "strides")
    options = (
        per_level.positive((min_scale, max_scale), "min_scale and max_scale"),
        per_level.positive(aspect_ratios, "aspect_ratios"),
        _arguments.real(interpolated_scale_aspect_ratio, "interpolated_scale_aspect_ratio"),
        reduce_boxes_in_lowest_layer,
    )
    cells: list[list[Row]] = []
    maps = []
    for layer, step in enumerate(steps):
        if layer == 0 or step != steps[layer - 1]:
            cells.append([])
            maps.append(covering_map(image, step))
        rows = _blazeface_cell(layer, len(steps), *options)
        cells[-1] += [(0.0, 0.0, 1.0, 1.0)] * len(rows) if fixed_anchor_size else rows
    fractions = [divide((1, 1), size) for size in maps]
    return cls(cells, fractions, offset, "centers", feature_sizes=maps)


def blazeface_coding(cls: "type[BoxCoding]", scale: float = 128.0) -> "BoxCoding":
    """BlazeFace: offsets and sizes in pixels of a ``scale``-wide input, without ``exp``."""
    return cls("centers", [1 / per_level.positive_number(scale, "scale")] * 2, "linear")


def _face_levels(image_size: Any, min_sizes: Any, steps: Any) -> tuple[Any, Any, Any, Any]:
    """The image's size, then per level the anchor sizes, the normalised stride and the map."""
    image = per_level.positive_pair(image_size, "image_size")
    pixels = per_level.pairs(steps, "steps")
    return (
        image,
        per_level.lists(min_sizes, "min_sizes", len(pixels)),
        [divide(step, image) for step in pixels],
        [covering_map(image, step) for step in pixels],
    )


def _normalised_squares(image: Numbers, sizes: Numbers) -> list[Row]:
    return [(0.0, 0.0, size / image[1], size / image[0]) for size in sizes]


def _faceboxes_cell(image: Numbers, sizes: Numbers, stride: Numbers) -> list[Row]:
    """Centres count from the cell's corner. ``stride`` is in fractions of the image."""
    rows: list[Row] = []
    for size, square in zip(sizes, _normalised_squares(image, sizes)):
        offsets = _FACEBOXES_OFFSETS.get(size, (0.5,))
        rows += [(x * stride[1], y * stride[0], *square[2:]) for y in offsets for x in offsets]
    return rows


def _blazeface_cell(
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
