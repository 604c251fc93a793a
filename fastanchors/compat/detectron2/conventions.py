"""detectron2's anchor generator and box transform, as the engine takes them."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator, RotatedAnchorGenerator
from detectron2.modeling.box_regression import Box2BoxTransform, Box2BoxTransformRotated
from torch import Tensor

from fastanchors import AnchorGrid, BoxCoding

from .._shared import cached_coding


def coding_of(transform: Box2BoxTransform | Box2BoxTransformRotated) -> BoxCoding:
    """The transform's present settings."""
    rotated = type(transform) is Box2BoxTransformRotated
    convention = BoxCoding.detectron2_rotated if rotated else BoxCoding.detectron2
    return cached_coding(convention, transform.weights, float(transform.scale_clamp))


def grid_of(
    generator: DefaultAnchorGenerator | RotatedAnchorGenerator,
    features: Sequence[Tensor],
    logits: Sequence[Tensor],
    deltas: Sequence[Tensor],
    classes: int,
) -> AnchorGrid | None:
    """The generator's present anchors, or None unless the head's maps have exactly their shape.

    The engine would read surplus channels as further classes, where detectron2 raises an error.
    """
    cells = list(generator.cell_anchors)[: len(features)]
    for maps, values in ((logits, classes), (deltas, generator.box_dim)):
        shapes = [(len(cell) * values, *level.shape[2:]) for cell, level in zip(cells, features)]
        if [level.shape[1:] for level in maps] != shapes:
            return None
    # The generator keeps no sizes or ratios, only these tensors, which users also write to.
    rows = tuple(map(tuple, torch.cat(cells).tolist()))
    strides = tuple(generator.strides[: len(cells)])
    return _grid(rows, tuple(map(len, cells)), strides, generator.offset)


@lru_cache(maxsize=64)
def _grid(
    rows: tuple[tuple[float, ...], ...],
    counts: tuple[int, ...],
    strides: tuple[int, ...],
    offset: float,
) -> AnchorGrid:
    remaining = iter(rows)
    cells = [[next(remaining) for _ in range(n)] for n in counts]
    return AnchorGrid(cells, strides, offset, "rotated" if len(rows[0]) == 5 else "corners")
