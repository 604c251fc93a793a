"""Raw outputs of trained detectors on photos must give those detectors' own detections."""

import itertools

import pytest
import torch

import fastanchors
from fastanchors import AnchorGrid, BoxCoding

from ..support.parity import assert_close, assert_identical, run

pytestmark = pytest.mark.large


def limits(case, name):
    settings = case.params["runs"][name]
    return {
        "score_threshold": settings["score_threshold"],
        "iou_threshold": settings["iou_threshold"],
        "top_k": settings["pre_nms_top_k"],
        "max_output": settings["max_detections"],
    }


def assert_detects(result, case, name):
    boxes, scores, labels, indices = map(torch.cat, zip(*result.per_image()))
    assert_identical(torch.repeat_interleave(result.counts), case[f"{name}_image"])
    assert_identical(indices, case[f"{name}_index"])
    if f"{name}_labels" in case:
        assert_identical(labels, case[f"{name}_labels"])
    assert_close(scores, case[f"{name}_scores"])
    assert_close(boxes, case[f"{name}_boxes"])


def retinaface_grid(case):
    return AnchorGrid.retinaface(
        *[case.params[key] for key in ("input_hw", "min_sizes", "strides")]
    )


RETINAFACE = list(
    itertools.product(["retinaface_crowd", "retinaface_ordinary"], ["eval", "demo", "high"])
)


@pytest.mark.parametrize(("file", "name"), RETINAFACE)
def test_retinaface_op_by_op(device, heads, file, name):
    case = heads(file)
    options, coding = limits(case, name), BoxCoding.ssd(case.params["variances"])
    pixels = torch.tensor(case.params["input_hw"][::-1])

    priors = run(device, "grid_anchors", retinaface_grid(case))
    assert_identical(priors, case["priors"])
    boxes = run(device, "decode_boxes", case["loc"][0], priors, coding) * pixels.repeat(2)
    top_k = options.pop("top_k") or len(priors)
    (scores,), (best,) = run(device, "topk_per_level", case["conf"].softmax(-1)[..., 1], top_k)
    kept = best[run(device, "nms", boxes[best], scores, **options, plus_one=True)]
    landmarks = run(device, "decode_points", case["landmarks"][0, kept], priors[kept], coding)

    assert_identical(kept, case[f"{name}_index"])
    assert_close(boxes[kept], case[f"{name}_boxes"])
    assert_close(landmarks * pixels.repeat(5), case[f"{name}_landmarks"])


@pytest.mark.parametrize(("file", "name"), RETINAFACE)
def test_retinaface_in_one_call(device, heads, file, name):
    case = heads(file)
    result = run(
        device,
        "detections",
        case["conf"],
        case["loc"],
        retinaface_grid(case),
        BoxCoding.ssd(case.params["variances"]),
        case.params["input_hw"],
        activation="softmax",
        background=0,
        scale_to_image=True,
        plus_one=True,
        **limits(case, name),
    )
    assert_detects(result, case, name)


def nanodet(device, case, name):
    return run(
        device,
        "detections",
        case["cls"],
        case["reg"],
        AnchorGrid.squares(case.params["strides"]),
        BoxCoding.distance("centers", bins=case.params["reg_max"] + 1),
        case.params["input_hw"],
        activation="sigmoid",
        clip=True,
        feature_sizes=case.params["feature_hw"],
        **limits(case, name),
    )


@pytest.mark.parametrize("name", ["eval", "uncapped", "high"])
def test_nanodet_in_one_call(device, heads, name):
    case = heads("nanodet_coco_416_b4")
    assert_detects(nanodet(device, case, name), case, name)


def test_nanodet_where_its_own_sort_leaves_ties_open(device, heads):
    case = heads("nanodet_coco_416_b4")
    for image, found in enumerate(nanodet(device, case, "low").per_image()):
        own = case["low_image"] == image
        pairs = case["low_index"][own] * 80 + case["low_labels"][own]
        assert_identical((found.indices * 80 + found.labels).sort().values, pairs.sort().values)
        assert_close(found.scores, case["low_scores"][own])


@pytest.mark.parametrize("file", ["yolo_coco_352_b8", "yolo_coco_640_b2"])
@pytest.mark.parametrize("name", ["low", "eval", "high"])
def test_yolo_fastest_in_one_call(device, heads, file, name):
    case = heads(file)
    result = run(
        device,
        "detections",
        [case[f"cls{level}"][:, None].expand(-1, 3, -1, -1, -1) for level in range(2)],
        [case["reg0"], case["reg1"]],
        AnchorGrid.yolo(case.params["anchors_wh"], case.params["strides"]),
        BoxCoding.yolov5(),
        activation="softmax",
        factors=[case["obj0"], case["obj1"]],
        best_class=True,
        **limits(case, name),
    )
    assert_detects(result, case, name)


@pytest.mark.parametrize("name", ["eval", "mid", "demo"])
def test_fastestdet_from_its_own_decoding(device, heads, name):
    """No coding has its tanh, nor any activation its powers."""
    case = heads("fastestdet_coco_352_b8")
    inputs = {"boxes": case["boxes"], "scores": case["scores"], "idxs": case["labels"]}
    indices, counts = run(device, "nms_padded", **inputs, **limits(case, name))
    assert_identical(indices[indices >= 0], case[f"{name}_index"])
    assert_identical(torch.repeat_interleave(counts), case[f"{name}_image"])


@pytest.mark.parametrize("file", ["ssd_face_320_b4", "ssd_face_640", "ssd_face_1280_crowd"])
def test_ultraface_up_to_its_nms(device, heads, file):
    """Its IoU adds 1e-5 to the union, which removes other boxes than the true IoU does."""
    case = heads(file)
    grid = AnchorGrid.ultralight(*[case.params[k] for k in ("input_hw", "feature_hw", "min_sizes")])
    assert_identical(run(device, "grid_anchors", grid), case["priors"])
    options = {"background": 0, "score_threshold": 0.1, "iou_threshold": None}
    inputs = case["conf"], case["loc"], grid, BoxCoding.ssd()
    result = run(device, "detections", *inputs, activation="softmax", **options)
    for found, boxes, scores in zip(result.per_image(), case["boxes"], case["scores"]):
        assert_identical(found.indices.sort().values, (scores > 0.1).nonzero()[:, 0])
        assert_close((found.boxes, found.scores), (boxes[found.indices], scores[found.indices]))


@pytest.mark.parametrize("name", ["demo", "low"])
def test_blazeface_finds_the_groups_that_it_blends(device, heads, name):
    case = heads("blazeface_128_b4")
    options = limits(case, name)
    options["score_threshold"] = fastanchors.just_below(options["score_threshold"])
    inputs = case["conf"], case["loc"][..., :4], case["priors"], BoxCoding.blazeface()
    result = run(device, "detections", *inputs, activation="sigmoid", **options)
    assert_identical(torch.repeat_interleave(result.counts), case[f"{name}_image"])
    for found, boxes in zip(result.per_image(), case["boxes"]):
        assert_close(found.boxes, boxes[found.indices][:, [1, 0, 3, 2]])
