"""The description of anchors on a grid."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from . import _arguments, conventions
from ._arguments import FORM_COLUMNS
from .coding import AnchorForm
from .conventions import per_level

# What ``op_arguments`` holds, as the ops name it.
GRID_NAMES = ("cells", "anchors_per_cell", "strides", "offsets", "form", "clip")


@dataclass(frozen=True)
class AnchorGrid:
    """Says where a detector's anchors are, without holding them as a tensor.

    A *cell* is one position of a feature map, and all cells of a level have the same anchors. Most
    detectors have a constructor of their name, such as :meth:`torchvision`.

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
                "form must be 'corners', 'centers', 'points', 'strided' or 'rotated', got "
                f"{self.form!r}"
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
        strides = per_level.signed_pairs(self.strides, len(cells), "strides")
        offsets = per_level.signed_pairs(offsets, len(cells), "offsets")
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

    ssd = classmethod(conventions.ssd.ssd_grid)
    caffe = classmethod(conventions.ssd.caffe_grid)
    retinaface = classmethod(conventions.faces.retinaface_grid)
    faceboxes = classmethod(conventions.faces.faceboxes_grid)
    ultralight = classmethod(conventions.faces.ultralight_grid)
    blazeface = classmethod(conventions.faces.blazeface_grid)
    torchvision = classmethod(conventions.torchvision.torchvision_grid)
    py_faster_rcnn = classmethod(conventions.detectron.py_faster_rcnn_grid)
    detectron = classmethod(conventions.detectron.detectron_grid)
    detectron2 = classmethod(conventions.detectron.detectron2_grid)
    detectron2_rotated = classmethod(conventions.detectron.detectron2_rotated_grid)
    mmdetection = classmethod(conventions.mmdetection.mmdetection_grid)
    mmdetection_ssd = classmethod(conventions.mmdetection.mmdetection_ssd_grid)
    mmrotate = classmethod(conventions.mmrotate.mmrotate_grid)
    efficientdet = classmethod(conventions.efficientdet.efficientdet_grid)
    yolo = classmethod(conventions.yolo.yolo_grid)
    points = classmethod(conventions.anchor_free.points_grid)
    squares = classmethod(conventions.anchor_free.squares_grid)


def _cell_rows(level: Any) -> tuple[tuple[float, ...], ...]:
    rows = _arguments.sequence(level, "each level of cells")
    return tuple([_arguments.reals(row, "a row of cells") for row in rows])
