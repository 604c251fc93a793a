"""SSD, in its PyTorch and Caffe forms."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .. import _arguments
from . import per_level
from .cells import LevelLists, Numbers, Row, Strides, corners, divide

if TYPE_CHECKING:
    from ..coding import BoxCoding
    from ..grid import AnchorGrid


def ssd_grid(
    cls: "type[AnchorGrid]",
    image_size: _arguments.Size,
    feature_maps: Sequence[_arguments.Size],
    steps: Sequence[float | Sequence[float]],
    min_sizes: Sequence[float],
    max_sizes: Sequence[float],
    aspect_ratios: Sequence[Sequence[float]],
    clip: bool = True,
) -> "AnchorGrid":
    """The priors of :func:`ssd_priors`: centre form, in fractions of the image.

    NVIDIA's SSD has the same ones, in the order of ``grid_anchors(anchor_major=True)``.
    """
    cells, strides = ssd_cells(image_size, feature_maps, steps, min_sizes, max_sizes, aspect_ratios)
    return cls(cells, strides, 0.5, "centers", clip, feature_maps)


def caffe_grid(
    cls: "type[AnchorGrid]",
    image_size: _arguments.Size,
    feature_maps: Sequence[_arguments.Size],
    steps: Strides | None,
    min_sizes: LevelLists,
    max_sizes: LevelLists,
    aspect_ratios: LevelLists,
    clip: bool = False,
    *,
    flip: bool = True,
    offset: float = 0.5,
) -> "AnchorGrid":
    """Caffe SSD's ``PriorBox`` layers: corners, in fractions of the image.

    Without ``steps``, a step is ``image / map``. ``max_sizes`` may be empty, for one level or
    for all. As in Caffe, sizes lose their fractions, and ratios are width over height.
    """
    image = per_level.positive_pair(image_size, "image_size")
    maps = per_level.pairs(feature_maps, "feature_maps")
    levels = len(maps)
    if steps is None:
        steps = [divide(image, size) for size in maps]
    strides = [divide(step, image) for step in per_level.pairs(steps, "steps", levels)]
    if _arguments.is_sequence(max_sizes) and len(max_sizes) == 0:
        max_sizes = [()] * levels
    shapes = zip(
        per_level.lists(min_sizes, "min_sizes", levels),
        per_level.lists(max_sizes, "max_sizes", levels, may_be_empty=True),
        per_level.shared_lists(aspect_ratios, "aspect_ratios", levels, may_be_empty=True),
    )
    cells = [_caffe_cell(image, *shape, flip) for shape in shapes]
    return cls(cells, strides, offset, "corners", clip, feature_maps)


def ssd_coding(cls: "type[BoxCoding]", variances: Sequence[float] = (0.1, 0.2)) -> "BoxCoding":
    """SSD, RetinaFace, FaceBoxes and Ultra-Light: centre-form priors, no clamp."""
    return cls("centers", variances)


def caffe_coding(cls: "type[BoxCoding]", variances: Sequence[float] = (0.1, 0.2)) -> "BoxCoding":
    """Caffe SSD's ``CENTER_SIZE``: corner-form priors, no clamp."""
    return cls("corners", variances)


def ssd_cells(
    image_size: _arguments.Size,
    feature_maps: Sequence[_arguments.Size],
    steps: Sequence[float | Sequence[float]],
    min_sizes: Sequence[float],
    max_sizes: Sequence[float],
    aspect_ratios: Sequence[Sequence[float]],
) -> tuple[list[list[Row]], list[tuple[float, float]]]:
    """Each level's cell of priors, and its stride, in fractions of the image."""
    image = _arguments.flat_sizes([image_size], "image_size")
    if min(image) <= 0:
        raise ValueError(f"image_size must be a positive height and width, got {image}")
    maps = _arguments.flat_sizes(feature_maps, "feature_maps")
    if not all([0 <= side < 2**31 for side in maps]):
        raise ValueError(f"feature_maps must be in [0, {2**31 - 1}], got {maps}")

    def each_level(values: Any, name: str) -> list[Any]:
        entries = list(_arguments.sequence(values, name))
        if len(entries) != len(maps) // 2:
            raise ValueError(
                f"{name} must have an entry for each of the {len(maps) // 2} feature_maps, got "
                f"{len(entries)}"
            )
        return entries

    pixels = [per_level.positive_pair(step, "steps") for step in each_level(steps, "steps")]
    smaller = per_level.positive(each_level(min_sizes, "min_sizes"), "min_sizes", may_be_empty=True)
    larger = per_level.positive(
        _arguments.reals(max_sizes, "max_sizes"), "max_sizes", may_be_empty=True
    )
    if larger:
        each_level(larger, "max_sizes")
    height, width = image
    cells: list[list[Row]] = []
    for level, given in enumerate(each_level(aspect_ratios, "aspect_ratios")):
        w, h = smaller[level] / width, smaller[level] / height
        sizes = [(w, h)]
        if larger:
            sizes.append(
                (math.sqrt(w * (larger[level] / width)), math.sqrt(h * (larger[level] / height)))
            )
        ratios = _arguments.reals(given, "each level of aspect_ratios")
        for ratio in per_level.positive(ratios, "aspect_ratios", may_be_empty=True):
            root = math.sqrt(ratio)
            sizes += [(w * root, h / root), (w / root, h * root)]
        cells.append([(0.0, 0.0, *size) for size in sizes])
    return cells, [divide(step, image) for step in pixels]


def _caffe_cell(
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
