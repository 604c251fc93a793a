"""The description of anchors on a grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import torch

from . import _arguments, _cells
from . import _level_arguments as per_level
from .coding import FORM_COLUMNS, AnchorForm

Strides: TypeAlias = float | Sequence[float | Sequence[float]]
LevelLists: TypeAlias = Sequence[float] | Sequence[Sequence[float]]


@dataclass(frozen=True)
class AnchorGrid:
    """Cell anchors and how they repeat over each level. Prefer the named constructors.

    The cell at row y and column x moves its anchors by ``((x + offset) * stride, (y + offset) *
    stride)``. The sum is taken in float64 and rounded once. Anchors are ordered by level, row,
    column, then place in the cell.

    In the constructors, a size or a stride is one number or (height, width), whichever order the
    original has. Aspect ratios are one flat list for all levels, or a list for each. Anchor sizes
    are a list for each level; a flat list gives one to each level, or all to the only level.

    Attributes:
        cells: per level, the anchors of one cell: A rows of ``T * columns`` numbers, for T frames.
        strides: per level, one number or (vertical, horizontal).
        offsets: in cells: one number for all levels, or per level one number or (vertical,
            horizontal).
        form: what the columns are, as in :class:`BoxCoding`. All four corners move; in the other
            forms only the first two columns do.
        clip: limit every value to [0, 1], for normalised priors.
        feature_sizes: per level (height, width), where the convention fixes them.
    """

    cells: Sequence[Sequence[Sequence[float]]]
    strides: Sequence[float | Sequence[float]]
    offsets: float | Sequence[float | Sequence[float]] = 0.0
    form: AnchorForm = "corners"
    clip: bool = False
    feature_sizes: Sequence[_arguments.Size] | None = None
    frames: int = field(init=False, repr=False, compare=False)
    op_arguments: tuple[Any, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        columns = FORM_COLUMNS.get(self.form, 0)
        if columns == 0:
            raise ValueError(
                f"form must be 'corners', 'centers', 'points' or 'strided', got {self.form!r}"
            )
        cells = tuple([_cell_rows(level) for level in _arguments.sequence(self.cells, "cells")])
        widths = sorted({len(row) for level in cells for row in level})
        if len(widths) != 1 or widths[0] == 0 or widths[0] % columns or not all(cells):
            raise ValueError(
                f"cells must give each level rows of one length, a multiple of {columns}; got "
                f"{[len(level) for level in cells]} rows of lengths {widths}"
            )
        offsets: Any = self.offsets
        if not _arguments.is_sequence(offsets):
            offsets = [offsets] * len(cells)
        strides = _level_pairs(self.strides, len(cells), "strides")
        offsets = _level_pairs(offsets, len(cells), "offsets")
        arguments = (
            tuple([value for level in cells for row in level for value in row]),
            tuple([len(level) for level in cells]),
            tuple([value for stride in strides for value in stride]),
            tuple([value for offset in offsets for value in offset]),
            self.form,
            bool(self.clip),
        )
        object.__setattr__(self, "cells", cells)
        object.__setattr__(self, "strides", strides)
        object.__setattr__(self, "offsets", offsets)
        object.__setattr__(self, "frames", widths[0] // columns)
        object.__setattr__(self, "op_arguments", arguments)
        if self.feature_sizes is not None:
            sizes = self.flat_sizes(self.feature_sizes)
            object.__setattr__(self, "feature_sizes", tuple(zip(sizes[::2], sizes[1::2])))

    def flat_sizes(self, feature_sizes: Sequence[_arguments.Size] | None = None) -> list[int]:
        """Each level's height and width in one list, from the argument or else the grid's own."""
        sizes = self.feature_sizes if feature_sizes is None else feature_sizes
        flat = [] if sizes is None else _arguments.flat_sizes(sizes, "feature_sizes")
        if len(flat) != 2 * len(self.cells):
            raise ValueError(
                f"feature_sizes must give the (height, width) of each of the grid's "
                f"{len(self.cells)} levels, got {sizes!r}"
            )
        return flat

    def level_sizes(self, feature_sizes: Sequence[_arguments.Size] | None = None) -> list[int]:
        """The number of anchors in each level, as ``Tensor.split`` takes it."""
        sizes = self.flat_sizes(feature_sizes)
        return [len(rows) * sizes[2 * i] * sizes[2 * i + 1] for i, rows in enumerate(self.cells)]

    @classmethod
    def torchvision(
        cls, sizes: LevelLists, aspect_ratios: LevelLists, strides: Strides
    ) -> "AnchorGrid":
        """torchvision's ``AnchorGenerator``: whole-pixel corners around each cell's corner.

        Ratios are height over width. torchvision takes a stride to be ``padded image // map``.
        """
        steps = per_level.pairs(strides, "strides")
        shapes = zip(
            per_level.lists(sizes, "sizes", len(steps)),
            per_level.shared_lists(aspect_ratios, "aspect_ratios", len(steps)),
        )
        return cls([_cells.torchvision(*shape) for shape in shapes], steps)

    @classmethod
    def detectron2(
        cls, sizes: LevelLists, aspect_ratios: LevelLists, strides: Strides, *, offset: float
    ) -> "AnchorGrid":
        """detectron2's ``DefaultAnchorGenerator``. As there, flat ``sizes`` serve every level.

        ``offset`` has no default, since it is 0 in detectron2's configs and 0.5 in its class.
        """
        steps = per_level.pairs(strides, "strides")
        shapes = zip(
            per_level.shared_lists(sizes, "sizes", len(steps)),
            per_level.shared_lists(aspect_ratios, "aspect_ratios", len(steps)),
        )
        return cls([_cells.detectron2(*shape) for shape in shapes], steps, offset)

    @classmethod
    def detectron(
        cls,
        strides: float | Sequence[float],
        sizes: LevelLists,
        aspect_ratios: LevelLists,
        time_dim: int = 1,
        style: _cells.TubeStyle = "replicate",
    ) -> "AnchorGrid":
        """Detectron's anchors, and Detect-and-Track's tubes of ``time_dim`` frames.

        A tube repeats one of the cell's boxes (``replicate``), or is any non-decreasing choice of
        them (``combinations``), or any choice without repeats (``permutations``).
        """
        steps = per_level.numbers(strides, "strides")
        frames = _arguments.integer(time_dim, "time_dim")
        boxes = [
            _cells.py_faster_rcnn(step, [size / step for size in level_sizes], ratios)
            for step, level_sizes, ratios in zip(
                steps,
                per_level.lists(sizes, "sizes", len(steps)),
                per_level.shared_lists(aspect_ratios, "aspect_ratios", len(steps)),
            )
        ]
        return cls([_cells.tubes(level, frames, style) for level in boxes], steps)

    @classmethod
    def py_faster_rcnn(
        cls,
        stride: float = 16,
        scales: Sequence[float] = (8, 16, 32),
        ratios: Sequence[float] = (0.5, 1, 2),
        base_size: float = 16,
    ) -> "AnchorGrid":
        """py-faster-rcnn's one level."""
        cell = _cells.py_faster_rcnn(
            per_level.positive_number(base_size, "base_size"),
            per_level.positive(scales, "scales"),
            per_level.positive(ratios, "ratios"),
        )
        return cls([cell], [per_level.positive_pair(stride, "stride")])

    @classmethod
    def mmdetection(
        cls,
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
            _cells.mmdetection(base, *shapes, center, scale_major, legacy)
            for base, center in zip(bases, _level_pairs(centers, len(steps), "centers"))
        ]
        return cls(cells, steps)

    @classmethod
    def mmdetection_ssd(
        cls,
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
            min_sizes, max_sizes = _cells.mmdetection_ssd_sizes(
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
        return cls([_cells.mmdetection_ssd(*shape, scale_major) for shape in shapes], steps)

    @classmethod
    def efficientdet(
        cls,
        image_size: _arguments.Size,
        min_level: int = 3,
        max_level: int = 7,
        num_scales: int = 3,
        aspect_ratios: Sequence[float | Sequence[float]] = ((1, 1), (1.4, 0.7), (0.7, 1.4)),
        anchor_scale: float | Sequence[float] = 4.0,
    ) -> "AnchorGrid":
        """efficientdet-pytorch's ``Anchors``, but with x first.

        An aspect ratio is width over height, or the factors for x and y. ``anchor_scale`` is one
        number, or one per level.
        """
        image = per_level.positive_pair(image_size, "image_size")
        low = _arguments.integer(min_level, "min_level")
        high = _arguments.integer(max_level, "max_level")
        octaves = _arguments.integer(num_scales, "num_scales")
        if not 0 <= low <= high or octaves < 1:
            raise ValueError(
                f"expected 0 <= min_level <= max_level and num_scales >= 1, got {low}, {high} and "
                f"{octaves}"
            )
        ratios = _arguments.sequence(aspect_ratios, "aspect_ratios")
        shapes = [per_level.positive(shape, "aspect_ratios") for shape in ratios]
        if not shapes or max([len(shape) for shape in shapes]) > 2:
            raise ValueError(f"aspect_ratios must be numbers or pairs, got {aspect_ratios!r}")
        maps = [_covering_map(image, (2**level, 2**level)) for level in range(low, high + 1)]
        steps = [_divide(image, size) for size in maps]
        scales = (
            anchor_scale if _arguments.is_sequence(anchor_scale) else [anchor_scale] * len(maps)
        )
        cells = [
            _cells.efficientdet(step, scale, octaves, shapes)
            for step, scale in zip(steps, per_level.numbers(scales, "anchor_scale", len(maps)))
        ]
        return cls(cells, steps, 0.5, feature_sizes=maps)

    @classmethod
    def ssd(
        cls,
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
        from .anchors import ssd_priors  # that module imports this one

        rows = ssd_priors(
            image_size,
            [1 for _ in _arguments.sequence(feature_maps, "feature_maps")],
            steps,
            min_sizes,
            max_sizes,
            aspect_ratios,
            clip=False,
            offset=0.0,
            dtype=torch.float64,
            device="cpu",
        )
        squares = 2 if len(max_sizes) else 1
        cells = rows.split([squares + 2 * len(ratios) for ratios in aspect_ratios])
        image = per_level.positive_pair(image_size, "image_size")
        strides = [_divide(step, image) for step in per_level.pairs(steps, "steps")]
        return cls([cell.tolist() for cell in cells], strides, 0.5, "centers", clip, feature_maps)

    @classmethod
    def caffe(
        cls,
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
            steps = [_divide(image, size) for size in maps]
        strides = [_divide(step, image) for step in per_level.pairs(steps, "steps", levels)]
        if _arguments.is_sequence(max_sizes) and len(max_sizes) == 0:
            max_sizes = [()] * levels
        shapes = zip(
            per_level.lists(min_sizes, "min_sizes", levels),
            per_level.lists(max_sizes, "max_sizes", levels, may_be_empty=True),
            per_level.shared_lists(aspect_ratios, "aspect_ratios", levels, may_be_empty=True),
        )
        cells = [_cells.caffe(image, *shape, flip) for shape in shapes]
        return cls(cells, strides, offset, "corners", clip, feature_maps)

    @classmethod
    def retinaface(
        cls, image_size: _arguments.Size, min_sizes: LevelLists, steps: Strides, clip: bool = False
    ) -> "AnchorGrid":
        """RetinaFace's squares: centre form, in fractions of the image."""
        image, sizes, strides, maps = _face_levels(image_size, min_sizes, steps)
        cells = [_cells.normalised_squares(image, level) for level in sizes]
        return cls(cells, strides, 0.5, "centers", clip, maps)

    @classmethod
    def faceboxes(
        cls,
        image_size: _arguments.Size,
        min_sizes: LevelLists = ((32, 64, 128), (256,), (512,)),
        steps: Strides = (32, 64, 128),
        clip: bool = False,
    ) -> "AnchorGrid":
        """FaceBoxes: as :meth:`retinaface`, but size 32 comes 16 times a cell, and size 64 four."""
        image, sizes, strides, maps = _face_levels(image_size, min_sizes, steps)
        cells = [_cells.faceboxes(image, *level) for level in zip(sizes, strides)]
        return cls(cells, strides, 0.0, "centers", clip, maps)

    @classmethod
    def ultralight(
        cls,
        image_size: _arguments.Size,
        feature_maps: Sequence[_arguments.Size],
        min_sizes: LevelLists = ((10, 16, 24), (32, 48), (64, 96), (128, 192, 256)),
        clip: bool = True,
    ) -> "AnchorGrid":
        """Ultra-Light's squares: as :meth:`retinaface`, but each map spans the image exactly."""
        image = per_level.positive_pair(image_size, "image_size")
        maps = per_level.pairs(feature_maps, "feature_maps")
        sizes = per_level.lists(min_sizes, "min_sizes", len(maps))
        cells = [_cells.normalised_squares(image, level) for level in sizes]
        strides = [_divide((1, 1), size) for size in maps]
        return cls(cells, strides, 0.5, "centers", clip, feature_maps)

    @classmethod
    def blazeface(
        cls,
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
        cells: list[list[_cells.Row]] = []
        maps = []
        for layer, step in enumerate(steps):
            if layer == 0 or step != steps[layer - 1]:
                cells.append([])
                maps.append(_covering_map(image, step))
            rows = _cells.blazeface(layer, len(steps), *options)
            cells[-1] += [(0.0, 0.0, 1.0, 1.0)] * len(rows) if fixed_anchor_size else rows
        fractions = [_divide((1, 1), size) for size in maps]
        return cls(cells, fractions, offset, "centers", feature_sizes=maps)

    @classmethod
    def points(cls, strides: Strides, offset: float = 0.5) -> "AnchorGrid":
        """One (x, y) per cell, in pixels: FCOS, and mmdetection's ``MlvlPointGenerator``."""
        steps = per_level.pairs(strides, "strides")
        return cls([[(0.0, 0.0)]] * len(steps), steps, offset, "points")

    @classmethod
    def squares(cls, strides: Strides, offset: float = 0.5) -> "AnchorGrid":
        """One centre-form anchor per cell, as large as the cell, for heads that count in strides.

        NanoDet and YOLOv8 use the default offset, and YOLOX uses 0.
        """
        steps = per_level.pairs(strides, "strides")
        return cls([[(0.0, 0.0, x, y)] for y, x in steps], steps, offset, "centers")

    @classmethod
    def yolo(
        cls,
        anchor_sizes: LevelLists | Sequence[Sequence[Sequence[float]]],
        strides: Strides,
        form: Literal["strided", "corners"] = "strided",
    ) -> "AnchorGrid":
        """YOLOv3 to YOLOv7: given sizes at each cell's centre.

        A level's sizes are in pixels and width first, as YOLO configs list them: (w, h) pairs, or
        w, h, w, h, ... The YOLO codings need the ``strided`` form; ``corners`` is what
        mmdetection's ``YOLOAnchorGenerator`` gives.
        """
        if form not in ("strided", "corners"):
            raise ValueError(f"form must be 'strided' or 'corners', got {form!r}")
        steps = per_level.pairs(strides, "strides")
        cells = []
        for level, (y, x) in zip(
            per_level.entries(anchor_sizes, "anchor_sizes", len(steps)), steps
        ):
            sides = [
                side
                for size in per_level.entries(level, "anchor_sizes")
                for side in per_level.positive(size, "anchor_sizes")
            ]
            if len(sides) % 2:
                raise ValueError(f"anchor_sizes must hold (width, height) pairs, got {level!r}")
            cells.append(
                [
                    (0.0, 0.0, *size, x, y) if form == "strided" else _cells.corners(*size)
                    for size in zip(sides[::2], sides[1::2])
                ]
            )
        return cls(cells, steps, 0.5, form)


def _divide(first: Sequence[float], second: Sequence[float]) -> tuple[float, float]:
    return first[0] / second[0], first[1] / second[1]


def _covering_map(image: Sequence[float], step: Sequence[float]) -> tuple[int, int]:
    return math.ceil(image[0] / step[0]), math.ceil(image[1] / step[1])


def _face_levels(image_size: Any, min_sizes: Any, steps: Any) -> tuple[Any, Any, Any, Any]:
    """The image's size, then per level the anchor sizes, the normalised stride and the map."""
    image = per_level.positive_pair(image_size, "image_size")
    pixels = per_level.pairs(steps, "steps")
    return (
        image,
        per_level.lists(min_sizes, "min_sizes", len(pixels)),
        [_divide(step, image) for step in pixels],
        [_covering_map(image, step) for step in pixels],
    )


def _cell_rows(level: Any) -> tuple[tuple[float, ...], ...]:
    rows = _arguments.sequence(level, "each level of cells")
    return tuple([_arguments.reals(row, "a row of cells") for row in rows])


def _level_pairs(values: Any, levels: int, name: str) -> tuple[tuple[float, ...], ...]:
    """As ``per_level.pairs``, but of any sign."""
    entries = per_level.entries(values, name, levels)
    return tuple([_arguments.reals(_arguments.pair(value, name), name) for value in entries])
