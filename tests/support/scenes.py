"""Seeded boxes and scores, each kind unkind to some shortcut. ``rng`` is a NumPy generator."""

import math

import numpy as np
import torch

EXTREMES = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-45, -1e-40, 3.4e38, -3.4e38, 1e20, -1e20]


def seeded(*seed):
    return np.random.default_rng(seed)


def tensor(values, dtype=torch.float32):
    return torch.from_numpy(np.ascontiguousarray(values)).to(dtype)


def normal(rng, *shape, scale=1.0, mean=0.0, dtype=torch.float32):
    return tensor(rng.normal(mean, scale, shape), dtype)


def spoiled(rng, values, share=0.05, choices=EXTREMES):
    """A copy in which a share of the values are extreme."""
    extremes = tensor(rng.choice(choices, values.shape), values.dtype)
    return torch.where(tensor(rng.random(values.shape) < share, torch.bool), extremes, values)


def _corners(centers, sizes):
    return np.concatenate([centers - sizes / 2, centers + sizes / 2], axis=-1)


def scattered(rng, n):
    return _corners(rng.uniform(0, 12 * math.sqrt(n), (n, 2)), rng.uniform(10, 50, (n, 2)))


def clustered(rng, n):
    """What a detector gives: about a dozen boxes around each object."""
    objects = scattered(rng, n // 12 + 1) * 3
    return objects[rng.integers(len(objects), size=n)] + rng.normal(0, 6, (n, 4))


def mixed_sizes(rng, n):
    sizes = 2 ** rng.uniform(-1, 10, (n, 1)) * rng.uniform(0.7, 1.4, (n, 2))
    return _corners(rng.uniform(0, 500, (n, 2)), sizes)


def slivers(rng, n):
    return _corners(rng.uniform(0, 200, (n, 2)), 2 ** rng.uniform(-2, 9, (n, 2)))


def outliers(rng, n):
    """A few pairs far away, and a few boxes that cover everything."""
    boxes = clustered(rng, n)
    for first in range(0, min(n // 8, 12), 2):
        reach = 10 ** rng.uniform(4, 18)
        center = rng.normal(0, reach, 2) * rng.integers(2)
        boxes[first : first + 2] = _corners(center, reach * rng.uniform(0.8, 1, (2, 2)))
    return rng.permutation(boxes)


def crowded(rng, n):
    """Nine in ten are tiny and in one spot, so that a uniform grid files them together."""
    boxes = scattered(rng, n)
    boxes[: n * 9 // 10] *= 0.003
    return rng.permutation(boxes)


def lattice(rng, n):
    """Small whole numbers: many IoUs equal a round threshold, and many centres coincide."""
    low = rng.integers(0, int(math.sqrt(n)) + 2, (n, 2))
    return np.concatenate([low, low + rng.integers(0, 7, (n, 2))], axis=1).astype(float)


def concentric(rng, n):
    return _corners(np.zeros((n, 2)), 2 ** rng.uniform(0, 12, (n, 2)))


def repeated(rng, n):
    return scattered(rng, 3)[rng.integers(3, size=n)]


def chain(rng, n):
    """One row, each box over its neighbours, so that every decision hangs on the one before."""
    return np.arange(n)[:, None] * [3.0, 0, 3, 0] + [0, 0, 10, 10]


def far_from_origin(rng, n):
    """Where float32 has steps of 1 or 2, and a centre is not representable."""
    return scattered(rng, n) / 3 + np.tile(rng.choice([-1.7e7, 9e6], 2), 2)


def subpixel(rng, n):
    """Sides between -1 and 1, which only the legacy +1 makes positive."""
    return _corners(rng.uniform(0, math.sqrt(n) / 2, (n, 2)), rng.uniform(-1.1, 1, (n, 2)))


def tiny(rng, n):
    """Areas are denormal in float32, so an IoU is far from the true one."""
    return scattered(rng, n) * 10 ** rng.uniform(-24.2, -23)


def huge(rng, n):
    """Some areas overflow in float32, and some sums of two."""
    return scattered(rng, n) * 5e17


def broken(rng, n):
    """Inverted, empty, non-finite and extreme boxes among good ones."""
    boxes = clustered(rng, n)
    boxes[::7] = boxes[::7][:, [2, 3, 0, 1]]
    boxes[1::11, 2] = boxes[1::11, 0]
    return np.where(rng.random((n, 4)) < 0.03, rng.choice(EXTREMES, (n, 4)), boxes)


SCENES = [
    scattered,
    clustered,
    mixed_sizes,
    slivers,
    outliers,
    crowded,
    lattice,
    concentric,
    repeated,
    chain,
    far_from_origin,
    subpixel,
    tiny,
    huge,
    broken,
]


def boxes(rng, n, scene=clustered, frames=1, dtype=torch.float32):
    """``[n, 4 * frames]``. A tube's frames drift, or now and then belong to another scene."""
    first = scene(rng, n)
    tube = [first]
    with np.errstate(all="ignore"):
        for _ in range(frames - 1):
            drift = rng.normal(0, 0.1, (n, 2)) * (first[:, 2:] - first[:, :2])
            tube.append(scene(rng, n) if rng.random() < 0.3 else first + np.tile(drift, 2))
    return tensor(np.concatenate([tube[i] for i in rng.permutation(frames)], axis=1), dtype)


def threshold_pairs(rng, pairs, threshold, plus_one=False, dtype=torch.float32):
    """Pairs whose IoU is within a few roundings of ``threshold``.

    One box lies in the end or the corner of the other, or is the other moved along one axis: as far
    apart in centre and in size as that IoU allows.
    """
    sizes = 2 ** rng.uniform(2, 5, (pairs, 2))
    side = int(math.sqrt(pairs)) + 1
    low = np.stack(np.divmod(np.arange(pairs), side), axis=1) * 70.0 + rng.uniform(0, 5, (pairs, 2))
    iou = threshold * (1 + rng.normal(0, 4 * torch.finfo(dtype).eps, (pairs, 1)))
    axis, way = np.eye(2)[rng.integers(2, size=pairs)], rng.integers(3, size=(pairs, 1))
    other_sizes = sizes * np.choose(way, [iou**axis, np.sqrt(iou), 1])
    shift = np.where(
        way == 2, sizes * axis * (1 - iou) / (1 + iou), (sizes - other_sizes) * rng.integers(2)
    )
    low, sizes = np.concatenate([low, low + shift]), np.concatenate([sizes, other_sizes])
    return tensor(np.concatenate([low, low + sizes - plus_one], axis=1), dtype)


def distinct(rng, shape):
    size = math.prod(shape)
    return (rng.permutation(size).reshape(shape) + 0.5) / max(size, 1)


def tied(rng, shape):
    return rng.integers(0, 5, shape) / 4


def constant(rng, shape):
    return np.full(shape, 0.5)


def ascending(rng, shape):
    return np.sort(distinct(rng, shape), axis=None).reshape(shape)


def descending(rng, shape):
    return 1 - ascending(rng, shape)


def last_bits(rng, shape):
    """They differ only in float32's lowest digits."""
    return 0.5 + rng.integers(-300, 300, shape) * 2.0**-24


def signed_zeros(rng, shape):
    return rng.choice([-0.0, 0.0, -1e-45, 1e-45, -1.0], shape)


def periodic(rng, shape):
    """The best lie at a fixed step, where a sample finds either all of them or none."""
    step = rng.choice([2, 16, 64])
    beat = np.arange(math.prod(shape)).reshape(shape) % step == rng.integers(2)
    return (distinct(rng, shape) + beat) / 2


def one_blob(rng, shape):
    """The best are neighbours."""
    place = ascending(rng, shape)
    return (distinct(rng, shape) + (abs(place - rng.random()) < 0.02)) / 2


def mostly_nan(rng, shape):
    return np.where(rng.random(shape) < 0.97, math.nan, distinct(rng, shape))


def extreme(rng, shape):
    return np.where(rng.random(shape) < 0.3, rng.choice(EXTREMES, shape), rng.normal(0, 1, shape))


ORDERS = [
    distinct,
    tied,
    constant,
    ascending,
    descending,
    last_bits,
    signed_zeros,
    periodic,
    one_blob,
    mostly_nan,
    extreme,
]


def scores(rng, *shape, order=distinct, dtype=torch.float32):
    return tensor(order(rng, shape), dtype)


def name_of(function):
    """A test id."""
    return getattr(function, "__name__", None)
