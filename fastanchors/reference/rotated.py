"""How much rotated boxes overlap. csrc/core/geometry derives the formulas."""

import math
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from ._tensors import is_finite, limited
from .iou import over_area

Point: TypeAlias = tuple[Tensor, Tensor]

_LARGEST_ANGLE = 2.0**22


class _Box(NamedTuple):
    x: Tensor
    y: Tensor
    width: Tensor
    height: Tensor
    cos: Tensor
    sin: Tensor

    @property
    def area(self) -> Tensor:
        return self.width * self.height

    def on_axes(self, x: Tensor, y: Tensor) -> Point:
        """A vector's parts along the width and along the height."""
        return x * self.cos + y * self.sin, y * self.cos - x * self.sin


def direction(angle: Tensor, rotation: str) -> Point:
    """The (x, y) to which a box's width points. Multiples of 90 degrees are exact."""
    angle = (angle if rotation.startswith("cw") else -angle).clamp(-_LARGEST_ANGLE, _LARGEST_ANGLE)
    if rotation.endswith("radians"):
        return angle.cos(), angle.sin()
    quarters = (angle.detach() * (1 / 90)).round()
    rest = (angle - 90 * quarters) * (math.pi / 180)
    odd, sign = quarters % 2 == 1, torch.where(quarters % 4 >= 2, -1, 1)
    cos, sin = rest.cos(), rest.sin()
    return sign * torch.where(odd, -sin, cos), sign * torch.where(odd, cos, sin)


def is_solid(boxes: Tensor) -> Tensor:
    """Which of ``[..., 5]`` are finite, not empty and small enough to square."""
    width, height = boxes[..., 2], boxes[..., 3]
    sized = (width > 0) & (width * height > 0) & is_finite((width + height) * (width + height))
    return sized & is_finite(boxes).all(-1)


def paired_rotated(first: Tensor, second: Tensor, overlap: str, rotation: str) -> Tensor:
    """The overlap of the rows ``[..., 5]`` that broadcasting pairs."""
    (a, a_solid), (b, b_solid) = _prepared(first, rotation), _prepared(second, rotation)
    if overlap == "probiou":
        result = _probiou(_widened(a), _widened(b))
    else:
        in_order = a.area <= b.area
        own = _Box(*(p.where(in_order, q) for p, q in zip(a, b)))
        other = _Box(*(q.where(in_order, p) for p, q in zip(a, b)))
        result = over_area(overlap, _shared_area(own, other), a.area, b.area)
    return result.where(a_solid & b_solid, 0)


def _prepared(boxes: Tensor, rotation: str) -> tuple[_Box, Tensor]:
    solid = is_solid(boxes)
    x, y, width, height, angle = boxes.where(solid[..., None], 1).unbind(-1)
    return _Box(x, y, width, height, *direction(angle, rotation)), solid


def _corrected(formula: Tensor, value: Tensor) -> Tensor:
    """A value that differs from the formula's only by rounding, with the formula's derivatives."""
    zero = formula - formula.detach()
    return value.detach() + zero.where(is_finite(zero), 0)


def _shared_area(own: _Box, other: _Box) -> Tensor:
    a, b, p, q = own.width / 2, own.height / 2, other.width / 2, other.height / 2
    step = other.x - own.x, other.y - own.y
    (x, y), (other_x, other_y) = own.on_axes(*step), other.on_axes(*step)
    cos, sin = own.on_axes(other.cos, other.sin)
    cos, sin = (
        _corrected(cos, cos.where(sin != 0, cos.sign())),
        _corrected(sin, sin.where(cos != 0, sin.sign())),
    )
    c, s = cos.abs(), sin.abs()
    most = torch.minimum(
        _shared_length(a, p * c + q * s, x) * _shared_length(b, p * s + q * c, y),
        _shared_length(p, a * c + b * s, other_x) * _shared_length(q, a * s + b * c, other_y),
    ).minimum(own.area)

    x, y = x.where(most > 0, 0), y.where(most > 0, 0)
    k0, k1, k2, k3 = (
        (x + along * (p * cos) - across * (q * sin), y + along * (p * sin) + across * (q * cos))
        for along, across in ((-1, -1), (1, -1), (1, 1), (-1, 1))
    )
    flat, steep = _slope(sin, cos), _slope(-cos, sin)
    flats = _edge_integral(k0, k1, flat, a, b) + _edge_integral(k2, k3, flat, a, b)
    steeps = _edge_integral(k1, k2, steep, a, b) + _edge_integral(k3, k0, steep, a, b)
    shared = -0.5 * (flats + steeps)
    return _corrected(shared, shared.where(shared > 0, 0).minimum(most))


def _shared_length(first: Tensor, second: Tensor, distance: Tensor) -> Tensor:
    length = torch.minimum(2 * torch.minimum(first, second), first + second - distance.abs())
    return length.where(length > 0, 0)


def _slope(rise: Tensor, run: Tensor) -> Tensor:
    usable = run.abs() > 1e-18
    return rise.where(usable, 0) / run.where(usable, 1)


def _edge_integral(start: Point, end: Point, slope: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Twice the integral of y dx along an edge, with x cut to ±a and y limited to ±b."""

    def cut(x: Tensor, y: Tensor) -> Point:
        inner = limited(x, -a, a)
        return inner, y.where(inner == x, y + (inner - x) * slope)

    (x0, y0), (x1, y1) = cut(*start), cut(*end)
    level0, level1 = limited(y0, -b, b), limited(y1, -b, b)
    # The share matters only if the edge crosses a limit. Elsewhere its derivative may be vast.
    needed = (level1 != level0) & ((level0 != y0) | (level1 != y1))
    inside = (level1 - level0).where(needed, 0) / (y1 - y0).where(needed, 1)
    return (x1 - x0) * ((level0 + level1) + inside * ((y0 - level0) + (y1 - level1)))


def _widened(box: _Box) -> _Box:
    least = 1e-4 * torch.maximum(box.width, box.height)
    return box._replace(
        width=limited(box.width, least, None), height=limited(box.height, least, None)
    )


def _probiou(p: _Box, q: _Box) -> Tensor:
    unit = 1 / (p.area.sqrt() * q.area.sqrt())

    def squared(value: Tensor) -> Tensor:
        return (value * unit) * (value * unit)

    def weighted_step(box: _Box) -> Tensor:
        along, across = box.on_axes(q.x - p.x, q.y - p.y)
        return squared(box.height * along) + squared(box.width * across)

    cos, sin = p.on_axes(q.cos, q.sin)
    of_shapes = squared(cos * (p.width * q.height - p.height * q.width)) + squared(
        sin * (p.width * q.width - p.height * q.height)
    )
    inverse = 1 / (4 + (squared(p.area - q.area) + of_shapes))
    exponent = (-3 * (weighted_step(p) + weighted_step(q)) * inverse).clamp(min=-30)
    coefficient = exponent.exp() * (2 * inverse.sqrt())
    result = 1 - (limited(1 - coefficient, cos.new_full((), 1e-7), None) + 1e-7).sqrt()
    return result.where(result > 0, 0)
