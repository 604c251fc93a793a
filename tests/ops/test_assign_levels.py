import math

import pytest
import torch
from torchvision.ops.poolers import LevelMapper

from ..support import scenes
from ..support.parity import (
    assert_identical,
    check,
    check_dtypes,
    check_exactly,
    check_layouts,
    run,
)


@pytest.mark.parametrize("frames", [1, 3])
def test_layouts_and_dtypes(device, frames):
    boxes = scenes.boxes(scenes.seeded(1), 202, scenes.mixed_sizes, frames)
    assert check_layouts(device, "assign_levels", boxes).unique().tolist() == [2, 3, 4, 5]
    check_layouts(device, "assign_levels", boxes.view(2, 101, -1))
    check_dtypes(device, "assign_levels", boxes)


@pytest.mark.parametrize(
    "options",
    [
        {"min_level": 0, "max_level": 64},
        {"min_level": 3, "max_level": 3},
        {"canonical_scale": 56, "canonical_level": 3},
        {"epsilon": 0.5},
        {"min_level": 0, "canonical_scale": 4, "plus_one": True},
    ],
    ids=str,
)
def test_options(device, options):
    for scene in (scenes.mixed_sizes, scenes.broken, scenes.outliers, scenes.lattice):
        boxes = scenes.boxes(scenes.seeded(2), 150, scene)
        check_exactly(device, "assign_levels", boxes, **options)


def test_a_boundary_belongs_to_the_higher_level(device):
    sides = torch.tensor([111.99, 112, 223.99, 224, 447.99, 448])
    boxes = sides[:, None] * torch.tensor([0, 0, 1, 1])
    assert check(device, "assign_levels", boxes, epsilon=0).tolist() == [2, 3, 3, 4, 4, 5]


def test_bad_areas(device):
    boxes = torch.tensor([[0, 0, -500, 500], [0, 0, math.nan, 9], [0, 0, 0, 0], [0, 0, 1e30, 1e30]])
    assert check(device, "assign_levels", boxes).tolist() == [2, 2, 2, 5]


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0)])
def test_empty(device, shape):
    assert check(device, "assign_levels", torch.ones(*shape, 4)).shape == shape


@pytest.mark.large
def test_equals_torchvision(device):
    boxes = scenes.boxes(scenes.seeded(3), 70001, scenes.mixed_sizes, dtype=torch.float64)
    expected = LevelMapper(2, 5, eps=0)([boxes]) + 2
    assert_identical(run(device, "assign_levels", boxes, epsilon=0), expected)


def test_equals_detectron2_and_detect_and_track(device, golden):
    case = golden("d2_roi_levels")
    levels = check(device, "assign_levels", case["in_boxes"], epsilon=1e-8)
    assert_identical(levels - 2, case["out_levels"])
    case = golden("dat_roi_levels_t3")
    levels = check(device, "assign_levels", case["in_boxes"], plus_one=True)
    assert_identical(levels, case["out_levels"].long())
