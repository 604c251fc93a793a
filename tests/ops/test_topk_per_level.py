import math

import numpy as np
import pytest
import torch

from ..support import problems, scenes
from ..support.layouts import channels_last
from ..support.parity import assert_identical, check, check_dtypes, check_layouts, run


@pytest.mark.parametrize("order", scenes.ORDERS, ids=scenes.name_of)
def test_every_order_of_scores(device, order):
    """The order is in memory, which for an NCHW map is not the order of the indices."""
    rng = scenes.seeded(1)
    levels = [
        scenes.scores(rng, *shape, order=order) for shape in [(1, 3, 41, 53), (1, 5003), (1, 70)]
    ]
    for k in (1, 100, 1500):
        check(device, "topk_per_level", levels, k)
    check(device, "topk_per_level", channels_last(levels[0]), 100)


@pytest.mark.large
@pytest.mark.parametrize("order", scenes.ORDERS, ids=scenes.name_of)
def test_levels_large_enough_to_be_sampled(device, order):
    rng = scenes.seeded(2)
    levels = [scenes.scores(rng, *shape, order=order) for shape in [(2, 3, 100, 168), (2, 65536)]]
    for k in (7, 2000):
        check(device, "topk_per_level", levels, k)


@pytest.mark.parametrize("order", [scenes.distinct, scenes.tied], ids=scenes.name_of)
@pytest.mark.parametrize("k", [4096, 4097, 6000])
def test_k_beyond_one_block(device, order, k):
    check(device, "topk_per_level", scenes.scores(scenes.seeded(3), 1, 2, 50, 53, order=order), k)


@pytest.mark.parametrize("seed", range(30))
def test_random_shapes(device, seed):
    rng = scenes.seeded(4, seed)
    images, levels = rng.integers(1, 4), []
    for _ in range(rng.integers(1, 5)):
        shape = problems.pick(rng, [rng.integers(3000)], rng.integers(1, [10, 25, 25]))
        order, dtype = problems.pick(rng, *scenes.ORDERS), problems.any_dtype(rng)
        level = scenes.scores(rng, images, *shape, order=order, dtype=dtype)
        levels.append(problems.any_layout(rng, level))
    check(device, "topk_per_level", levels, int(2 ** rng.uniform(0, 11)))


def test_layouts_and_dtypes(device):
    rng = scenes.seeded(5)
    levels = [scenes.normal(rng, 2, 3, 17, 19), scenes.normal(rng, 2, 333)]
    check_layouts(device, "topk_per_level", [level.round(decimals=1) for level in levels], 50)
    check_dtypes(device, "topk_per_level", levels, 50)
    check(device, "topk_per_level", levels[0][:1, :1, :, :1].expand(2, 3, 17, 19), 50)


def test_float64_is_never_narrowed(device):
    scores = 1 + torch.arange(5000, dtype=torch.float64)[None] * 2.0**-52
    assert check(device, "topk_per_level", scores, 3)[1].tolist() == [[4999, 4998, 4997]]


def test_equals_torch_topk(device):
    scores = scenes.scores(scenes.seeded(6), 3, 1000)
    values, indices = run(device, "topk_per_level", scores.split([900, 100], dim=1), np.int32(100))
    first, second = scores[:, :900].topk(100), scores[:, 900:].topk(100)
    assert_identical(values, torch.cat([first.values, second.values], dim=1))
    assert_identical(indices, torch.cat([first.indices, second.indices + 900], dim=1))


def test_nan_leaves_places_unfilled(device):
    levels = [torch.tensor([[math.nan, -math.inf, math.nan]]), torch.tensor([[-0.0, 0.0, 0.0]])]
    values, indices = check(device, "topk_per_level", levels, 2)
    assert values.tolist() == [[-math.inf, 0, 0, 0]]
    assert indices.tolist() == [[1, -1, 3, 4]]


@pytest.mark.parametrize(
    ("shapes", "k", "result"),
    [
        ([(2, 5)], 0, (2, 0)),
        ([(2, 0), (2, 3, 0, 4), (2, 3)], 9, (2, 3)),
        ([(0, 5)], 2, (0, 2)),
        ([(1, 2)] * 16, 2**63 - 1, (1, 32)),
    ],
)
def test_extreme_sizes(device, shapes, k, result):
    values, _ = check(device, "topk_per_level", [torch.ones(shape) for shape in shapes], k)
    assert values.shape == result
