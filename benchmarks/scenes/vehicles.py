"""Rotated boxes: (cx, cy, w, h, degrees clockwise)."""

import math

import torch
from torch import Tensor

_LOT = (10, 4)  # places in a row, and rows
_PLACE = (24.0, 56.0)
_VEHICLE = (19.0, 44.0)


def parked_vehicles(
    count: int, generator: torch.Generator, copies: int = 10
) -> tuple[Tensor, Tensor]:
    """Input for NMS, as from the air: jittered copies of vehicles, and distinct scores in (0, 1].

    Vehicles stand side by side in lots, each lot at its own angle, so upright hulls overlap.
    """
    vehicle = torch.randperm(count, generator=generator) // copies
    lot, place = vehicle // math.prod(_LOT), vehicle % math.prod(_LOT)
    lots = int(lot.max()) + 1
    angle = (math.pi * torch.rand(lots, generator=generator))[lot]
    along = (place % _LOT[0] - _LOT[0] / 2) * _PLACE[0]
    across = (place // _LOT[0] - _LOT[1] / 2) * _PLACE[1]
    side = math.ceil(math.sqrt(lots))
    x = 400 * (lot % side + 1) + along * angle.cos() - across * angle.sin()
    y = 400 * (lot // side + 1) + along * angle.sin() + across * angle.cos()
    noise = torch.randn(count, 5, generator=generator)
    centers = torch.stack([x, y], 1) + 1.5 * noise[:, :2]
    sizes = torch.tensor(_VEHICLE) * (0.07 * noise[:, 2:4]).exp()
    boxes = torch.cat([centers, sizes, angle.rad2deg()[:, None] + 3 * noise[:, 4:]], 1)
    return boxes, (torch.randperm(count, generator=generator) + 1) / count


def turned_boxes(count: int, spread: float, generator: torch.Generator) -> Tensor:
    """Sides of 20 to 80 at any angle, with centres in a square of side ``spread``."""
    draw = torch.rand(count, 5, generator=generator)
    return draw * torch.tensor([spread, spread, 60, 60, 180]) + torch.tensor([99, 99, 20, 20, 0])
