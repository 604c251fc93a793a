"""Random arguments that several ops take."""

import torch

from ..support import rotated, scenes
from ..support.problems import any_dtype, any_layout, pick


def stored(rng, tensor, spoil=0.15):
    if rng.random() < spoil:
        tensor = scenes.spoiled(rng, tensor, 0.1)
    return any_layout(rng, tensor.to(any_dtype(rng)))


def count(rng):
    """Mostly a few, and now and then enough for the kernels' indexes, tiles and threads."""
    luck = rng.random()
    if luck < 0.03:
        return int(rng.integers(4100, 5000) if luck < 0.002 else rng.integers(160, 600))
    return int(2 ** rng.uniform(-0.3, 4.5))


def boxes(rng, *shape, frames, scene=None, rotation=None):
    scene = scene or pick(rng, *scenes.SCENES)
    if rotation:
        corners = scenes.boxes(rng, torch.Size(shape).numel(), scene).view(*shape, 4)
        return stored(rng, rotated.turned(rng, corners, rotation))
    boxes = scenes.boxes(rng, torch.Size(shape).numel(), scene, frames)
    return stored(rng, boxes.view(*shape, 4 * frames))


def scores(rng, *shape):
    return stored(rng, scenes.scores(rng, *shape, order=pick(rng, *scenes.ORDERS)), spoil=0)


def groups(rng, *shape):
    ids = pick(rng, [0], [0, 1, 2], [-(2**63), 2**32, 0, 2**63 - 1], range(-50, 50))
    return any_layout(rng, scenes.tensor(rng.choice(ids, shape), torch.int64))


def batch(rng):
    return pick(rng, [], [], [1], [2], [3])


def frames(rng):
    return pick(rng, 1, 1, 1, 2, 3)


def factory_options(rng):
    return {
        "dtype": pick(rng, None, torch.float32, torch.float64),
        "device": pick(rng, None, torch.device("cpu")),
    }
