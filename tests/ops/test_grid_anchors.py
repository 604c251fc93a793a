import numpy as np
import pytest
import torch

import fastanchors
from fastanchors import AnchorGrid

from ..support import problems, scenes
from ..support.parity import assert_identical, check_exactly, run

MAPS = [(13, 21), (7, 1), (0, 4), (1, 35)]


@pytest.mark.parametrize("form", ["corners", "centers", "points", "strided"])
@pytest.mark.parametrize("frames", [1, 3])
def test_parity(device, form, frames):
    grid = problems.any_grid(scenes.seeded(frames), form, MAPS, [3, 1, 2, 19], frames)
    for dtype in (torch.float32, torch.float64):
        for anchor_major in (False, True):
            check_exactly(
                device, "grid_anchors", grid, MAPS, anchor_major=anchor_major, dtype=dtype
            )


def test_order_is_row_column_slot(device):
    grid = AnchorGrid([[[0, 0], [1, 2]]], [(10, 100)], [(0, 0.5)], "points", feature_sizes=[2])
    first = [[50, 0], [150, 0], [50, 10], [150, 10]]
    second = [[x + 1, y + 2] for x, y in first]
    anchors = run(device, "grid_anchors", grid)
    assert (anchors[::2].tolist(), anchors[1::2].tolist()) == (first, second)
    assert run(device, "grid_anchors", grid, anchor_major=True).tolist() == first + second


def test_clip_limits_every_column(device):
    grid = AnchorGrid([[[0, 0, 1.5, 0.25]]], [0.75], [(-1, 0)], "centers", clip=True)
    anchors = check_exactly(device, "grid_anchors", grid, [(1, 3)])
    assert anchors.tolist() == [[0, 0, 1, 0.25], [0.75, 0, 1, 0.25], [1, 0, 1, 0.25]]


@pytest.mark.large
def test_a_full_pyramid(device):
    maps = [(200, 336), (100, 168), (50, 84), (25, 42), (13, 21)]
    grid = problems.any_grid(scenes.seeded(0), "corners", maps, [3] * 5, 1)
    check_exactly(device, "grid_anchors", grid, maps)


def test_arguments_as_users_have_them():
    cell = [[-4, -2, 4, 2]]
    expected = fastanchors.grid_anchors(AnchorGrid([cell, cell], [8, 16]), [(3, 3), (2, 5)])
    grid = AnchorGrid((np.array(cell), torch.tensor(cell)), np.array([8, 16]), np.float32(0))
    sizes = (np.int32(3), torch.empty(1, 8, 2, 5).shape[-2:])
    assert_identical(fastanchors.grid_anchors(grid, sizes), expected)
