"""``match_anchors`` on rotated boxes."""

import math

import pytest
import torch
from torch.autograd import gradcheck

import fastanchors
from fastanchors import BACKGROUND, AnchorGrid, reference
from fastanchors._overlap import ROTATIONS

from ..support import rotated_codings, scenes
from ..support.parity import assert_close, check_dtypes, check_exactly, check_layouts, run
from .test_match_anchors import FORCES

D2 = {"rotation": "ccw_degrees"}


def pyramid(side=12):
    strides = [200 // side * 2**level for level in range(3)]
    sizes = [[2 * stride] for stride in strides]
    grid = AnchorGrid.detectron2_rotated(sizes, [0.3, 1], strides, [-60, 0, 60], offset=0.5)
    return reference.grid_anchors(grid, [side, side // 2, side // 4])


def turned(rng, corners):
    angles = scenes.tensor(rng.choice([0, 90, 30, -17.5, 45], (len(corners), 1)))
    return torch.cat([corners[:, :2], corners[:, 2:] - corners[:, :2], angles], 1)


@pytest.mark.parametrize("scene", scenes.SCENES, ids=scenes.name_of)
def test_every_scene(device, scene):
    rng = scenes.seeded(1)
    boxes = turned(rng, scenes.boxes(rng, 240, scene))
    for force in FORCES:
        check_exactly(
            device, "match_anchors", boxes[:200], boxes[190:], 0.5, 0.2, force=force, **D2
        )


@pytest.mark.parametrize("force", FORCES)
@pytest.mark.parametrize("objects", [12, 1030], ids=["few", "indexed"])
def test_anchors_on_a_grid(device, force, objects):
    boxes = rotated_codings.boxes(scenes.seeded(2), "ccw_degrees", objects).round()
    boxes[12:, :2] *= 4
    boxes[1::5, :2] += 1000
    matches, _ = check_exactly(
        device, "match_anchors", pyramid(), boxes, 0.4, 0.3, force=force, **D2
    )
    assert len(matches.unique()) > 4


@pytest.mark.parametrize("rotation", ROTATIONS)
def test_a_padded_batch_with_bad_anchors(device, rotation):
    rng = scenes.seeded(3)
    boxes = rotated_codings.boxes(rng, rotation, 3, 6)
    boxes[0, :2], boxes[1], boxes[2, 4:, 4] = 0, math.nan, math.inf
    anchors = scenes.spoiled(rng, rotated_codings.boxes(rng, rotation, 3, 150), 0.02)
    anchors[2, 0, 4] = math.nan
    boxes[2, 0, :2] += 1000
    options = {"force": "best_anchor", "rotation": rotation}
    for given in (anchors, anchors[2]):
        matches, _ = check_exactly(device, "match_anchors", given, boxes, 0.3, **options)
        assert (matches[1] == BACKGROUND).all() and matches[2, 0] == BACKGROUND


def test_detectron2_s_ious(device, golden):
    data = golden("d2_rotated_nms")
    anchors, boxes = data["in_boxes"].split([100, 400])
    matches, ious = run(device, "match_anchors", anchors, boxes, 0.5, **D2)
    best, which = data["out_iou"].max(1)
    assert_close(ious, best, 2e-5)
    assert torch.equal(matches, which.where(best >= 0.5, BACKGROUND)) and (matches >= 0).any()


def test_layouts_and_dtypes(device):
    boxes = rotated_codings.boxes(scenes.seeded(4), "ccw_degrees", 90)
    check_layouts(device, "match_anchors", boxes[:80], boxes[80:], 0.2, **D2)
    check_dtypes(device, "match_anchors", boxes[:80], boxes[80:], 0.2, **D2)


def test_the_ious_are_differentiable():
    boxes = rotated_codings.boxes(scenes.seeded(5), "ccw_degrees", 40, dtype=torch.float64)
    inputs = [part.requires_grad_() for part in boxes.split([30, 10])]
    assert (fastanchors.match_anchors(*inputs, 0.5, **D2)[1] > 0).sum() > 9
    assert gradcheck(
        lambda a, b: fastanchors.match_anchors(a, b, 0.5, **D2)[1], inputs, fast_mode=True
    )


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [(5, {}, "rotation="), (4, D2, "rows of"), (5, D2 | {"plus_one": True}, "plus_one")],
)
def test_a_mistake_is_named(columns, options, message):
    with pytest.raises(ValueError, match=message):
        fastanchors.match_anchors(torch.ones(3, columns), torch.ones(2, columns), 0.5, **options)
