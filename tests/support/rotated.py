"""Rotated boxes, and the options that choose an overlap."""

import math

import numpy as np
import torch

from . import scenes
from .problems import pick

ROTATIONS = ["cw_radians", "cw_degrees", "ccw_radians", "ccw_degrees"]
UPRIGHT = [{"overlap": name} for name in ("iou", "ios", "iof", "diou")]
ROTATED = [
    {"overlap": name, "rotation": rotation}
    for name, rotation in zip(("iou", "ios", "iof", "probiou"), ROTATIONS[::-1])
]
CHOICES = UPRIGHT + ROTATED


def name_of(choice):
    return "-".join(choice.values())


def turned(rng, corners, rotation):
    """Upright boxes ``[..., 4]`` as rotated ones. Neighbours often share an angle, or nearly."""
    low, high = corners[..., :2], corners[..., 2:]
    shape = corners.shape[:-1]
    degrees = rng.choice([0, 0, 90, 30, 30, -150, 400], shape)
    degrees = degrees + rng.normal(size=shape) * rng.choice([0, 0, 1e-4, 3, 60], shape)
    angles = np.asarray(degrees * (1 if rotation.endswith("degrees") else math.pi / 180))
    angles = torch.from_numpy(angles).to(corners.dtype)[..., None]
    return torch.cat([low / 2 + high / 2, high - low, angles], -1)


def rows(rng, count, choice, scene=scenes.clustered, frames=1):
    """A scene's rows, of the kind that ``choice`` takes."""
    if "rotation" not in choice:
        return scenes.boxes(rng, count, scene, frames)
    return turned(rng, scenes.boxes(rng, count, scene), choice["rotation"])


def any_choice(rng):
    """The ops' ``overlap``, ``rotation`` and ``plus_one``."""
    if rng.random() < 0.4:
        overlap = pick(rng, *ROTATED)["overlap"]
        return {"overlap": overlap, "rotation": pick(rng, *ROTATIONS), "plus_one": False}
    return pick(rng, *UPRIGHT, UPRIGHT[0]) | {"rotation": None, "plus_one": rng.random() < 0.3}
