"""Rotated anchors, decoding and encoding, against the reference and each project's own results."""

import dataclasses
import math
import pickle

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torchvision import tv_tensors

import fastanchors
from fastanchors import AnchorGrid, AngleCoding, BoxCoding, reference

from ..support import rotated_codings, scenes
from ..support.parity import (
    assert_close,
    assert_identical,
    check,
    check_dtypes,
    check_exactly,
    check_layouts,
    run,
)
from ..support.rotated_codings import CODINGS
from .test_coder_backward import gradients, leaves

each_coding = pytest.mark.parametrize("name", CODINGS)
SIZES = [(120, 150), (170, 100)]
D2 = BoxCoding.detectron2_rotated()


def test_detectron2_anchors(device, golden):
    data = golden("d2_rotated_anchors")
    for number, args in enumerate(data.params["args"]):
        maps = args.pop("grid_sizes")
        anchors = check(device, "grid_anchors", AnchorGrid.detectron2_rotated(**args), maps)
        levels = [data[f"out_anchors_{number}_l{level}"] for level in range(2)]
        assert_identical(anchors, torch.cat(levels))


def test_mmrotate_anchors_are_mmdetection_s(device):
    settings = {"octave_base_scale": 4, "scales_per_octave": 3, "ratios": [1, 0.5, 2]}
    maps = [(70, 9), (1, 1)]
    anchors = check(device, "grid_anchors", AnchorGrid.mmrotate([8, 16], **settings), maps)
    low, high = reference.grid_anchors(AnchorGrid.mmdetection([8, 16], **settings), maps).split(
        2, 1
    )
    assert_close(anchors, torch.cat([(low + high) / 2, high - low, 0 * low[:, :1]], 1), 1e-5)


@pytest.mark.parametrize("anchor_major", [False, True])
def test_a_large_grid(device, anchor_major):
    grid = AnchorGrid.detectron2_rotated([32], [0.5, 2], [(4, 6), 8], [-60, 0, 45], offset=0.5)
    check_exactly(device, "grid_anchors", grid, [(131, 150), (3, 1)], anchor_major=anchor_major)


def test_detectron2_coder(device, golden):
    data = golden("d2_rotated_coder")
    args, boxes = data.params["args"], data["in_boxes"]
    coding = BoxCoding.detectron2_rotated(args["weights"])
    assert_close(run(device, "decode_boxes", data["in_deltas"], boxes, coding), data["out_decoded"])
    assert_close(run(device, "encode_boxes", data["in_gt"], boxes, coding), data["out_encoded"])
    unmoved = 0 * boxes, data["in_unclipped"], coding
    clipped = run(device, "decode_boxes", *unmoved, image_sizes=args["clip_size"])
    assert_close(clipped, data["out_clipped"])
    assert (clipped[:, :4] != data["in_unclipped"][:, :4]).any(1).sum() > 5


def test_mmrotate_delta_coder(device, golden):
    data = golden("mmrotate_delta_coder")
    deltas, anchors = data["in_deltas"], data["in_anchors"]
    for number, args in enumerate(data.params["args"]):
        coding = BoxCoding.mmrotate(args.pop("means"), args.pop("stds"), **args)
        decoded = run(device, "decode_boxes", deltas, anchors, coding)
        assert_close(decoded, data[f"out_decoded_{number}"])
        assert_close(decoded[:, 4:], data[f"out_decoded_{number}"][:, 4:], 1e-5)
        encoded = run(device, "encode_boxes", data["in_gt"], anchors, coding)
        assert_close(encoded, data[f"out_encoded_{number}"])
        if number == 0:
            clipped = run(device, "decode_boxes", deltas, anchors, coding, image_sizes=(600, 700))
            assert_close(clipped, data["out_clipped"])


def test_mmrotate_point_coder(device, golden):
    data = golden("mmrotate_point_coder")
    rest = data["in_points"], BoxCoding.mmrotate_distance(**data.params["args"])
    assert_close(run(device, "decode_boxes", data["in_distances"], *rest), data["out_decoded"])
    assert_close(run(device, "encode_boxes", data["in_gt"], *rest), data["out_encoded"])


def test_ultralytics_coder(device, golden):
    data = golden("yolo_obb")
    angles, points = data["in_angles"].mT, data["in_points"].T
    anchors = torch.cat([points, torch.ones_like(points)], 1)
    logits = (angles.double() / math.pi + 0.25).logit().float()
    for values, sigmoid in [(angles, False), (logits, True)]:
        deltas = torch.cat([data["in_distances"].mT, values], 2)
        boxes = run(device, "decode_boxes", deltas, anchors, BoxCoding.yolo_obb(1, sigmoid=sigmoid))
        assert_close(boxes, torch.cat([data["out_rbox"].mT, angles], 2))


@each_coding
def test_decoding_equals_the_reference(device, name):
    coding, rng = CODINGS[name], scenes.seeded(1)
    deltas, anchors = rotated_codings.inputs(rng, coding, 2, 500, sets=2)
    check(device, "decode_boxes", deltas, anchors, coding)
    check_exactly(device, "decode_boxes", deltas, anchors, coding, image_sizes=SIZES)
    spoiled = [scenes.spoiled(rng, values, 0.02) for values in (deltas[0], anchors)]
    check_exactly(device, "decode_boxes", *spoiled, coding, image_sizes=SIZES[0])


@each_coding
def test_encoding_is_the_inverse(device, name):
    coding = dataclasses.replace(CODINGS[name], bins=1, max_log_size=None, max_shift=None)
    rng, rotation = scenes.seeded(2), coding.angle.rotation
    _, anchors = rotated_codings.inputs(rng, coding, 77, dtype=torch.float64)
    boxes = rotated_codings.boxes(rng, rotation, 77, dtype=torch.float64)
    if coding.angle.sigmoid:
        boxes[:, 4] = boxes[:, 4].clamp(-0.7, 2.3)
    check_exactly(device, "encode_boxes", boxes.float(), anchors.float(), coding)
    deltas = check(device, "encode_boxes", boxes, anchors, coding)
    decoded = run(device, "decode_boxes", deltas, anchors, coding)
    assert reference.box_iou(decoded, boxes, rotation=rotation, aligned=True).min() > 1 - 1e-9


def test_layouts_and_dtypes(device):
    coding = CODINGS["mmrotate_le90"]
    deltas, anchors = rotated_codings.inputs(scenes.seeded(3), coding, 2, 19, sets=2)
    for name, values in [("decode_boxes", deltas), ("encode_boxes", 9 + deltas)]:
        check_layouts(device, name, values, anchors, coding)
        check_dtypes(device, name, values, anchors, coding)


@pytest.mark.parametrize("name", ["decode_boxes", "encode_boxes"])
def test_nothing_to_do(device, name):
    assert check(device, name, torch.zeros(2, 0, 10), torch.zeros(0, 5), D2).shape == (2, 0, 10)
    assert run(device, name, torch.tensor([]), torch.tensor([]), D2).shape == (0, 5)


def test_the_ends_of_a_range_and_an_overflow(device):
    anchors = torch.tensor([[8.0, 8, 16, 16, angle] for angle in (180, -180, 540, -181, 179)])
    boxes = run(device, "decode_boxes", torch.tensor([[0.0, 0, 200, 200, 0]] * 5), anchors, D2)
    assert boxes[:, 4].tolist() == [-180, -180, -180, 179, 179]
    assert_close(boxes[:, :4], torch.tensor([[8.0, 8, 1000, 1000]] * 5))


@each_coding
def test_every_gradient_equals_autograd_s(device, name):
    rng, coding, cpu = scenes.seeded(4), CODINGS[name], torch.device("cpu")
    inputs = rotated_codings.inputs(rng, coding, 2, 61, sets=2, dtype=torch.float64)
    arguments = *inputs, scenes.normal(rng, 2, 61, 10, dtype=torch.float64), coding
    for sizes in (None, SIZES):
        expected = gradients(reference.decode_boxes, cpu, *arguments, image_sizes=sizes)
        result = gradients(fastanchors.decode_boxes, device, *arguments, image_sizes=sizes)
        assert_close(result, expected, 1e-11)


@each_coding
def test_derivatives_of_any_order_and_mode(name):
    rng, coding, cpu = scenes.seeded(5), CODINGS[name], torch.device("cpu")
    deltas, anchors = rotated_codings.inputs(rng, coding, 6, dtype=torch.float64)
    boxes = rotated_codings.boxes(rng, "cw_radians", 6, dtype=torch.float64).abs() / 2
    calls = [
        (lambda d, a: fastanchors.decode_boxes(d, a, coding, image_sizes=SIZES[0]), deltas),
        (lambda b, a: fastanchors.encode_boxes(b, a, coding), boxes),
    ]
    for function, values in calls:
        inputs = leaves([values, anchors], cpu)
        assert gradcheck(function, inputs, fast_mode=True, check_forward_ad=True)
        assert gradgradcheck(function, inputs, fast_mode=True)


def test_a_coding_is_a_value():
    for coding in CODINGS.values():
        copy = pickle.loads(pickle.dumps(coding))
        assert (copy, hash(copy)) == (coding, hash(coding)) and copy.columns == 5
    assert BoxCoding.mmrotate() != BoxCoding.mmrotate(edge_swap=True)
    assert AngleCoding("cw_degrees", 2, range=[0, 180]) == AngleCoding(
        "cw_degrees", 2.0, 0, 0, (0, 180)
    )


def _decode(coding=D2, deltas=5, columns=5, **options):
    return fastanchors.decode_boxes(
        torch.ones(3, deltas), torch.ones(3, columns), coding, **options
    )


def _with(**fields):
    return dataclasses.replace(D2, angle=dataclasses.replace(D2.angle, **fields))


_TORCHVISION = tv_tensors.BoundingBoxes(torch.ones(3, 5), format="CXCYWHR", canvas_size=(9, 9))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: _decode(deltas=4), "deltas must.*multiple of 5"),
        (lambda: _decode(columns=4), "anchors must have rows of"),
        (lambda: _decode(deltas=10, columns=10, frames=2), "frames must be 1"),
        (lambda: _decode(BoxCoding("rotated", (1, 1)), 4), "must have an angle"),
        (lambda: _decode(dataclasses.replace(D2, plus_one=True)), "plus_one"),
        (lambda: _decode(_with(range=(-math.pi, math.pi))), "angle_range.*turn apart in ccw_deg"),
        (lambda: _decode(_with(variance=0)), "angle_variance"),
        (lambda: _decode(_with(clipping="corners")), "clipping"),
        (lambda: AngleCoding("degrees"), "rotation must be one of"),
        (lambda: BoxCoding.detectron2_rotated((10, 10, 5, 5)), "weights must be 5"),
        (lambda: BoxCoding.mmrotate(angle_range="le45"), "angle_range"),
        (lambda: BoxCoding.decoded(rotation="cw_radians"), "form must be 'centers'"),
        (lambda: fastanchors.decode_points(torch.ones(3, 2), torch.ones(3, 5), D2), "upright"),
        (
            lambda: fastanchors.encode_boxes(_TORCHVISION, torch.ones(3, 5), BoxCoding.mmrotate()),
            "ccw_degrees",
        ),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
