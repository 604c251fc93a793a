"""Oriented YOLO under ``accelerate`` and through the drop-in, beside ultralytics' own code."""

import copy
import pickle

import pytest
import torch

import fastanchors as fa
from fastanchors.compat import yolov8

from ..support import assignments, scenes
from ..support.parity import assert_identical
from ..support.yolo import batch, dataset, yolo
from .test_ultralytics import (
    CAP,
    PHOTOS,
    PREDICT,
    STOCK_NMS,
    TRAIN,
    VALIDATE,
    _process_settings,  # noqa: F401
    assert_same_predictions,
    latest,
    matched,
    pair,
    recorded_predictions,
    stock_code,
    warnings_of,
)
from .test_ultralytics_assigner import DENSE, accelerated, arguments

# isort: split
from ultralytics.cfg import get_cfg
from ultralytics.utils import nms, tal

pytestmark = pytest.mark.filterwarnings("error::fastanchors.AccelerationWarning")

MODELS = [("yolo11n-obb", None), ("yolo26n-obb", None), ("yolo26n-obb", False)]


def assert_same_results(results, expected):
    assert sum(map(len, expected)) > 0
    for ours, theirs in zip(results, expected, strict=True):
        matched(ours.obb.data, theirs.obb.data)


@pytest.mark.parametrize(("name", "with_nms"), MODELS)
def test_predict(name, with_nms):
    ours, stock = pair(name)
    for options in ({}, {"agnostic_nms": True, "classes": [0, 2], "max_det": 300}):
        options = PREDICT | {"nms": with_nms} | options
        with stock_code():
            results = ours.predict(PHOTOS, **options)
        assert_same_results(results, stock.predict(PHOTOS, **options))
    assert all(row.taken_over for row in fa.acceleration_report(ours))


def test_negative_sides_count_as_positive():
    ours, stock = pair("yolo26n-obb")
    for model in (ours, stock):
        for level in model.model.model[-1].cv2:
            level[-1].bias.data[0::2] -= 5
    results = ours.predict(PHOTOS, **PREDICT)
    assert (results[0].obb.data[:, 2] < 0).sum() > 5
    assert_same_results(results, stock.predict(PHOTOS, **PREDICT))


def test_the_scene_gives_nms_work():
    stock, options = yolo("yolo11n-obb"), PREDICT | {"max_det": 999}
    kept, passed = (len(stock.predict(PHOTOS, **options | {"iou": iou})[0]) for iou in (0.5, 1))
    assert CAP / 2 < kept < 0.7 * passed


def test_val(tmp_path):
    ours, stock = pair("yolo11n-obb")
    options = {**VALIDATE, "data": dataset(tmp_path, stock), "iou": 0.7}
    with recorded_predictions() as images, stock_code():
        metrics = ours.val(**options)
    with recorded_predictions() as expected:
        assert metrics.results_dict == pytest.approx(stock.val(**options).results_dict, abs=1e-4)
    assert_same_predictions(images, expected)


def test_a_hooked_head_still_has_our_nms():
    ours, stock = yolo("yolo11n-obb"), yolo("yolo11n-obb")
    ours.model.model[-1].register_forward_hook(lambda *_: None)
    with stock_code(skipped=STOCK_NMS):
        (message,), results = warnings_of(ours)
    assert "has hooks" in message
    assert_same_results(results, stock.predict(PHOTOS, **PREDICT))


def test_a_patched_overlap_is_honoured(monkeypatch):
    original = nms.batch_probiou
    monkeypatch.setattr(nms, "batch_probiou", lambda *boxes: original(*boxes) ** 0.2)
    (message,), results = warnings_of(yolo("yolo11n-obb"))
    assert "batch_probiou" in message
    assert_same_results(results, yolo("yolo11n-obb").predict(PHOTOS, **PREDICT))


@pytest.mark.parametrize("settings", [{"topk": 10}, {"topk": 7, "topk2": 1}], ids=str)
def test_the_same_assignments(settings):
    stock = tal.RotatedTaskAlignedAssigner(num_classes=20, alpha=0.5, **settings)
    ours = accelerated(copy.deepcopy(stock))
    for seed in range(3):
        scores, predicted, points, labels, boxes, present, *strides = arguments(seed)
        predicted, boxes = assignments.turned(predicted), assignments.turned(boxes)
        # No object reaches the first anchors, as in `arguments`.
        present = present * (boxes[..., 1:2] - boxes[..., 2:4].norm(dim=2, keepdim=True) / 2 > 14)
        predicted[:, ::7, 2] *= -1  # as a head without bins may give
        given = scores, predicted, points, labels, boxes * present, present, *strides
        with stock_code(skipped=DENSE):
            actual = ours(*given)
        expected = stock(*given)
        assert expected[3].sum() > 20
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-6)


def step(model):
    model.args = get_cfg()
    boxes = [[0.4, 0.5, 0.5, 0.4, 0.3], [0.6, 0.6, 0.3, 0.3, 1.2], [0.5, 0.7, 0.15, 0.06, -0.5]]
    labels = {"batch_idx": torch.tensor([0.0, 0, 1]), "cls": torch.arange(3.0)}
    losses = model.train()(labels | {"bboxes": torch.tensor(boxes), "img": batch(96, 128)})[0]
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return losses, torch.cat([x.flatten() for x in torch.autograd.grad(losses.sum(), weights)])


@pytest.mark.parametrize("name", ["yolo11n-obb", "yolo26n-obb"])
def test_losses_and_gradients(name):
    ours, stock = pair(name)
    with stock_code(skipped=DENSE):
        losses, gradient = step(ours.model)
    expected = step(stock.model)
    torch.testing.assert_close(losses, expected[0], rtol=1e-4, atol=0)
    assert (gradient - expected[1]).norm() < 1e-3 * expected[1].norm()
    assert b"fastanchors" not in pickle.dumps(ours.model)
    with stock_code(DENSE, DENSE):
        step(fa.restore(ours).model)


def test_train_keeps_our_assigner_in_the_model_that_it_makes(tmp_path):
    ours, stock = pair("yolo11n-obb")
    stock.save(tmp_path / "start.pt")
    options = TRAIN | {"data": dataset(tmp_path / "data", stock), "project": tmp_path}
    options["pretrained"] = str(tmp_path / "start.pt")
    with stock_code(skipped=DENSE | STOCK_NMS):
        ours.train(**options)
    stock.train(**options)
    torch.testing.assert_close(ours.trainer.tloss, stock.trainer.tloss, rtol=1e-3, atol=0)


def test_the_drop_in_s_recorded_results(device, golden):
    data = golden("yolo_obb")
    args = data.params["args"]
    for number, threshold in enumerate(args["iou_thres"]):
        options = {"nc": args["nc"], "rotated": True, "return_idxs": True}
        prediction = data["in_pred"].to(device)
        found = yolov8.non_max_suppression(prediction, args["conf_thres"], threshold, **options)
        assert_identical(found, [data[f"out_dets_{number}"], data[f"out_keep_{number}"]])


@pytest.mark.parametrize(
    "options",
    [{}, {"agnostic": True}, {"multi_label": True, "max_det": 20}, {"classes": [1], "max_nms": 50}],
    ids=str,
)
def test_the_drop_in_equals_the_original(options):
    rng = scenes.seeded(1)
    boxes = assignments.turned(scenes.boxes(rng, 600, scenes.clustered).view(2, 300, 4))
    boxes[..., 2:4] = boxes[..., 2:4].abs() + 1
    columns = boxes[..., :4], scenes.scores(rng, 2, 300, 3), scenes.normal(rng, 2, 300, 2)
    prediction = torch.cat([*columns, boxes[..., 4:]], 2).mT
    prediction[1, 4:7, 5:] = 0
    prediction[:, 2, ::3] *= -1  # as a head without bins may give
    options = options | {"nc": 3, "rotated": True}
    found = yolov8.non_max_suppression(prediction, **options)
    assert_identical(found, nms.non_max_suppression(prediction.clone(), **options))
    assert 10 < len(found[0]) < 200


@latest
@pytest.mark.parametrize(
    "options",
    [{}, {"rotated": True}, {"multi_label": True, "classes": [0, 2]}, {"conf_thres": 1}],
    ids=str,
)
def test_the_drop_in_s_defaults_and_candidates(options):
    rng = scenes.seeded(2)
    corners = scenes.boxes(rng, 1600, scenes.clustered).view(2, 800, 4).round()
    boxes = assignments.turned(corners)
    boxes[..., 2:4] = boxes[..., 2:4].abs() + 1
    prediction = torch.cat([boxes[..., :4], scenes.scores(rng, 2, 800, 3), boxes[..., 4:]], 2).mT
    outcomes = []
    for function in (yolov8.non_max_suppression, nms.non_max_suppression):
        candidates = []
        found = function(prediction, nc=3, candidates=candidates, host=True, **options)
        outcomes.append([found, candidates])
    assert_identical(*outcomes)
