"""Decoding and encoding of every anchor's box."""

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from . import _arguments
from ._library import ops
from .coding import BoxCoding, coding_arguments


def decode_boxes(
    deltas: Tensor,
    anchors: Tensor,
    coding: BoxCoding,
    *,
    image_sizes: _arguments.ImageSizes | None = None,
) -> Tensor:
    """Boxes (x1, y1, x2, y2) from a head's deltas. Differentiable once, in both tensors.

    Args:
        deltas: ``[P, K * T * 4 * bins]`` or ``[N, P, ...]``: per anchor, K sets (one per class,
            or one) of T frames.
        anchors: ``[P, T * columns]`` in the coding's anchor form, or ``[N, P, ...]`` per image.
            Their width tells T.
        coding: the detector's formula.
        image_sizes: clips to ``[0, width] x [0, height]``, or to one less under
            ``coding.plus_one``. One (height, width) for all images, or one each, as numbers or as
            a tensor.

    Returns:
        ``[P, K * T * 4]`` or ``[N, P, ...]``; float32, or float64 if an input is.
    """
    op = ops.decode_boxes.default if _records(deltas, anchors) else ops._decode_boxes.default
    clip = () if image_sizes is None else _arguments.image_sizes(image_sizes)
    return op(deltas, anchors, *coding_arguments(coding), *clip)


def decode_points(deltas: Tensor, anchors: Tensor, coding: BoxCoding) -> Tensor:
    """Landmarks or keypoints, each decoded like a box's centre. Differentiable once.

    A point is ``centre + (delta * variance + mean) * size``, without limits.

    Args:
        deltas: ``[P, 2 * K]`` or ``[N, P, 2 * K]``: K (x, y) pairs.
        anchors: ``[P, columns]`` or ``[N, P, columns]`` in the coding's anchor form.
        coding: a ``delta`` or ``linear`` coding without bins.

    Returns:
        The shape of ``deltas``; float32, or float64 if an input is.
    """
    op = ops.decode_points.default if _records(deltas, anchors) else ops._decode_points.default
    return op(deltas, anchors, *coding_arguments(coding))


def encode_boxes(boxes: Tensor, anchors: Tensor, coding: BoxCoding) -> Tensor:
    """The deltas that lead from anchors to boxes: training targets, without gradients.

    The coding's limits and ``inclusive_corner`` do not apply. With bins, the result is the
    distances themselves. The YOLO kinds have no inverse for most boxes, and are refused.

    Args:
        boxes: corners, ``[P, K * T * 4]`` or ``[N, P, ...]``.
        anchors: as for :func:`decode_boxes`.
        coding: the detector's formula.

    Returns:
        The shape of ``boxes``; float32, or float64 if an input is.
    """
    return ops.encode_boxes.default(
        _arguments.tensor(boxes, "boxes"),
        _arguments.tensor(anchors, "anchors"),
        *coding_arguments(coding),
    )


def _records(deltas: Tensor, anchors: Tensor) -> bool:
    """Whether to call the differentiable op, whose Python autograd kernel taxes every call.

    A traced program may be given inputs that need gradients later, so it always does.
    """
    _arguments.tensor(deltas, "deltas")
    _arguments.tensor(anchors, "anchors")
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return True
    # torch would drop a custom op's tangents without a word.
    if unpack_dual(deltas).tangent is not None or unpack_dual(anchors).tangent is not None:
        raise RuntimeError("decoding has no forward-mode derivative; fastanchors.reference has")
    return (deltas.requires_grad or anchors.requires_grad) and torch.is_grad_enabled()
