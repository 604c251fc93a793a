"""Gradients for decoding. Every other op gives detached results."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from ._library import ops

_DETACHED = (
    "_decode_boxes",
    "_decode_points",
    "encode_boxes",
    "topk_per_level",
    "nms",
    "batched_nms",
    "nms_padded",
    "detections",
    "assign_levels",
    "match_anchors",
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*[value for value in inputs if isinstance(value, Tensor)])
    ctx.inputs = [... if isinstance(value, Tensor) else value for value in inputs]


def _differentiate(op: Any, backward_op: Any) -> None:
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = iter(ctx.saved_tensors)
        deltas, anchors, *rest = [next(saved) if value is ... else value for value in ctx.inputs]
        anchors_grad = ctx.needs_input_grad[1]
        of_deltas, of_items = backward_op(grad, anchors_grad, deltas, anchors, *rest)
        of_anchors = None
        if anchors_grad:
            of_anchors = of_items.sum(2).sum_to_size(anchors.shape)
        return of_deltas, of_anchors, *[None] * (len(ctx.needs_input_grad) - 2)

    def refuse(ctx: Any, *grads: Tensor) -> NoReturn:
        raise RuntimeError(f"{op.name()} has no second derivative")

    torch.library.register_autograd(op, backward, setup_context=_save)
    torch.library.register_autograd(backward_op, refuse)


_differentiate(ops.decode_boxes.default, ops._decode_boxes_backward.default)
_differentiate(ops.decode_points.default, ops._decode_points_backward.default)

# With nothing registered, results would claim to need gradients and backward would only warn.
_registrations = torch.library.Library("fastanchors", "IMPL")
for _name in _DETACHED:
    _registrations.impl(_name, torch.library.fallthrough_kernel, "Autograd")
