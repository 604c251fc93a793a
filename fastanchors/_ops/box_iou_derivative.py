"""The first derivative of the overlap of upright boxes, in fewer steps than autograd takes.

A box is taken as its four *reaches*: (-x1, -y1, x2, y2), along the first axis. Two boxes then share
the lesser of each reach, the box around both has the greater, and a side is the sum of two.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._arguments import working_dtype


def upright_pullback(
    grad: Tensor, wanted: Sequence[bool], a: Tensor, b: Tensor, overlap: str, plus_one: bool
) -> list[Tensor | None]:
    """For the rows that broadcasting pairs. Equal values share a gradient, as in the reference."""
    dtype, rank, frames = working_dtype(a, b), max(a.dim(), b.dim()), a.shape[-1] // 4
    grad = grad[..., None] / frames if frames > 1 else grad[..., None]
    reaches = _reaches(a, rank, dtype), _reaches(b, rank, dtype)
    own_sides = [_sides(each, plus_one) for each in reaches]
    first, second = map(_area, own_sides)
    inner = _sides(torch.minimum(*reaches), plus_one).relu_()
    shared, both = _area(inner), first + second
    undefined = (shared > both - both).logical_not_()  # no area is shared, or one is not finite

    # The gradients of the shared area and of each box's own.
    divisor = torch.minimum(first, second) if overlap == "ios" else first
    divisor = divisor if overlap in ("ios", "iof") else both - shared
    of_shared = (grad / divisor).masked_fill_(undefined, 0)
    of_divisor = of_shared * (shared / divisor).masked_fill_(undefined, 0)  # negated
    of_areas: tuple[Tensor | None, ...] = of_divisor, of_divisor
    if overlap == "ios":
        of_first = of_divisor * _is_less(first, second)
        of_areas = of_first, of_divisor - of_first
    elif overlap == "iof":
        of_areas = of_divisor, None
    else:
        of_shared = of_shared + of_divisor

    # The gradients of the sides that the lesser reaches span, and the greater.
    of_inner = _finite(inner).flip(0) * of_shared
    if overlap == "diou":
        of_outer, of_shift = _of_penalty(grad, *reaches, plus_one)

    found: list[Tensor | None] = [None, None]
    for i, rows in enumerate((a, b)):
        if not wanted[i]:
            continue
        own, other = reaches[i], reaches[1 - i]
        less = _is_less(own, other)
        if overlap == "diou":
            total = less * (of_inner - of_outer) + of_outer
            total = total + torch.stack([-of_shift, of_shift] if i else [of_shift, -of_shift])
        else:
            total = less * of_inner
        total = total.sum_to_size(own.shape)
        if (of_area := of_areas[i]) is not None:
            total = total - _finite(own_sides[i]).flip(0) * of_area.sum_to_size(own.shape[2:])
        low, high = total.unbind()
        corners = torch.cat([-low, high]).movedim(0, -1)
        found[i] = corners.reshape(rows.shape)
    return found


def _reaches(rows: Tensor, rank: int, dtype: torch.dtype) -> Tensor:
    """``[low or high, x or y, ..., T]``."""
    shape = *[1] * (rank - rows.dim()), *rows.shape[:-1], rows.shape[-1] // 4, 2, 2
    low, high = rows.to(dtype).reshape(shape).movedim((-2, -1), (0, 1)).unbind()
    return torch.stack([-low, high])


def _sides(reaches: Tensor, plus_one: bool) -> Tensor:
    sides = torch.add(*reaches.unbind())
    return sides.add_(1) if plus_one else sides


def _area(sides: Tensor) -> Tensor:
    return torch.mul(*sides.unbind())


def _is_less(own: Tensor, other: Tensor) -> Tensor:
    """1, 0, or a half for equal values. It is finite for a NaN too."""
    return (other - own).nan_to_num_(0).sign_().add_(1).mul_(0.5)


def _finite(values: Tensor) -> Tensor:
    """For values whose gradient is 0 wherever they are not finite."""
    return values.nan_to_num_(0, 0, 0)


def _of_penalty(grad: Tensor, a: Tensor, b: Tensor, plus_one: bool) -> tuple[Tensor, Tensor]:
    """The gradients through DIoU's penalty: of the outer sides, and of the first's low reaches."""
    shift = (a[1] / 2 - a[0] / 2) - (b[1] / 2 - b[0] / 2)
    outer = _sides(torch.maximum(a, b), plus_one)
    distance, diagonal = shift.square().sum(0), outer.square().sum(0)
    penalty = distance / diagonal
    defined = penalty <= 1
    of_distance = (grad / diagonal).where(defined, 0)  # negated
    of_diagonal = of_distance * penalty.where(defined, 0)
    return _finite(outer) * (2 * of_diagonal), _finite(shift) * of_distance
