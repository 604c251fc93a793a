import math

import pytest
import torch
from torchvision.models.detection._utils import Matcher, SSDMatcher
from torchvision.ops import box_iou

from fastanchors import BACKGROUND, IGNORED, AnchorGrid, reference

from ..support import codings, scenes
from ..support.parity import assert_identical, check_dtypes, check_exactly, check_layouts, run

FORCES = ["none", "low_quality", "best_anchor", "all_best_anchors"]


def pyramid(side=24):
    """Anchors in grid order, whose neighbours are close and often tie for a box."""
    shapes = [[-w, -h, w, h] for w, h in [(2, 2), (3, 1.5), (1.5, 3)]]
    strides = [200 // side * 2**level for level in range(3)]
    grid = AnchorGrid([torch.tensor(shapes) * stride for stride in strides], strides)
    return reference.grid_anchors(grid, [side, side // 2, side // 4])


@pytest.mark.parametrize("force", FORCES)
@pytest.mark.parametrize("scene", scenes.SCENES, ids=scenes.name_of)
def test_every_scene(device, scene, force):
    for frames, plus_one in [(1, False), (1, True), (2, False)]:
        boxes = scenes.boxes(scenes.seeded(1), 340, scene, frames)
        anchors, objects = boxes[:300], boxes[290:]
        options = {"force": force, "plus_one": plus_one, "frames": frames}
        check_exactly(device, "match_anchors", anchors, objects, 0.5, 0.25, **options)


@pytest.mark.parametrize("force", FORCES)
@pytest.mark.parametrize("objects", [1, 12, 300])
def test_anchors_on_a_grid(device, force, objects):
    boxes = codings.anchors(scenes.seeded(2), "corners", objects).round()
    boxes[1::5] += 1000
    check_exactly(device, "match_anchors", pyramid(), boxes, 0.7, 0.3, force=force)


@pytest.mark.parametrize("force", FORCES)
@pytest.mark.parametrize("thresholds", [(0,), (0.5, 0), (1, 1)], ids=str)
def test_a_batch_padded_with_nan(device, force, thresholds):
    rng = scenes.seeded(3)
    boxes = codings.anchors(rng, "corners", 3, 6)
    boxes[0, :2] = boxes[1] = boxes[2, 4:] = math.nan
    anchors = scenes.spoiled(rng, codings.anchors(rng, "corners", 3, 150), 0.02)
    anchors[2, 0] = math.inf
    boxes[2, 0] += 1000
    for given in (anchors, anchors[2]):
        matches, _ = check_exactly(device, "match_anchors", given, boxes, *thresholds, force=force)
        assert (matches[1] == BACKGROUND).all()


def test_thresholds_are_inclusive(device):
    anchors = torch.tensor([[0.0, 0, width, 1] for width in (7, 6, 3, 2)])
    matches, _ = run(device, "match_anchors", anchors, torch.tensor([[0.0, 0, 10, 1]]), 0.7, 0.3)
    assert matches.tolist() == [0, IGNORED, IGNORED, BACKGROUND]


def test_the_later_box_wins_a_clash(device):
    anchors = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 10], [50, 50, 60, 60]])
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 2, 2]])
    matches, ious = run(device, "match_anchors", anchors, boxes, 0.5, force="best_anchor")
    assert (matches.tolist(), ious.tolist()) == ([1, 0, BACKGROUND], [1, 1, 0])


@pytest.mark.parametrize("force", FORCES[1:])
@pytest.mark.parametrize("least", [0.2, 0.6, 1])
def test_a_box_below_min_force_iou_forces_nothing(device, force, least):
    boxes = codings.anchors(scenes.seeded(6), "corners", 40).round()
    boxes[1::5] += 1000
    arguments = device, "match_anchors", pyramid(), boxes, 0.7, 0.3
    matches, _ = check_exactly(*arguments, force=force, min_force_iou=least)
    if force == "best_anchor" or least > 0.2:
        assert not matches.equal(run(*arguments, force=force)[0])


def test_min_force_iou_is_inclusive(device):
    inputs = torch.tensor([[0.0, 0, 1, 1]]), torch.tensor([[0.0, 0, 4, 1]])
    for force in FORCES[1:]:
        for least, match in [(0.25, 0), (0.2501, BACKGROUND)]:
            result = run(device, "match_anchors", *inputs, 0.5, force=force, min_force_iou=least)
            assert result[0].tolist() == [match]


def test_a_forced_anchor_goes_to_the_box_that_forces_it_as_in_mmdetection(device):
    anchors = torch.tensor([[0.0, 0, 10, 10], [50, 50, 60, 60]])
    boxes = torch.tensor([[0.0, 0, 10, 9], [0, 0, 10, 4], [50, 50, 52, 52]])
    arguments = device, "match_anchors", anchors, boxes, 0.7, 0.3
    assert run(*arguments, force="all_best_anchors", min_force_iou=0.3)[0].tolist() == [1, -1]
    assert run(*arguments, force="low_quality")[0].tolist() == [0, 2]


@pytest.mark.parametrize("force", FORCES)
@pytest.mark.parametrize("padding", [[0, 0, 0, 0], [3, 3, 3, 9], [9, 9, 3, 3]], ids=str)
def test_an_empty_box_is_padding(device, force, padding):
    anchors = torch.tensor([[0.0, 0, 10, 10], [50, 50, 60, 60]])
    boxes = torch.tensor([padding, [50.0, 50, 60, 60], padding])
    matches, _ = check_exactly(device, "match_anchors", anchors, boxes, 0.5, force=force)
    assert matches.tolist() == [BACKGROUND, 1]
    matches, _ = check_exactly(device, "match_anchors", anchors, boxes[:1], 0, force=force)
    assert matches.tolist() == [BACKGROUND, BACKGROUND]


def test_layouts_and_dtypes(device):
    rng = scenes.seeded(4)
    inputs = codings.anchors(rng, "corners", 2, 150), codings.anchors(rng, "corners", 2, 7)
    check_layouts(device, "match_anchors", *inputs, 0.4, 0.2, force="low_quality")
    check_dtypes(device, "match_anchors", *inputs, 0.4, 0.2, force="best_anchor")


@pytest.mark.parametrize("force", FORCES)
@pytest.mark.parametrize(("anchors", "boxes"), [(0, (3,)), (5, (0,)), (5, (2, 0)), (5, (0, 3))])
def test_empty(device, force, anchors, boxes):
    inputs = torch.ones(anchors, 4), torch.ones(*boxes, 4)
    matches, _ = check_exactly(device, "match_anchors", *inputs, 0, force=force)
    assert matches.shape == (*boxes[:-1], anchors)


@pytest.mark.parametrize("side", [24, pytest.param(100, marks=pytest.mark.large)])
def test_equals_torchvision(device, side):
    anchors, boxes = pyramid(side), codings.anchors(scenes.seeded(5), "corners", 20).round()
    ious = box_iou(boxes, anchors)
    for matcher, arguments, force in [
        (Matcher(0.5, 0.4), (0.5, 0.4), "none"),
        (Matcher(0.7, 0.3, allow_low_quality_matches=True), (0.7, 0.3), "low_quality"),
        (SSDMatcher(0.5), (0.5,), "best_anchor"),
    ]:
        result = run(device, "match_anchors", anchors, boxes, *arguments, force=force)
        assert_identical(result, (matcher(ious), ious.amax(0)), force)
