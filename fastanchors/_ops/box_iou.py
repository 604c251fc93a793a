"""How much boxes, tubes or rotated boxes overlap."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .. import _overlap
from .. import _registration as register
from .._library import ops
from .._overlap import Overlap, Rotation
from ..reference.box_iou import paired_overlap

_OTHERS_IN_RUN = 64  # as in csrc/core/box_iou_backward.h


def box_iou(
    a: Tensor,
    b: Tensor,
    *,
    overlap: Overlap = "iou",
    rotation: Rotation | None = None,
    aligned: bool = False,
    plus_one: bool = False,
    frames: int | None = 1,
) -> Tensor:
    """The overlap of each row of ``a`` with each row of ``b``. Differentiable in both.

    An empty, inverted or non-finite box shares no area with any other.

    Args:
        a: ``[P, 4]`` corners, tubes ``[P, 4 * T]``, or with ``rotation`` ``[P, 5]``. A tube's
            overlap is the mean over its frames. A batch is ``[N, P, ...]``.
        b: ``[G, ...]`` or ``[N, G, ...]``, of the same kind. Rows without a batch axis serve every
            image.
        overlap: the shared area over the union (``"iou"``), over the smaller area (``"ios"``) or
            over the area of ``a``'s box (``"iof"``); distance IoU (``"diou"``), for upright boxes;
            or the likeness of two Gaussians (``"probiou"``), for rotated boxes.
        rotation: rows are (cx, cy, w, h, angle), and this says which way and in which unit the
            angle turns on the screen, where y points down.
        aligned: compares row i with row i only.
        plus_one: the legacy rule that a side is ``x2 - x1 + 1``.
        frames: T, for tubes.

    Returns:
        ``[P, G]``, or ``[P]`` if aligned, with N in front for a batch; float32, or float64 if an
        input is.
    """
    settings: tuple[Any, ...] = ()  # leaving out the defaults is quicker
    if aligned or plus_one or overlap != "iou" or rotation is not None:
        settings = (*_overlap.arguments(overlap, rotation), bool(aligned), bool(plus_one))
    a, b = _overlap.rows(a, "a", frames, rotation), _overlap.rows(b, "b", frames, rotation)
    op = ops._box_iou.default if register.is_plain(a, b) else ops.box_iou.default
    return op(a, b, *settings)


@register.shapes(ops.box_iou.default, ops._box_iou.default)
def _shape(a: Tensor, b: Tensor, aligned: bool, **_: Any) -> Tensor:
    batch = (a if a.dim() == 3 else b).shape[:-2]
    return register.reals((*batch, a.shape[-2], *(() if aligned else b.shape[-2:-1])), a, b)


@register.derivative(ops.box_iou.default)
def _derivative(
    run: register.Function, a: Tensor, b: Tensor, aligned: bool, **given: Any
) -> Tensor:
    def formula(a: Tensor, b: Tensor) -> Tensor:
        pairs = (a, b) if aligned else (a[..., :, None, :], b[..., None, :, :])
        return paired_overlap(*pairs, **given)

    def pullback(grad: Tensor, wanted: Sequence[bool], a: Tensor, b: Tensor) -> list[Tensor | None]:
        def summed(own: Tensor, of_b: bool) -> Tensor:
            settings = given["overlap"], aligned, given["plus_one"]
            runs = ops._box_iou_backward.default(grad, of_b, a, b, *settings)
            return runs.sum(1 if own.dim() == 3 else (0, 1))

        return [summed(a, False) if wanted[0] else None, summed(b, True) if wanted[1] else None]

    if given["rotation"] is not None:
        return register.with_derivative_of(formula(a, b), run())
    return register.with_pullback(run, formula, pullback, a, b)


@register.shapes(ops._box_iou_backward.default)
def _backward_shape(
    grad: Tensor, of_b: bool, a: Tensor, b: Tensor, aligned: bool, **_: Any
) -> Tensor:
    own, others = (b, a) if of_b else (a, b)
    images = (a if a.dim() == 3 else b).shape[:-2] or (1,)
    runs = 1 if aligned else (others.shape[-2] + _OTHERS_IN_RUN - 1) // _OTHERS_IN_RUN
    return register.reals((*images, runs, *own.shape[-2:]), grad, a, b)


register.as_last_derivative(ops._box_iou_backward.default, of=ops.box_iou.default)
register.without_derivative(ops._box_iou.default)
