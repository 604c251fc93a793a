import math

import numpy as np
import pytest
import torch
from torchvision.models.detection._utils import BoxCoder, BoxLinearCoder

import fastanchors
from fastanchors import BoxCoding

from ..support import codings, scenes
from ..support.codings import CODINGS
from ..support.parity import (
    assert_close,
    assert_identical,
    check,
    check_dtypes,
    check_exactly,
    check_layouts,
    run,
)


@pytest.mark.parametrize("name", CODINGS)
def test_every_coding(device, name):
    rng, coding = scenes.seeded(1), CODINGS[name]
    check_layouts(device, "decode_boxes", *codings.inputs(rng, coding, 67), coding)
    tubes = codings.inputs(rng, coding, 2, 19, sets=3, frames=2)
    check_layouts(device, "decode_boxes", *tubes, coding, image_sizes=[(90, 150), (170, 60)])


@pytest.mark.parametrize("name", CODINGS)
def test_extreme_values(device, name):
    rng, coding = scenes.seeded(2), CODINGS[name]
    deltas, anchors = codings.inputs(rng, coding, 301)
    deltas, anchors = scenes.spoiled(rng, deltas * 40, 0.1), scenes.spoiled(rng, anchors)
    check_exactly(device, "decode_boxes", deltas, anchors, coding)
    check_exactly(device, "decode_boxes", deltas, anchors, coding, image_sizes=(100, 120))


@pytest.mark.parametrize("name", ["ssd", "detectron", "dfl", "yolov5"])
def test_every_dtype(device, name):
    inputs = codings.inputs(scenes.seeded(3), CODINGS[name], 2, 37, dtype=torch.float64)
    check_dtypes(device, "decode_boxes", *inputs, CODINGS[name])
    check(device, "decode_boxes", *inputs, CODINGS[name])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_half_precision_value_is_read_exactly(device, dtype):
    values = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).view(-1, 4)
    coding = BoxCoding("points", (1, 1), "corners")
    boxes = run(device, "decode_boxes", values, torch.zeros(len(values), 2), coding)
    assert_close(boxes, values.float(), 0)


@pytest.mark.parametrize(("dtype", "reach"), [(torch.float32, 104), (torch.float64, 745)])
def test_exp_over_its_whole_range(device, dtype, reach):
    deltas = torch.zeros(4001, 4, dtype=dtype)
    deltas[:, 2] = torch.linspace(-reach, reach, 4001, dtype=dtype)
    anchors = torch.tensor([0.0, 0, 2, 2]).expand(4001, 4)
    result = run(device, "decode_boxes", deltas, anchors, BoxCoding.yolox())[:, 2]
    expected = (2 * deltas[:, 2].double().exp().to(dtype)) / 2
    limits = torch.finfo(dtype)
    torch.testing.assert_close(result, expected, rtol=2 * limits.eps, atol=limits.tiny * limits.eps)


def test_every_remainder_of_a_vector(device):
    for rows in range(35):
        inputs = codings.inputs(scenes.seeded(rows), CODINGS["ssd"], rows)
        check(device, "decode_boxes", *inputs, CODINGS["ssd"])


@pytest.mark.large
@pytest.mark.parametrize(("shape", "sets"), [((3, 20011), 1), ((701,), 91)])
def test_enough_work_for_threads(device, shape, sets):
    inputs = codings.inputs(scenes.seeded(4), CODINGS["torchvision"], *shape, sets=sets)
    check(device, "decode_boxes", *inputs, CODINGS["torchvision"], image_sizes=(180, 160))


def test_anchors_per_image_and_expanded_inputs(device):
    rng, coding = scenes.seeded(5), CODINGS["torchvision"]
    deltas, anchors = scenes.normal(rng, 3, 41, 8), codings.anchors(rng, "corners", 3, 41)
    check_layouts(device, "decode_boxes", deltas, anchors, coding)
    check(device, "decode_boxes", deltas, anchors[:1], coding)
    check(device, "decode_boxes", deltas[:1, :, :1].expand(3, 41, 4), anchors, coding)
    check(device, "decode_boxes", deltas, anchors[0, 0].expand(41, 4), coding)


@pytest.mark.parametrize(
    "sizes",
    [
        (90, 150),
        torch.Size([90, 150]),
        [(90.0, 150.0)] * 2,
        np.array([[90, 150]] * 2),
        [np.array([90, 150], dtype=np.float32)] * 2,
        [(90, 150, 1.5)] * 2,
        torch.tensor([90, 150]),
        torch.tensor([[90, 150]] * 2, dtype=torch.uint8),
        torch.tensor([[90, 150, 2]] * 2, dtype=torch.float64),
    ],
)
def test_image_sizes_as_users_have_them(device, sizes):
    inputs = codings.inputs(scenes.seeded(6), CODINGS["caffe"], 2, 50)
    free = run(device, "decode_boxes", *inputs, CODINGS["caffe"])
    expected = free.clamp(torch.zeros(4), torch.tensor([150.0, 90, 150, 90]))
    assert not torch.equal(free, expected)
    clipped = run(device, "decode_boxes", *inputs, CODINGS["caffe"], image_sizes=sizes)
    assert_identical(clipped, expected)


def test_fractional_image_sizes_and_the_last_pixel(device):
    deltas, anchors = torch.zeros(1, 4), torch.tensor([[-5.0, -5, 300, 300]])
    boxes = check(
        device, "decode_boxes", deltas, anchors, CODINGS["detectron"], image_sizes=(20.5, 30.25)
    )
    assert boxes.tolist() == [[0, 0, 29.25, 19.5]]


@pytest.mark.parametrize("shape", [(0, 4), (2, 0, 8), (0, 5, 4), (5, 0)])
def test_empty(device, shape):
    deltas, anchors = torch.zeros(shape), torch.ones(shape[-2], 4)
    assert check(device, "decode_boxes", deltas, anchors, CODINGS["ssd"]).shape == shape


def test_equals_torchvision(device):
    deltas, anchors = codings.inputs(scenes.seeded(7), CODINGS["torchvision"], 200, sets=5)
    deltas[::9] *= 30
    expected = BoxCoder((10, 10, 5, 5)).decode_single(deltas, anchors)
    assert_close(run(device, "decode_boxes", deltas, anchors, CODINGS["torchvision"]), expected)
    expected = BoxLinearCoder().decode(deltas[:, :4], anchors)
    boxes = run(device, "decode_boxes", deltas[:, :4], anchors, BoxCoding.distance("corners"))
    assert_close(boxes, expected)


def test_equals_ssd_pytorch(device, golden):
    case = golden("ssd_coder")
    boxes = check(device, "decode_boxes", case["in_loc"], case["in_priors"], BoxCoding.ssd())
    assert_close(boxes, case["out_decoded"])


def test_autocast_changes_nothing(device):
    deltas, anchors = codings.inputs(scenes.seeded(8), CODINGS["ssd"], 20)
    expected = run(device, "decode_boxes", deltas.bfloat16(), anchors, CODINGS["ssd"])
    with torch.autocast(device.type, torch.bfloat16):
        boxes = run(device, "decode_boxes", deltas.bfloat16(), anchors, CODINGS["ssd"])
    assert_identical(boxes, expected)


def test_raw_op_takes_two_variances():
    deltas, anchors = torch.tensor([[1, 2, 0, 5 * math.log(2)]]), torch.tensor([[0.0, 0, 10, 10]])
    boxes = torch.ops.fastanchors.decode_boxes(deltas, anchors, "centers", [0.1, 0.2])
    assert_close(boxes, torch.tensor([[-4.0, -8, 6, 12]]))
    assert_identical(boxes, fastanchors.decode_boxes(deltas, anchors, BoxCoding.ssd()))


def test_raw_op_assumes_no_convention():
    with pytest.raises(RuntimeError, match="anchor_form"):
        torch.ops.fastanchors.decode_boxes(torch.zeros(1, 4), torch.ones(1, 4))
