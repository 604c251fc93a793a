"""The steps that rotated codings add. A box is the last dimension: (cx, cy, w, h, angle)."""

import math

import torch
from torch import Tensor

from ..angles import AngleCoding
from ._tensors import limited
from .rotated import direction


def one_turn(coding: AngleCoding) -> float:
    return 360.0 if coding.rotation.endswith("degrees") else 2 * math.pi


def wrapped(angles: Tensor, coding: AngleCoding) -> Tensor:
    if coding.range is None:
        return angles
    low, high = coding.range
    period = angles.new_tensor(high - low)
    rest = (angles - low) - ((angles - low) / period).round().detach() * period
    return torch.where(rest < 0, rest + period, rest) + low


def turned(vectors: Tensor, angles: Tensor, coding: AngleCoding, *, back: bool = False) -> Tensor:
    """``[..., 2]`` vectors from the axes at ``[..., 1]`` angles to the image's, or back."""
    (x, y), (cos, sin) = vectors.split(1, -1), direction(angles, coding.rotation)
    sin = -sin if back else sin
    return torch.cat([x * cos - y * sin, x * sin + y * cos], -1)


def regular(centers: Tensor, sizes: Tensor, angles: Tensor, coding: AngleCoding) -> Tensor:
    """Boxes in the form that the coding returns."""
    angles = wrapped(angles, coding)
    if coding.long_side_first:
        wide = sizes[..., :1] > sizes[..., 1:]
        sizes = torch.where(wide, sizes, sizes.flip(-1))
        angles = wrapped(torch.where(wide, angles, angles + one_turn(coding) / 4), coding)
    return torch.cat([centers, sizes, angles], -1)


def least_turning(sizes: Tensor, turns: Tensor, coding: AngleCoding) -> tuple[Tensor, Tensor]:
    """The sizes and the turn from its anchor by which a box is encoded."""
    first = wrapped(turns, coding)
    if not coding.long_side_first:
        return sizes, first
    second = wrapped(turns + one_turn(coding) / 4, coding)
    stays = first.abs() < second.abs()
    return torch.where(stays, sizes, sizes.flip(-1)), torch.where(stays, first, second)


def clipped_rotated(boxes: Tensor, size: Tensor, coding: AngleCoding) -> Tensor:
    """Boxes limited to an image of ``size`` = ``[..., (width, height)]``."""
    centers, sizes, angles = boxes.split(2, -1)
    if coding.clipping == "center":
        return torch.cat([limited(centers, 0, size - 1), sizes, angles], -1)
    low, high = limited(centers - 0.5 * sizes, 0, size), limited(centers + 0.5 * sizes, 0, size)
    inner = [0.5 * (low + high), torch.where(sizes < high - low, sizes, high - low), angles]
    return torch.where(angles.abs() <= one_turn(coding) / 360, torch.cat(inner, -1), boxes)
