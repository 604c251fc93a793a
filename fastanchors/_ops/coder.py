"""Decoding and encoding of every anchor's box."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .. import _arguments, _overlap, reference
from .. import _registration as register
from .._library import ops
from ..coding import BoxCoding, checked_anchors, coding_among, coding_arguments


def decode_boxes(
    deltas: Tensor,
    anchors: Tensor,
    coding: BoxCoding,
    *,
    image_sizes: _arguments.ImageSizes | None = None,
    frames: int | None = 1,
) -> Tensor:
    """Boxes (x1, y1, x2, y2) from a head's deltas. Differentiable, in both tensors.

    Under a coding with an ``angle``, a box is (cx, cy, w, h, angle) and takes ``4 * bins + 1``
    deltas, and it is clipped by that angle's ``clipping``.

    Args:
        deltas: ``[P, K * T * 4 * bins]`` or ``[N, P, ...]``: per anchor, K sets (one per class,
            or one) of T frames.
        anchors: ``[P, T * columns]`` in the coding's anchor form, or ``[N, P, ...]`` per image.
        coding: the detector's formula.
        image_sizes: clips to ``[0, width] x [0, height]``, or to one less under
            ``coding.plus_one``. One (height, width) for all images, or one each, as numbers or as
            a tensor.
        frames: T, for tubes.

    Returns:
        ``[P, K * T * 4]`` or ``[N, P, ...]``; float32, or float64 if an input is.
    """
    settings = coding_arguments(coding)
    anchors = checked_anchors(anchors, coding, frames)
    deltas = _rows(deltas, "deltas", coding, frames)
    plain = register.is_plain(deltas, anchors)
    if coding.angle is None:
        op = ops._decode_boxes.default if plain else ops.decode_boxes.default
    else:
        op = ops._decode_rotated_boxes.default if plain else ops.decode_rotated_boxes.default
        settings += coding.angle.op_arguments
    clip = () if image_sizes is None else _arguments.image_sizes(image_sizes)
    return op(deltas, anchors, *settings, *clip)


def decode_points(deltas: Tensor, anchors: Tensor, coding: BoxCoding) -> Tensor:
    """Landmarks or keypoints, each decoded like a box's centre. Differentiable.

    A point is ``centre + (delta * variance + mean) * size``, without limits.

    Args:
        deltas: ``[P, 2 * K]`` or ``[N, P, 2 * K]``: K (x, y) pairs.
        anchors: ``[P, columns]`` or ``[N, P, columns]`` in the coding's anchor form.
        coding: a ``delta`` or ``linear`` coding without bins.

    Returns:
        The shape of ``deltas``; float32, or float64 if an input is.
    """
    settings = coding_arguments(coding)
    if coding.angle is not None:
        raise ValueError("coding must be upright to decode points, got one with an angle")
    if not register.is_plain(
        _arguments.tensor(deltas, "deltas"), _arguments.tensor(anchors, "anchors")
    ):
        _arguments.check_format(anchors, "anchors", coding.anchor_form)
        return ops.decode_points.default(deltas, anchors, *settings)
    return ops._decode_points.default(deltas, anchors, *settings)


def encode_boxes(
    boxes: Tensor, anchors: Tensor, coding: BoxCoding, *, frames: int | None = 1
) -> Tensor:
    """The deltas that lead from anchors to boxes: training targets. Differentiable in both.

    The coding's limits and ``inclusive_corner`` do not apply. With bins, the result is the
    distances themselves. The YOLO kinds have no inverse for most boxes, and are refused.

    Args:
        boxes: corners, ``[P, K * T * 4]`` or ``[N, P, ...]``; under a coding with an ``angle``,
            ``K * 5`` columns of rotated boxes.
        anchors: as for :func:`decode_boxes`.
        coding: the detector's formula.
        frames: T, for tubes.

    Returns:
        The shape of ``boxes``; float32, or float64 if an input is.
    """
    settings = coding_arguments(coding)
    anchors = checked_anchors(anchors, coding, frames)
    boxes = _rows(boxes, "boxes", coding, frames)
    if coding.angle is not None:
        _overlap.check_format(boxes, "boxes", coding.angle.rotation)
        plain = register.is_plain(boxes, anchors)
        op = ops._encode_rotated_boxes if plain else ops.encode_rotated_boxes
        return op.default(boxes, anchors, *settings, *coding.angle.op_arguments)
    if register.is_plain(boxes, anchors):
        return ops._encode_boxes.default(boxes, anchors, *settings)
    _arguments.check_format(boxes, "boxes", "corners")
    return ops.encode_boxes.default(boxes, anchors, *settings)


def _rows(values: Tensor, name: str, coding: BoxCoding, frames: int | None) -> Tensor:
    """An empty vector is no rows."""
    if _arguments.tensor(values, name).dim() == 1 and values.shape[0] == 0:
        width = coding.channels if name == "deltas" else coding.columns
        return values.view(0, width * _arguments.frame_count(frames))
    return values


@register.shapes(
    ops.decode_boxes.default,
    ops._decode_boxes.default,
    ops.decode_points.default,
    ops._decode_points.default,
)
def _decoded_shape(deltas: Tensor, anchors: Tensor, bins: int, **_: Any) -> Tensor:
    return register.reals((*deltas.shape[:-1], deltas.shape[-1] // bins), deltas, anchors)


@register.shapes(ops.decode_rotated_boxes.default, ops._decode_rotated_boxes.default)
def _rotated_shape(deltas: Tensor, anchors: Tensor, bins: int, **_: Any) -> Tensor:
    sets = deltas.shape[-1] // (4 * bins + 1)
    return register.reals((*deltas.shape[:-1], 5 * sets), deltas, anchors)


@register.shapes(
    ops.encode_boxes.default,
    ops._encode_boxes.default,
    ops.encode_rotated_boxes.default,
    ops._encode_rotated_boxes.default,
)
def _encoded_shape(boxes: Tensor, anchors: Tensor, **_: Any) -> Tensor:
    return register.reals(boxes.shape, boxes, anchors)


@register.derivative(ops.encode_boxes.default)
@register.derivative(ops.encode_rotated_boxes.default)
def _encode_derivative(
    run: register.Function, boxes: Tensor, anchors: Tensor, **given: Any
) -> Tensor:
    return register.with_derivative_of(
        reference.encode_boxes(boxes, anchors, coding_among(given)), run()
    )


def _register_decoder(op: Any, backward_op: Any, width: int, in_torch: register.Function) -> None:
    """A first derivative in reverse mode has a kernel. Any other is that of the reference."""

    @register.derivative(op)
    def derivative(run: register.Function, deltas: Tensor, anchors: Tensor, **given: Any) -> Tensor:
        def formula(deltas: Tensor, anchors: Tensor, _: Any) -> Tensor:
            sizes = _arguments.sizes_among(given)
            clip = {} if sizes is None else {"image_sizes": sizes}
            return in_torch(deltas, anchors, coding_among(given), **clip)

        def pullback(
            grad: Tensor, wanted: Sequence[bool], deltas: Tensor, anchors: Tensor, _: Any
        ) -> tuple[Tensor | None, ...]:
            of_deltas, of_items = backward_op(grad, wanted[1], deltas, anchors, *given.values())
            of_anchors = of_items.sum(2).sum_to_size(anchors.shape) if wanted[1] else None
            return of_deltas, of_anchors, None

        info = given.get("image_info")
        if info is not None and info.requires_grad:
            return register.with_derivative_of(formula(deltas, anchors, info), run())
        return register.with_pullback(run, formula, pullback, deltas, anchors, info)

    @register.shapes(backward_op)
    def shapes(
        grad: Tensor,
        anchors_grad: bool,
        deltas: Tensor,
        anchors: Tensor,
        anchor_form: str,
        **_: Any,
    ) -> tuple[Tensor, Tensor]:
        frames = anchors.shape[-1] // _arguments.FORM_COLUMNS[anchor_form]
        images = deltas.shape[0] if deltas.dim() == 3 else 1
        shape = (images, deltas.shape[-2], grad.shape[-1] // (width * frames), anchors.shape[-1])
        inputs = (deltas, anchors, grad)
        return register.reals(deltas.shape, *inputs), register.reals(
            shape if anchors_grad else (0,), *inputs
        )

    register.as_last_derivative(backward_op, of=op)


_register_decoder(
    ops.decode_boxes.default, ops._decode_boxes_backward.default, 4, reference.decode_boxes
)
_register_decoder(
    ops.decode_points.default, ops._decode_points_backward.default, 2, reference.decode_points
)
_register_decoder(
    ops.decode_rotated_boxes.default,
    ops._decode_rotated_boxes_backward.default,
    5,
    reference.decode_boxes,
)
register.without_derivative(
    ops._decode_boxes.default,
    ops._decode_points.default,
    ops._decode_rotated_boxes.default,
    ops._encode_boxes.default,
    ops._encode_rotated_boxes.default,
)
