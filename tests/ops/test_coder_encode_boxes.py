import dataclasses

import pytest
import torch
from torchvision.models.detection._utils import BoxCoder

from fastanchors import BoxCoding

from ..support import codings, scenes
from ..support.codings import CODINGS
from ..support.parity import assert_close, check, check_dtypes, check_exactly, check_layouts, run


def targets(rng, coding, *shape, sets=1, frames=1, dtype=torch.float32):
    boxes = codings.anchors(rng, "corners", *shape, frames=sets * frames, dtype=dtype)
    return boxes, codings.anchors(rng, coding.anchor_form, shape[-1], frames=frames, dtype=dtype)


@pytest.mark.parametrize("name", codings.INVERTIBLE)
def test_every_coding(device, name):
    rng, coding = scenes.seeded(1), CODINGS[name]
    boxes, anchors = targets(rng, coding, 67)
    check_layouts(device, "encode_boxes", boxes, anchors, coding)
    check(device, "encode_boxes", *targets(rng, coding, 2, 19, sets=3, frames=2), coding)
    check_exactly(device, "encode_boxes", scenes.spoiled(rng, boxes, 0.2), anchors, coding)
    check_exactly(device, "encode_boxes", boxes, scenes.spoiled(rng, anchors, 0.2), coding)


@pytest.mark.parametrize("name", codings.INVERTIBLE)
def test_decoding_undoes_it(device, name):
    coding = CODINGS[name]
    boxes, anchors = targets(scenes.seeded(2), coding, 40, frames=2, dtype=torch.float64)
    deltas = run(device, "encode_boxes", boxes, anchors, coding)
    plain = dataclasses.replace(
        coding, min_log_size=None, max_log_size=None, max_shift=None, inclusive_corner=False, bins=1
    )
    boxes[:, 2::4] += coding.plus_one
    boxes[:, 3::4] += coding.plus_one
    assert_close(run(device, "decode_boxes", deltas, anchors, plain), boxes)


def test_every_dtype(device):
    inputs = targets(scenes.seeded(3), BoxCoding.ssd(), 2, 37, dtype=torch.float64)
    check_dtypes(device, "encode_boxes", *inputs, BoxCoding.ssd())
    check(device, "encode_boxes", *inputs, BoxCoding.ssd())


@pytest.mark.parametrize(("dtype", "reach"), [(torch.float32, 149), (torch.float64, 1074)])
def test_log_over_its_whole_range(device, dtype, reach):
    boxes = torch.zeros(4001, 4, dtype=dtype)
    boxes[:, 2] = torch.linspace(-reach, reach, 4001, dtype=torch.float64).exp2()
    deltas = run(device, "encode_boxes", boxes, torch.ones(4001, 4), BoxCoding.yolox())
    expected = boxes[:, 2].double().log().to(dtype)
    torch.testing.assert_close(deltas[:, 2], expected, rtol=2 * torch.finfo(dtype).eps, atol=0)


@pytest.mark.parametrize("shape", [(0,), (0, 3), (2, 0)])
def test_empty(device, shape):
    inputs = targets(scenes.seeded(4), BoxCoding.ssd(), *shape)
    assert check(device, "encode_boxes", *inputs, BoxCoding.ssd()).shape == (*shape, 4)


@pytest.mark.large
def test_enough_work_for_threads(device):
    inputs = targets(scenes.seeded(5), BoxCoding.ssd(), 3, 20011)
    check(device, "encode_boxes", *inputs, BoxCoding.ssd())


def test_equals_torchvision(device):
    inputs = targets(scenes.seeded(6), CODINGS["torchvision"], 200)
    expected = BoxCoder((10, 10, 5, 5)).encode_single(*inputs)
    assert_close(run(device, "encode_boxes", *inputs, CODINGS["torchvision"]), expected)


def test_equals_ssd_pytorch(device, golden):
    case = golden("ssd_coder")
    deltas = check(device, "encode_boxes", case["in_matched"], case["in_priors"], BoxCoding.ssd())
    assert_close(deltas, case["out_encoded"])
