"""Exported to ONNX, the fused call gives trained detectors' own detections."""

import pytest
import torch

import fastanchors as fa
from fastanchors import AnchorGrid, BoxCoding
from fastanchors.compat import retinaface

from ..ops.test_trained_detectors import assert_detects, limits
from ..support import runtimes
from ..support.runtimes import free

pytestmark = runtimes.QUIET


def assert_all_detect(program, inputs, dynamic, cases, name):
    """One model, exported on the first case, serves them all."""
    model = runtimes.export(program, inputs(cases[0]), dynamic)
    for runtime in runtimes.RUNTIMES:
        run = runtimes.load(model, runtime)
        for case in cases:
            assert_detects(fa.Detections(*run(inputs(case))), case, name)


@pytest.mark.slow
def test_retinaface_at_two_image_sizes(heads):
    cases = heads("retinaface_ordinary"), heads("retinaface_crowd")
    params = cases[0].params
    config = {"min_sizes": params["min_sizes"], "steps": params["strides"], "clip": False}

    def program(images, logits, deltas):
        return fa.detections(
            logits,
            deltas,
            retinaface.PriorBox(config, images.shape[-2:]).forward(),
            BoxCoding.ssd(params["variances"]),
            images.shape[-2:],
            activation="softmax",
            background=0,
            scale_to_image=True,
            plus_one=True,
            **limits(cases[0], "demo"),
        )

    def inputs(case):
        return torch.zeros(1, 1, *case.params["input_hw"]), case["conf"], case["loc"]

    assert_all_detect(program, inputs, [free(2, 3), free(1), free(1)], cases, "demo")


def test_yolo_fastest_at_two_batch_and_image_sizes(heads):
    cases = heads("yolo_coco_352_b8"), heads("yolo_coco_640_b2")
    grid = AnchorGrid.yolo(cases[0].params["anchors_wh"], cases[0].params["strides"])

    def program(logits, deltas, objectness):
        return fa.detections(
            [level[:, None].expand(-1, 3, -1, -1, -1) for level in logits],
            deltas,
            grid,
            BoxCoding.yolov5(),
            activation="softmax",
            factors=objectness,
            best_class=True,
            **limits(cases[0], "eval"),
        )

    def inputs(case):
        return tuple(
            [[case[f"{name}{level}"] for level in (0, 1)] for name in ("cls", "reg", "obj")]
        )

    assert_all_detect(program, inputs, [[free(0, 2, 3)] * 2] * 3, cases, "eval")


@pytest.mark.slow
def test_nanodet_from_a_program_that_was_exported_before(heads):
    case = heads("nanodet_coco_416_b4")

    def program(logits, bins):
        return fa.detections(
            logits,
            bins,
            AnchorGrid.squares(case.params["strides"]),
            BoxCoding.distance("centers", bins=case.params["reg_max"] + 1),
            case.params["input_hw"],
            activation="sigmoid",
            clip=True,
            feature_sizes=case.params["feature_hw"],
            **limits(case, "eval"),
        )

    example, dynamic = (case["cls"][:2].clone(), case["reg"][:2].clone()), ((free(0), free(0)),)
    exported = torch.export.export(
        runtimes.Program(program), example, dynamic_shapes=dynamic, strict=True
    )
    assert "fastanchors.detections" in str(exported.run_decompositions().graph)
    assert_all_detect(exported, lambda case: (case["cls"], case["reg"]), None, [case], "eval")
