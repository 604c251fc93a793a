"""Pooling a batch's boxes from a pyramid."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from .. import _arguments, reference
from .. import _registration as register
from .._library import ops
from ..engine import Levels
from ..levels import DEFAULT_RULE, LevelRule

_RULE = ("canonical_scale", "canonical_level", "min_level", "epsilon", "shift", "plus_one")


def roi_align(
    features: Levels,
    boxes: Tensor,
    output_size: _arguments.Size,
    strides: float | Sequence[float],
    *,
    counts: Tensor | None = None,
    images: Tensor | None = None,
    levels: LevelRule | Tensor = DEFAULT_RULE,
    sampling_ratio: int = 0,
    aligned: bool = True,
    frames: int | None = 1,
) -> Tensor:
    """Pools each box to a fixed grid of bins, from its own level of a pyramid. Differentiable.

    Padding, a non-finite box, and an image or level number out of range all give zeros.

    Args:
        features: a map ``[N, C, H, W]``, or one for each level, finest first. Tubes take
            ``[N, C, T, H, W]``, and pool each frame's box from that frame.
        boxes: corners in the image's pixels: ``[N, K, 4 * T]``, or rows ``[R, 4 * T]``.
        output_size: the bins, as one number or (height, width).
        strides: each map's stride, which is 1 / ``spatial_scale``.
        counts: ``[N]``: how many of each image's K boxes are real.
        images: ``[R]``: each row's image, of any dtype. Rows need it unless N is 1.
        levels: the rule that picks a box's map, or each box's place in ``features``.
        sampling_ratio: the samples along each side of a bin; 0 takes one for each pixel.
        aligned: pixel i spans i to i + 1. If False, it is centred on i, and a box is at least one
            pixel of its map wide and high.
        frames: T, for tubes.

    Returns:
        ``[N, K, C, h, w]`` or ``[R, C, h, w]``, with T after C for tubes, in the dtype of the
        first map.
    """
    maps = _arguments.tensor_list(features, "features")
    boxes = _arguments.boxes(boxes, "boxes", frames)
    height, width = _arguments.pair(output_size, "output_size")
    rule, numbers = (DEFAULT_RULE, levels) if isinstance(levels, Tensor) else (levels, None)
    _arguments.of_type(rule, LevelRule, "levels")
    op = ops._roi_align.default if register.is_plain(boxes, *maps) else ops.roi_align.default
    return op(
        maps,
        _arguments.integer(height, "output_size"),
        _arguments.integer(width, "output_size"),
        boxes,
        None if counts is None else _arguments.tensor(counts, "counts"),
        None if images is None else _arguments.tensor(images, "images").detach(),
        None if numbers is None else numbers.detach(),
        _arguments.reals(strides if _arguments.is_sequence(strides) else [strides], "strides"),
        _arguments.integer(sampling_ratio, "sampling_ratio"),
        bool(aligned),
        *rule.op_arguments(),
    )


@register.shapes(ops.roi_align.default, ops._roi_align.default)
def _shapes(features: list[Tensor], height: int, width: int, boxes: Tensor, **_: Any) -> Tensor:
    return features[0].new_empty((*boxes.shape[:-1], *features[0].shape[1:-2], height, width))


@register.shapes(ops._roi_align_backward.default)
def _backward_shapes(grad: Tensor, sizes: list[int], boxes: Tensor, **_: Any) -> Tensor:
    pixels = sum([height * width for height, width in zip(sizes[1::2], sizes[2::2])])
    return register.reals((sizes[0] * grad.shape[1] * grad.shape[2] * pixels,), grad, boxes)


def in_torch(features: Sequence[Tensor], height: int, width: int, **given: Any) -> Tensor:
    """The reference, for the op's arguments by name."""
    rule = LevelRule(*[given.pop(name) for name in _RULE])
    given["levels"] = rule if given["levels"] is None else given["levels"]
    return reference.roi_align(features, output_size=(height, width), **given)


class _Pool(torch.autograd.Function):
    """Pooling is linear in the features, so it and :class:`_Spread` are each other's derivative."""

    @staticmethod
    def forward(
        ctx: Any, run: register.Function, given: dict[str, Any], boxes: Tensor, *features: Tensor
    ) -> Tensor:
        indices = given["counts"], given["images"], given["levels"]
        ctx.save_for_backward(boxes, *indices, *(features if ctx.needs_input_grad[2] else ()))
        ctx.given, ctx.shapes = given, [level.shape for level in features]
        ctx.dtype = _arguments.working_dtype(boxes, *features)
        ctx.channels_last = _is_channels_last(features[0])
        return run()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        boxes, _, _, _, *features = ctx.saved_tensors
        of_boxes = None
        if ctx.needs_input_grad[2]:
            size = grad.shape[-2:]
            of_boxes = _of_boxes(
                lambda moved: in_torch(features, *size, boxes=moved, **ctx.given), boxes, grad
            )
        if not any(ctx.needs_input_grad[3:]):
            return None, None, of_boxes, *[None for _ in ctx.shapes]

        first = ctx.shapes[0]
        sizes = [first[0], *[side for shape in ctx.shapes for side in shape[-2:]]]
        regions = grad.reshape(
            math.prod(boxes.shape[:-1]), first[1], boxes.shape[-1] // 4, *grad.shape[-2:]
        )
        flat = ops._roi_align_backward.default(
            regions, sizes, ctx.channels_last, boxes.to(ctx.dtype), *ctx.given.values()
        )
        return None, None, of_boxes, *_as_maps(flat, ctx.shapes, ctx.channels_last)


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, run: register.Function, given: dict[str, Any], boxes: Tensor, grad: Tensor
    ) -> Tensor:
        ctx.save_for_backward(boxes, grad if ctx.needs_input_grad[2] else None)
        ctx.given, ctx.shape = given, grad.shape
        return run()

    @staticmethod
    def backward(ctx: Any, flat: Tensor) -> tuple[Tensor | None, ...]:
        boxes, grad = ctx.saved_tensors
        sizes, channels_last, *rest = ctx.given.values()
        shapes = [(sizes[0], *ctx.shape[1:3], *sides) for sides in zip(sizes[1::2], sizes[2::2])]
        maps = _as_maps(flat, shapes, channels_last)

        def pool(boxes: Tensor) -> Tensor:
            return ops.roi_align.default(maps, *ctx.shape[-2:], boxes, *rest).reshape(ctx.shape)

        return None, None, None if grad is None else _of_boxes(pool, boxes, grad), pool(boxes)


def _is_channels_last(level: Tensor) -> bool:
    """A symbolic stride is never 1, and comparing it would add a guard."""
    return type(level.stride(1)) is int and level.stride(1) == 1


def _as_maps(flat: Tensor, shapes: Sequence[Sequence[int]], channels_last: bool) -> list[Tensor]:
    parts = zip(flat.split([math.prod(shape) for shape in shapes]), shapes)
    if channels_last:
        return [part.view(n, *sides, c).movedim(-1, 1) for part, (n, c, *sides) in parts]
    return [part.view(shape) for part, shape in parts]


def _of_boxes(pool: register.Function, boxes: Tensor, grad: Tensor) -> Tensor:
    """The gradient of ``pool(boxes)``. torch.func would refuse a checkpoint's hooks here."""
    if is_fake(boxes):
        raise RuntimeError(
            "roi_align's derivative in its boxes cannot be compiled. R-CNNs hold their boxes "
            "fixed: pass boxes.detach()"
        )
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        alias = boxes.view_as(boxes)  # apart from any features that were computed from the boxes
        pooled = pool(alias)
    if not pooled.requires_grad:
        return torch.zeros_like(boxes)
    return torch.autograd.grad(
        pooled, alias, grad.to(pooled.dtype), create_graph=again, materialize_grads=True
    )[0]


@register.derivative(ops.roi_align.default)
def _derivative(
    run: register.Function,
    features: list[Tensor],
    height: int,
    width: int,
    boxes: Tensor,
    **given: Any,
) -> Tensor:
    if _arguments.is_transformed():
        formula = in_torch(features, height, width, boxes=boxes, **given)
        return register.with_derivative_of(formula, run())
    return _Pool.apply(run, given, boxes, *features)


@register.derivative(ops._roi_align_backward.default)
def _backward_derivative(
    run: register.Function, grad: Tensor, boxes: Tensor, **given: Any
) -> Tensor:
    if _arguments.is_transformed():
        raise RuntimeError(
            "roi_align's backward pass cannot be transformed by itself; call roi_align inside the "
            "transformed function"
        )
    return _Spread.apply(run, given, boxes, grad)


register.without_derivative(ops._roi_align.default)
