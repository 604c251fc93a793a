"""mmdetection's prior generators and box coders as grids and codings.

They are read on every call, since their numbers may be changed at any time.
"""

import functools
from typing import Any

from mmdet.models.task_modules import coders, prior_generators
from mmdet.models.task_modules.coders import delta_xywh_bbox_coder, distance_point_bbox_coder

from fastanchors import AnchorGrid, BoxCoding
from fastanchors._takeover import Need, functions, member, setting

_LAYOUT = ("grid_priors", "single_level_grid_priors", "_meshgrid")
_PLAIN_BOXES = setting(lambda host: not host.bbox_coder.use_box_type, "bbox_coder has use_box_type")

ANCHORS = member(
    "prior_generator",
    (
        prior_generators.AnchorGenerator,
        prior_generators.SSDAnchorGenerator,
        prior_generators.LegacyAnchorGenerator,
    ),
    *_LAYOUT,
)
POINTS = member("prior_generator", (prior_generators.MlvlPointGenerator,), *_LAYOUT)
DELTAS = (
    member("bbox_coder", (coders.DeltaXYWHBBoxCoder,), "decode"),
    functions(delta_xywh_bbox_coder, "delta2bbox"),
    _PLAIN_BOXES,
)
DISTANCES = (
    member("bbox_coder", (coders.DistancePointBBoxCoder,), "decode"),
    functions(distance_point_bbox_coder, "distance2bbox"),
    _PLAIN_BOXES,
)

_FROM_POINTS = BoxCoding.distance("points")


def layout_needs(head: Any) -> tuple[Need, ...]:
    """Distances go with points, and deltas with anchors."""
    return (POINTS, *DISTANCES) if _has_points(head) else (ANCHORS, *DELTAS)


def layout(head: Any) -> tuple[AnchorGrid, BoxCoding]:
    generator = head.prior_generator
    if _has_points(head):
        return _points(_strides(generator), generator.offset), _FROM_POINTS
    return _anchors(_cells(generator), _strides(generator)), delta_coding(head.bbox_coder)


def delta_coding(coder: Any) -> BoxCoding:
    shift = coder.ctr_clamp if coder.add_ctr_clamp else None
    return _deltas(tuple(coder.means), tuple(coder.stds), ctr_clamp=shift)


def yolox_layout(head: Any) -> tuple[AnchorGrid, BoxCoding]:
    return _yolox(_strides(head.prior_generator), head.prior_generator.offset)


def gfl_layout(head: Any) -> tuple[AnchorGrid, BoxCoding]:
    generator = head.prior_generator
    return _gfl(_cells(generator), _strides(generator), head.integral.reg_max + 1)


def _has_points(head: Any) -> bool:
    return isinstance(head.prior_generator, prior_generators.MlvlPointGenerator)


def _cells(generator: Any) -> tuple[Any, ...]:
    return tuple([tuple(map(tuple, level.tolist())) for level in generator.base_anchors])


def _strides(generator: Any) -> tuple[Any, ...]:
    return tuple([(vertical, horizontal) for horizontal, vertical in generator.strides])


_remembered = functools.lru_cache(maxsize=64)
_anchors = _remembered(AnchorGrid)
_points = _remembered(AnchorGrid.points)
_deltas = _remembered(BoxCoding.mmdetection)


@_remembered
def _yolox(strides: Any, offset: float) -> tuple[AnchorGrid, BoxCoding]:
    return AnchorGrid.squares(strides, offset), BoxCoding.yolox()


@_remembered
def _gfl(cells: Any, strides: Any, bins: int) -> tuple[AnchorGrid, BoxCoding]:
    """Its distances start at an anchor's centre, and count in strides."""
    squares = [
        [((x1 + x2) / 2, (y1 + y2) / 2, stride, stride) for x1, y1, x2, y2 in cell]
        for cell, (_, stride) in zip(cells, strides)
    ]
    return AnchorGrid(squares, strides, form="centers"), BoxCoding.distance("centers", bins)
