"""The ops' output shapes, for torch.compile, torch.export and meta tensors.

Arguments are checked once, in the real kernels.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._library import ops
from .coding import FORM_COLUMNS


def _fake(*overloads: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers a function that gets every argument of the schema by name, defaults included."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        for op in overloads:
            torch.library.register_fake(op, _by_name(op, function))
        return function

    return register


def _by_name(op: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    defaults = {argument.name: argument.default_value for argument in op._schema.arguments}
    return lambda *args, **kwargs: function(**(defaults | dict(zip(defaults, args)) | kwargs))


def _reals(shape: Sequence[Any], *inputs: Tensor) -> Tensor:
    wide = any(tensor.dtype == torch.float64 for tensor in inputs)
    return inputs[0].new_empty(shape, dtype=torch.float64 if wide else torch.float32)


def _integers(shape: Sequence[Any], like: Tensor) -> Tensor:
    return like.new_empty(shape, dtype=torch.int64)


def _places(max_output: int | None) -> Any:
    return torch.library.get_ctx().new_dynamic_size() if max_output is None else max_output


def _anchors(sizes: list[int], per_cell: list[int], width: int, dtype: Any, device: Any) -> Tensor:
    count = sum(h * w * slots for h, w, slots in zip(sizes[::2], sizes[1::2], per_cell))
    return torch.empty((count, width), dtype=dtype or torch.float32, device=device or "cpu")


@_fake(ops.grid_anchors.default)
def _grid_anchors(
    feature_sizes: list[int],
    anchors_per_cell: list[int],
    form: str,
    frames: int,
    dtype: Any,
    device: Any,
    **_: Any,
) -> Tensor:
    return _anchors(feature_sizes, anchors_per_cell, frames * FORM_COLUMNS[form], dtype, device)


@_fake(ops.ssd_priors.default, ops.ssd_priors.pairs)
def _ssd_priors(
    image_size: Any,
    feature_maps: list[int],
    max_sizes: list[float],
    aspect_ratios: list[list[float]],
    dtype: Any,
    device: Any,
    **_: Any,
) -> Tensor:
    if not isinstance(image_size, (list, tuple)):
        feature_maps = [side for size in feature_maps for side in (size, size)]
    per_cell = [1 + bool(max_sizes) + 2 * len(ratios) for ratios in aspect_ratios]
    return _anchors(feature_maps, per_cell, 4, dtype, device)


@_fake(
    ops.decode_boxes.default,
    ops._decode_boxes.default,
    ops.decode_points.default,
    ops._decode_points.default,
)
def _decode(deltas: Tensor, anchors: Tensor, bins: int, **_: Any) -> Tensor:
    return _reals((*deltas.shape[:-1], deltas.shape[-1] // bins), deltas, anchors)


@_fake(ops.encode_boxes.default)
def _encode(boxes: Tensor, anchors: Tensor, **_: Any) -> Tensor:
    return _reals(boxes.shape, boxes, anchors)


def _gradients(
    width: int, grad: Tensor, anchors_grad: bool, deltas: Tensor, anchors: Tensor, anchor_form: str
) -> tuple[Tensor, Tensor]:
    frames = anchors.shape[-1] // FORM_COLUMNS[anchor_form]
    images = deltas.shape[0] if deltas.dim() == 3 else 1
    shape = (images, deltas.shape[-2], grad.shape[-1] // (width * frames), anchors.shape[-1])
    inputs = (deltas, anchors, grad)
    return _reals(deltas.shape, *inputs), _reals(shape if anchors_grad else (0,), *inputs)


@_fake(ops._decode_boxes_backward.default)
def _decode_boxes_backward(
    grad: Tensor, anchors_grad: bool, deltas: Tensor, anchors: Tensor, anchor_form: str, **_: Any
) -> tuple[Tensor, Tensor]:
    return _gradients(4, grad, anchors_grad, deltas, anchors, anchor_form)


@_fake(ops._decode_points_backward.default)
def _decode_points_backward(
    grad: Tensor, anchors_grad: bool, deltas: Tensor, anchors: Tensor, anchor_form: str, **_: Any
) -> tuple[Tensor, Tensor]:
    return _gradients(2, grad, anchors_grad, deltas, anchors, anchor_form)


@_fake(ops.topk_per_level.default)
def _topk_per_level(scores: list[Tensor], k: int) -> tuple[Tensor, Tensor]:
    places = sum(torch.sym_min(k, math.prod(level.shape[1:])) for level in scores)
    shape = (scores[0].shape[0], places)
    return _reals(shape, *scores), _integers(shape, scores[0])


@_fake(ops.nms.default, ops.batched_nms.default)
def _nms(boxes: Tensor, **_: Any) -> Tensor:
    return _integers((_places(None),), boxes)


@_fake(ops.nms_padded.default)
def _nms_padded(boxes: Tensor, max_output: int | None, **_: Any) -> tuple[Tensor, Tensor]:
    images = boxes.shape[0]
    return _integers((images, _places(max_output)), boxes), _integers((images,), boxes)


@_fake(ops.detections.default)
def _detections(
    scores: list[Tensor],
    deltas: list[Tensor],
    factors: list[Tensor],
    anchors: Tensor | None,
    frames: int,
    max_output: int | None,
    **_: Any,
) -> tuple[Tensor, ...]:
    inputs = (*scores, *deltas, *factors, *([] if anchors is None else [anchors]))
    shape = (scores[0].shape[0], _places(max_output))
    return (
        _reals((*shape, 4 * frames), *inputs),
        _reals(shape, *inputs),
        _integers(shape, scores[0]),
        _integers(shape, scores[0]),
        _integers(shape[:1], scores[0]),
    )


@_fake(ops.assign_levels.default)
def _assign_levels(boxes: Tensor, **_: Any) -> Tensor:
    return _integers(boxes.shape[:-1], boxes)


@_fake(ops.match_anchors.default)
def _match_anchors(anchors: Tensor, boxes: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
    shape = (*boxes.shape[:-2], anchors.shape[-2])
    return _integers(shape, anchors), _reals(shape, anchors, boxes)
