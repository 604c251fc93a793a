"""Rotated overlaps in float32, on the kinds of pairs that defeat clipping with tolerances."""

import functools

import numpy as np
import pytest
import torch

from ..support import polygons, scenes
from ..support.parity import assert_close, run

PAIRS = 120


def boxes(rng):
    centers, sides = rng.uniform(0, 1000, (PAIRS, 2)), 2 ** rng.uniform(4, 8.5, (PAIRS, 2))
    angles = rng.choice([0, 45, 90, -63, 17.5], (PAIRS, 1))
    angles = np.where(rng.random((PAIRS, 1)) < 0.5, angles, rng.uniform(-360, 360, (PAIRS, 1)))
    return np.concatenate([centers, sides, angles], 1)


def moved(rows, along, across):
    """By shares of the width and of the height."""
    u, v, angle = along * rows[:, 2], across * rows[:, 3], np.radians(rows[:, 4])
    step = u * np.cos(angle) - v * np.sin(angle), u * np.sin(angle) + v * np.cos(angle)
    return np.concatenate([rows[:, :2] + np.stack(step, 1), rows[:, 2:]], 1)


def any_pairs(rng):
    a, b = boxes(rng), boxes(rng)
    b[:, :2] = moved(a, *rng.normal(0, 0.4, (2, PAIRS)))[:, :2]
    return a, b


def shared_edges(rng):
    a, share = boxes(rng), rng.choice([0.25, 0.5, 1], PAIRS)
    b = moved(a, rng.choice([0, 0.25, 0.375, 0.75, 1], PAIRS), rng.choice([0, 0, 1], PAIRS))
    b[:, 2] *= share
    return a, b


def near_copies(rng):
    a = boxes(rng)
    return a, a * (1 + rng.normal(size=a.shape) * 10 ** rng.uniform(-8, -3, (PAIRS, 1)))


def one_box_written_two_ways(rng):
    a = boxes(rng)
    return a, a[:, [0, 1, 3, 2, 4]] + np.outer(rng.choice([-270, -90, 90], PAIRS), np.eye(5)[4])


def small_on_large(rng):
    a, b = any_pairs(rng)
    b[:, 2:4] /= 20
    return a, b


def normalised(rng):
    return [x / [16e3, 16e3, 16e3, 16e3, 1] + [0.5, 0.5, 0, 0, 0] for x in any_pairs(rng)]


def thin(rng):
    """Aspect ratios up to 20,000, nearly in line."""
    a = boxes(rng)
    ratio = 10 ** rng.uniform(2, 4.3, PAIRS)
    a[:, 3] = a[:, 2] / ratio
    b = moved(a, *rng.normal(0, 0.3, (2, PAIRS)))
    b[:, 4] += rng.normal(0, 60, PAIRS) / ratio * rng.choice([0, 1, 30], PAIRS)
    return a, b


KINDS = [
    any_pairs,
    shared_edges,
    near_copies,
    one_box_written_two_ways,
    small_on_large,
    normalised,
    thin,
]


@functools.cache
def truth(kind, oracle):
    a, b = map(scenes.tensor, kind(scenes.seeded(KINDS.index(kind))))
    return a, b, polygons.overlaps(oracle, a, b)


@pytest.mark.parametrize("oracle", [polygons.by_fractions, polygons.by_shapely], ids=scenes.name_of)
@pytest.mark.parametrize("kind", KINDS, ids=scenes.name_of)
def test_against_an_oracle(device, kind, oracle):
    a, b, expected = truth(kind, oracle)
    assert (expected["iou"] > 0).sum() > PAIRS / 3
    for overlap, values in expected.items():
        options = {"overlap": overlap, "rotation": "cw_degrees", "aligned": True}
        result = run(device, "box_iou", a, b, **options)
        assert_close(result.double(), values, 1e-3 if kind is thin else 1e-5, overlap)
        if oracle is polygons.by_fractions:
            assert_close(run(device, "box_iou", a.double(), b, **options), values, 1e-10, overlap)


@pytest.mark.parametrize("kind", KINDS, ids=scenes.name_of)
def test_in_radians_of_many_turns(device, kind):
    a, b, _ = truth(kind, polygons.by_fractions)
    a, b = (torch.cat([x[:, :4], (x[:, 4:] + 3600).deg2rad()], 1) for x in (a, b))
    exact = (torch.cat([x[:, :4], x[:, 4:].double().rad2deg()], 1) for x in (a, b))
    expected = run(device, "box_iou", *exact, rotation="cw_degrees", aligned=True)
    result = run(device, "box_iou", a, b, rotation="cw_radians", aligned=True)
    assert_close(result.double(), expected, 1e-3 if kind is thin else 1e-5)
