"""Training targets for detectors that rank anchors by a cost. See docs/training.md.

All four take one image, or a batch that is padded with empty boxes, and return two tensors of
shape ``[P]`` or ``[N, P]``. The targets are constants: no gradient flows through them.
"""

from collections.abc import Sequence
from typing import Any, Literal

from torch import Tensor
from torch.utils._pytree import tree_leaves

from .. import _arguments, _overlap
from .. import _registration as register
from .._library import ops
from ..conventions.simota import simota_settings


def match_task_aligned(
    points: Tensor,
    predicted: Tensor,
    scores: Tensor,
    boxes: Tensor,
    labels: Tensor,
    *,
    activation: Literal["none", "sigmoid"],
    rule: Literal["ultralytics", "tood"] = "ultralytics",
    top_k: int = 10,
    alpha: float = 0.5,
    beta: float = 6.0,
    min_size: float = 0.0,
    limits: Tensor | None = None,
    max_per_object: int | None = None,
    rotation: _overlap.Rotation | None = None,
) -> tuple[Tensor, Tensor]:
    """Training targets by task-aligned assignment, as in YOLOv8 and TOOD.

    Each object takes the anchors of the largest alignment, ``score**alpha * overlap**beta``.

    Args:
        points: the anchors' (x, y), ``[P, 2]``, or ``[N, P, 2]`` per image.
        predicted: the corners that the head predicts, ``[P, 4]`` or ``[N, P, 4]``.
        scores: ``[P, C]`` or ``[N, P, C]``, in any memory layout.
        boxes: the objects' corners, ``[G, 4]`` or ``[N, G, 4]``.
        labels: their classes, ``[G]`` or ``[N, G]``. One outside ``[0, C)`` marks padding.
        activation: ``sigmoid`` if the scores are logits, and ``none`` for probabilities, which
            are limited to [0, 1].
        rule: ``ultralytics`` ranks the points inside an object by complete IoU, and an anchor
            that is taken twice goes to the best overlap among all objects around it. ``tood`` is
            mmdetection's: it ranks all anchors by IoU and then drops those outside, and only the
            objects that took an anchor compete for it.
        top_k: how many anchors an object takes, at most 32. One of alignment 0 is never taken.
        alpha: the score's exponent.
        beta: the overlap's exponent.
        min_size: a shorter side counts as this long in deciding which points are inside.
        limits: ``[G, 2]`` or ``[N, G, 2]``: each object's own ``min_size``, which counts where it
            is the larger, and the least stride of a point that can be inside it. ``points`` then
            has four columns, as for :func:`match_simota`.
        max_per_object: how many of its best anchors an object keeps, once each anchor has one
            object. It is 1 for a one-to-one head.
        rotation: ``predicted`` and ``boxes`` are (cx, cy, w, h, angle), with angles in this
            direction and unit. This is oriented YOLO's form of the ``ultralytics`` rule: the
            overlap is ProbIoU, and a point on an object's side is inside it.

    Returns:
        Each anchor's object or ``BACKGROUND``, and its class target. That is its alignment,
        scaled so that an object's largest equals its best overlap, and 0 for the background.
    """
    return ops.match_task_aligned.default(
        *_head(points, predicted, scores, boxes, labels, rotation),
        activation,
        rule,
        _arguments.integer(top_k, "top_k"),
        _arguments.real(alpha, "alpha"),
        _arguments.real(beta, "beta"),
        _arguments.real(min_size, "min_size"),
        _arguments.optional_integer(max_per_object, "max_per_object"),
        _overlap.checked_rotation(rotation),
        None if limits is None else _arguments.tensor(limits, "limits"),
    )


def match_simota(
    points: Tensor,
    predicted: Tensor,
    scores: Tensor,
    boxes: Tensor,
    labels: Tensor,
    *,
    activation: Literal["none", "sigmoid"],
    rule: Literal["yolox", "rtmdet"] = "yolox",
    top_k: int | None = None,
    radius: float | None = None,
    iou_weight: float = 3.0,
    class_weight: float = 1.0,
    centers: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Training targets by SimOTA, as in YOLOX and RTMDet.

    Each object takes its k cheapest anchors, where k is the sum of its ``top_k`` largest IoUs.
    k is rounded down, and is at least 1. The cost is a cross-entropy over the classes, minus the
    logarithm of the IoU, plus a penalty for lying off centre. An anchor that is taken twice goes to
    the object for which it is cheapest.

    Args:
        points: the anchors' (x, y, stride along x, stride along y), ``[P, 4]`` or ``[N, P, 4]``.
        predicted, scores, boxes, labels, activation: as for :func:`match_task_aligned`. YOLOX's
            scores are the square root of the class probability times the objectness.
        rule: under ``yolox``, anchors inside any object or near any centre may be taken, and one
            that is not both for this object costs 100,000 more. Under ``rtmdet``, anchors inside
            any object may be taken, the penalty is ``10 ** (distance / stride - radius)``, and the
            class cost is the quality focal loss with the IoU as its soft label.
        top_k: at most 32. By default 10 for YOLOX and 13 for RTMDet.
        radius: in strides. By default 2.5 for YOLOX and 3 for RTMDet.
        iou_weight: multiplies the IoU's cost.
        class_weight: multiplies the class cost.
        centers: ``[G, 2]`` or ``[N, G, 2]``, such as the masks' centres of mass. By default the
            middle of each box.

    Returns:
        Each anchor's object or ``BACKGROUND``, and its prediction's IoU with that object, or 0.
    """
    top_k, radius = simota_settings(rule, top_k, radius)
    return ops.match_simota.default(
        *_head(points, predicted, scores, boxes, labels),
        activation,
        rule,
        _arguments.integer(top_k, "top_k"),
        _arguments.real(radius, "radius"),
        _arguments.real(iou_weight, "iou_weight"),
        _arguments.real(class_weight, "class_weight"),
        None if centers is None else _arguments.tensor(centers, "centers"),
    )


def match_atss(
    anchors: Tensor, boxes: Tensor, level_sizes: Sequence[int], *, top_k: int = 9
) -> tuple[Tensor, Tensor]:
    """Adaptive training sample selection: each object sets its own IoU threshold.

    An object's candidates are the ``top_k`` anchors of each level whose centres are nearest to its
    own. It takes those that have their centre inside it, and an IoU of at least the candidates'
    mean plus their standard deviation. An anchor that is taken twice goes to the larger IoU.

    Args:
        anchors: corners, ``[P, 4]``, or ``[N, P, 4]`` per image.
        boxes: the objects' corners, ``[G, 4]`` or ``[N, G, 4]``.
        level_sizes: how many anchors each level has.
        top_k: at most 32. A smaller level gives all its anchors.

    Returns:
        Each anchor's object or ``BACKGROUND``, and its IoU with that object, or 0.
    """
    return ops.match_atss.default(
        _corners(anchors, "anchors"),
        _corners(boxes, "boxes"),
        _arguments.integers(level_sizes, "level_sizes"),
        _arguments.integer(top_k, "top_k"),
    )


def match_fcos(
    points: Tensor,
    ranges: Tensor,
    boxes: Tensor,
    *,
    radius: float = 1.5,
    areas: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """FCOS's centre sampling: an object takes the points inside it that are near its centre.

    Args:
        points: (x, y, stride along x, stride along y), ``[P, 4]`` or ``[N, P, 4]``.
        ranges: ``[P, 2]`` or ``[N, P, 2]``. A point's distance to the object's furthest side must
            lie strictly between its two values.
        boxes: the objects' corners, ``[G, 4]`` or ``[N, G, 4]``.
        radius: a point is less than so many strides from the centre, along x and along y.
            ``math.inf`` admits the whole box.
        areas: ``[G]`` or ``[N, G]``. A point that is taken twice goes to the smaller area. By
            default the boxes' own.

    Returns:
        Each point's object or ``BACKGROUND``, and its centreness in that object, or 0.
    """
    return ops.match_fcos.default(
        _arguments.tensor(points, "points"),
        _arguments.tensor(ranges, "ranges"),
        _corners(boxes, "boxes"),
        _arguments.real(radius, "radius"),
        None if areas is None else _arguments.tensor(areas, "areas"),
    )


def _corners(value: Any, name: str) -> Tensor:
    """Any other width is left to the op, whose message does not suggest tubes."""
    _arguments.check_format(_arguments.tensor(value, name), name, "corners")
    return value.view(0, 4) if value.dim() == 1 and value.shape[0] == 0 else value


def _head(
    points: Any, predicted: Any, scores: Any, boxes: Any, labels: Any, rotation: Any = None
) -> list[Tensor]:
    def rows(value: Any, name: str) -> Tensor:
        return (
            _corners(value, name) if rotation is None else _overlap.rows(value, name, 1, rotation)
        )

    return [
        _arguments.tensor(points, "points"),
        rows(predicted, "predicted"),
        _arguments.tensor(scores, "scores"),
        rows(boxes, "boxes"),
        _arguments.tensor(labels, "labels"),
    ]


_OPS = [
    op.default for op in (ops.match_task_aligned, ops.match_simota, ops.match_atss, ops.match_fcos)
]


@register.shapes(*_OPS)
def _shapes(boxes: Tensor, labels: Any = None, **given: Any) -> tuple[Tensor, Tensor]:
    inputs = [value for value in tree_leaves(given) if isinstance(value, Tensor)]
    shape = (*boxes.shape[:-2], inputs[0].shape[-2])
    return register.integers(shape, boxes), register.reals(shape, boxes, *inputs)


register.without_derivative(*_OPS)
