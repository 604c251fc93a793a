"""torchvision's anchor generators, as grids and as tensors."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NoReturn, TypeAlias

import torch
from torch import Tensor, nn
from torchvision.models.detection import anchor_utils
from torchvision.models.detection.image_list import ImageList

from fastanchors import AnchorGrid, grid_anchors

from .._internals import working_dtype

_Size: TypeAlias = tuple[int, ...]
_Tables: TypeAlias = tuple[tuple[tuple[float, ...], ...], ...]


class _Unscriptable:
    def __prepare_scriptable__(self) -> NoReturn:
        raise RuntimeError(
            f"{type(self).__name__} cannot be scripted; use torchvision's class of that name"
        )


class AnchorGenerator(_Unscriptable, anchor_utils.AnchorGenerator):
    """torchvision's ``AnchorGenerator``, but half-precision features get float32 anchors."""

    def forward(self, image_list: ImageList, feature_maps: list[Tensor]) -> list[Tensor]:
        """For each image, the ``[P, 4]`` corners of all levels, in pixels."""
        if _is_recording() or is_learnt(self.cell_anchors):
            return super().forward(image_list, feature_maps)
        return _per_image(corner_anchors(self, image_list, feature_maps), image_list)


class DefaultBoxGenerator(_Unscriptable, anchor_utils.DefaultBoxGenerator):
    """torchvision's ``DefaultBoxGenerator``, but half-precision features get float32 boxes."""

    def forward(self, image_list: ImageList, feature_maps: list[Tensor]) -> list[Tensor]:
        """For each image, the ``[P, 4]`` corners of all levels, in pixels."""
        if _is_recording() or is_learnt(self._wh_pairs):
            return super().forward(image_list, feature_maps)
        return _per_image(default_boxes(self, image_list, feature_maps), image_list)


def _is_recording() -> bool:
    """A grid would fix the example's sizes, so a trace or an export has torchvision's code."""
    return torch.jit.is_tracing() or torch.compiler.is_exporting()


def is_learnt(tables: Sequence[Tensor]) -> bool:
    """A grid holds plain numbers, through which no gradient flows."""
    return any([table.requires_grad for table in tables])


def for_detection(
    generator: nn.Module, images: ImageList, features: Sequence[Tensor]
) -> AnchorGrid | Tensor:
    """Either generator's grid, or in a graph the same anchors as a tensor.

    A graph can neither read the generator's tensors as numbers, nor fix strides that follow from
    the image's size.
    """
    has_cells = isinstance(generator, anchor_utils.AnchorGenerator)
    if not torch.compiler.is_compiling():
        return (corner_grid if has_cells else default_box_grid)(generator, images, features)
    image, levels = images.tensors.shape[-2:], []
    place = _corner_level if has_cells else _default_box_level
    like = features[0].new_empty(0, dtype=torch.float64)
    for number, level in enumerate(features):
        levels.append(place(generator, number, image, level.shape[-2:], like).flatten(0, 2))
    return torch.cat(levels).to(working_dtype(features[0]))


def _corner_level(generator: Any, level: int, image: _Size, size: _Size, like: Tensor) -> Tensor:
    """``[H, W, A, 4]``, with the bits of :func:`corner_grid`."""
    y, x = _positions(size, 0, [whole // side for whole, side in zip(image, size)], like)
    return torch.stack([x, y, x, y], 2)[:, :, None] + generator.cell_anchors[level].to(like)


def _default_box_level(
    generator: Any, level: int, image: _Size, size: _Size, like: Tensor
) -> Tensor:
    """``[H, W, A, 4]``, with the bits of :func:`default_box_grid`."""
    spans = size if generator.steps is None else [side / generator.steps[level] for side in image]
    strides = [
        like.new_full((), side) / like.new_full((), span).float()
        for side, span in zip(image, spans)
    ]
    y, x = _positions(size, 0.5, strides, like)
    sides = generator._wh_pairs[level].to(like)
    width, height = (sides.clamp(0, 1) if generator.clip else sides).unbind(1)
    columns = x[..., None], y[..., None], width * image[1], height * image[0]
    return torch.stack(torch.broadcast_tensors(*columns), 3)


def _positions(size: _Size, offset: float, strides: Any, like: Tensor) -> tuple[Tensor, ...]:
    counts = [torch.arange(side, dtype=like.dtype, device=like.device) for side in size]
    return torch.meshgrid([(n + offset) * step for n, step in zip(counts, strides)], indexing="ij")


def corner_grid(
    generator: anchor_utils.AnchorGenerator, images: ImageList, features: Sequence[Tensor]
) -> AnchorGrid:
    """An ``AnchorGenerator``'s anchors, in corner form."""
    return _corner_grid(_tables(_cell_anchors(generator)), *_sizes(images, features))


def corner_anchors(
    generator: anchor_utils.AnchorGenerator, images: ImageList, features: Sequence[Tensor]
) -> Tensor:
    """An ``AnchorGenerator``'s anchors for one image."""
    grid = corner_grid(generator, images, features)
    return grid_anchors(grid, dtype=working_dtype(features[0]), device=features[0].device)


def default_box_grid(
    generator: anchor_utils.DefaultBoxGenerator,
    images: ImageList,
    features: Sequence[Tensor],
    *,
    in_pixels: bool = True,
) -> AnchorGrid:
    """A ``DefaultBoxGenerator``'s boxes, in centre form."""
    steps = None if generator.steps is None else tuple(generator.steps)
    return _default_box_grid(
        _tables(generator._wh_pairs), steps, generator.clip, in_pixels, *_sizes(images, features)
    )


def default_boxes(
    generator: anchor_utils.DefaultBoxGenerator, images: ImageList, features: Sequence[Tensor]
) -> Tensor:
    """A ``DefaultBoxGenerator``'s corners for one image.

    They are rounded step by step as torchvision's are. A small object lies inside many boxes of one
    size, so their last bits decide which of them is matched to it.
    """
    grid = default_box_grid(generator, images, features, in_pixels=False)
    boxes = grid_anchors(grid, device=features[0].device).to(working_dtype(features[0]))
    centers, halves = boxes[:, :2], boxes[:, 2:] / 2
    height, width = images.tensors.shape[-2:]
    corners = torch.cat((centers - halves, centers + halves), 1)
    return corners.mul_(boxes.new_tensor([width, height, width, height]))


def check_head(
    grid: AnchorGrid | Tensor,
    scores: Sequence[Tensor],
    deltas: Sequence[Tensor],
    classes: int | None = None,
) -> None:
    """``detections`` would take a head with too many anchors for one with per-class deltas."""
    if isinstance(grid, Tensor):  # its length is checked against the head's
        return
    expected = [4 * len(cell) for cell in grid.cells]
    channels = [level.shape[1] for level in deltas]
    if channels != expected:
        raise ValueError(
            f"the anchor generator needs {expected} box channels from the head, got {channels}"
        )
    if classes and [4 * level.shape[1] for level in scores] != [classes * n for n in expected]:
        raise ValueError(
            f"the head must give {classes} score for each anchor, got "
            f"{[level.shape[1] for level in scores]} channels"
        )


@lru_cache(maxsize=256)
def _corner_grid(cells: _Tables, image: _Size, maps: tuple[_Size, ...]) -> AnchorGrid:
    if len(cells) != len(maps):
        raise ValueError(
            f"the anchor generator has sizes for {len(cells)} feature maps, got {len(maps)}"
        )
    # Rounding down is inexact where a map does not divide the image, but checkpoints depend on it.
    strides = [(image[0] // height, image[1] // width) for height, width in maps]
    return AnchorGrid(cells, strides, feature_sizes=maps)


@lru_cache(maxsize=256)
def _default_box_grid(
    sides: _Tables,
    steps: tuple[float, ...] | None,
    clip: bool,
    in_pixels: bool,
    image: _Size,
    maps: tuple[_Size, ...],
) -> AnchorGrid:
    if len(sides) < len(maps):
        raise ValueError(
            f"the box generator has sizes for {len(sides)} feature maps, got {len(maps)}"
        )
    boxes = [torch.tensor(level, dtype=torch.float64, device="cpu") for level in sides[: len(maps)]]
    height, width = image if in_pixels else (1, 1)
    cells = [
        [(0, 0, w * width, h * height) for w, h in (level.clamp(0, 1) if clip else level).tolist()]
        for level in boxes
    ]
    spans = maps if steps is None else [(image[0] / step, image[1] / step) for step in steps]
    # torchvision divides by the float32 number of cells that span the image.
    rounded = torch.tensor(spans[: len(maps)], dtype=torch.float32, device="cpu").tolist()
    strides = [(height / rows, width / columns) for rows, columns in rounded]
    return AnchorGrid(cells, strides, 0.5, "centers", feature_sizes=maps)


def _cell_anchors(generator: anchor_utils.AnchorGenerator) -> Sequence[Tensor]:
    """A stock pass in half precision leaves the generator's table rounded. This undoes that."""
    cells = generator.cell_anchors
    if cells[0].dtype.itemsize >= 4:
        return cells
    exact = map(generator.generate_anchors, generator.sizes, generator.aspect_ratios)
    return [new if torch.equal(new.to(old), old) else old for new, old in zip(exact, cells)]


def _tables(levels: Sequence[Tensor]) -> _Tables:
    """A generator's tensors by value, so that a cached grid follows changes to them."""
    return tuple([tuple(map(tuple, level.tolist())) for level in levels])


def _sizes(images: ImageList, features: Sequence[Tensor]) -> tuple[_Size, tuple[_Size, ...]]:
    return images.tensors.shape[-2:], tuple([level.shape[-2:] for level in features])


def _per_image(anchors: Tensor, images: ImageList) -> list[Tensor]:
    """A tensor of its own for each image, as callers may write to them."""
    return [anchors.clone() if image else anchors for image in range(len(images.image_sizes))]
