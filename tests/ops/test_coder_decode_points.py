import pytest
import torch

from fastanchors import BoxCoding

from ..support import codings, scenes
from ..support.codings import CODINGS
from ..support.parity import assert_close, check, check_dtypes, check_exactly, check_layouts


@pytest.mark.parametrize("name", codings.FOR_POINTS)
def test_every_coding(device, name):
    rng, coding = scenes.seeded(1), CODINGS[name]
    anchors = codings.anchors(rng, coding.anchor_form, 2, 37)
    deltas = scenes.normal(rng, 2, 37, 10)
    check_layouts(device, "decode_points", deltas, anchors, coding)
    check_exactly(device, "decode_points", scenes.spoiled(rng, deltas), anchors[0], coding)


@pytest.mark.parametrize("points", [0, 1, 2, 5, 17])
@pytest.mark.parametrize("rows", [0, 1, 35])
def test_any_number_of_points(device, rows, points):
    rng = scenes.seeded(2)
    deltas, anchors = scenes.normal(rng, rows, 2 * points), codings.anchors(rng, "centers", rows)
    assert check(device, "decode_points", deltas, anchors, BoxCoding.ssd()).shape == deltas.shape


def test_every_dtype(device):
    inputs = codings.inputs(scenes.seeded(3), BoxCoding.ssd(), 2, 21, sets=3, dtype=torch.float64)
    check_dtypes(device, "decode_points", *inputs, BoxCoding.ssd())


def test_a_point_decodes_like_a_centre(device):
    coding = CODINGS["efficientdet"]
    deltas, anchors = codings.inputs(scenes.seeded(4), coding, 30)
    boxes = check(device, "decode_boxes", deltas * 0.3, anchors, coding)
    points = check(device, "decode_points", deltas[:, :2] * 0.3, anchors, coding)
    assert_close(points, (boxes[:, :2] + boxes[:, 2:]) / 2)


@pytest.mark.large
def test_enough_work_for_threads(device):
    rng = scenes.seeded(5)
    deltas, anchors = scenes.normal(rng, 3, 9001, 10), codings.anchors(rng, "centers", 9001)
    check(device, "decode_points", deltas, anchors, BoxCoding.ssd())
