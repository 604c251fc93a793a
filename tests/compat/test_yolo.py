"""The YOLO drop-ins, beside the originals' recorded results and the same steps in plain torch."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torchvision.ops import box_convert, nms

from fastanchors.compat import yolov5, yolov8

CLASSES = 6

versions = pytest.mark.parametrize("version", [yolov5, yolov8], ids=["v5", "v8"])


@pytest.fixture(autouse=True)
def _without_ultralytics(monkeypatch):
    """Another test may have imported it, and the drop-in would take its defaults."""
    monkeypatch.delitem(sys.modules, "ultralytics.utils", raising=False)


def scene(extras=0, count=400):
    """``[3, count, 5 + CLASSES + extras]`` in YOLOv5's layout. The middle image is empty."""
    generator = torch.Generator().manual_seed(0)
    rows = torch.rand(3, count, 5 + CLASSES + extras, generator=generator)
    objects = torch.rand(3, 20, 4, generator=generator) * torch.tensor([600, 600, 150, 150]) + 20
    rows[..., :4] = objects.repeat(1, count // 20, 1) + 25 * rows[..., :4]
    rows[..., 5 : 5 + CLASSES] **= 4
    rows[..., 5 + CLASSES :] -= 0.5
    rows[1, :, 4 : 5 + CLASSES] = 0
    return rows


def run(version, rows, extras=0, **options):
    if version is yolov5:
        return yolov5.non_max_suppression(rows, nm=extras, **options)
    prediction = rows.mT[:, torch.arange(rows.shape[2]) != 4].contiguous()
    return yolov8.non_max_suppression(prediction, nc=CLASSES if extras else 0, **options)


def plain(
    version,
    rows,
    conf_thres=0.25,
    iou_thres=0.45,
    classes=None,
    agnostic=False,
    multi_label=False,
    max_det=300,
    max_nms=30000,
):
    """Each image's table, and the numbers of its rows in the prediction."""
    tables, indices = [], []
    for image in rows.cpu():
        values = image[:, 5:] * image[:, 4:5] if version is yolov5 else image[:, 5:]
        scores, extras = values[:, :CLASSES], values[:, CLASSES:]
        chosen = scores > conf_thres
        if version is yolov5:
            chosen &= image[:, 4:5] > conf_thres
        if not multi_label:
            chosen &= torch.arange(CLASSES) == scores.argmax(1, keepdim=True)
        if classes is not None:
            chosen &= torch.isin(torch.arange(CLASSES), torch.tensor(classes))
        order = scores[chosen].argsort(descending=True, stable=True)[:max_nms]
        row, label = chosen.nonzero()[order].T
        boxes, score = box_convert(image[row, :4], "cxcywh", "xyxy"), scores[row, label]
        apart = boxes.double() + (0 if agnostic else 7680 * label[:, None])
        kept = nms(apart, score.double(), iou_thres)[:max_det]
        tables.append(torch.cat((boxes, score[:, None], label[:, None], extras[row]), 1)[kept])
        indices.append(row[kept])
    return tables, indices


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize("multi_label", [False, True])
@versions
def test_recorded_results(version, multi_label, golden, device):
    case = golden(version.__name__.rpartition(".")[2])
    options = {key: case.params["args"][key] for key in ("conf_thres", "iou_thres", "max_det")}
    prediction = case["out_pred"].to(device)
    found = version.non_max_suppression(prediction, multi_label=multi_label, **options)
    prefix = "out_dets_multi" if multi_label else "out_dets"
    assert_equal(found, [case[f"{prefix}_i{image}"] for image in range(2)])


@pytest.mark.parametrize("extras", [0, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"conf_thres": 0.001, "iou_thres": 0.6, "multi_label": True},
        {"conf_thres": 0, "iou_thres": 0},
        {"conf_thres": 1},
        {"agnostic": True},
        {"agnostic": True, "multi_label": True},
        {"classes": [4, 1]},
        {"classes": [4, 1, 99], "multi_label": True},
        {"classes": []},
        {"max_det": 5},
        {"max_det": 0},
        {"max_det": None},
        {"max_det": 10**12},
    ],
    ids=str,
)
@versions
def test_against_plain_torch(version, options, extras, device):
    rows = scene(extras).to(device)
    assert_equal(run(version, rows, extras, **options), plain(version, rows, **options)[0])
    assert_equal(rows, scene(extras))


@versions
def test_the_scene_gives_nms_work(version):
    kept, candidates = (len(run(version, scene(), iou_thres=t, max_det=400)[0]) for t in (0.45, 1))
    assert 50 < kept < 0.7 * candidates


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@versions
def test_dtypes(version, dtype, device):
    rows = scene(2).to(device, dtype)
    widened = rows.to(torch.promote_types(dtype, torch.float32))
    with torch.autocast(device.type, torch.bfloat16):
        found = run(version, rows, 2)
    assert_equal(found, plain(version, widened)[0])


@pytest.mark.parametrize(
    "classes", [2, (2,), {2}, np.int64(2), np.array([2]), torch.tensor([2.0])], ids=repr
)
@versions
def test_classes_as_users_have_them(version, classes):
    assert_equal(run(version, scene(), classes=classes), plain(version, scene(), classes=[2])[0])


@versions
def test_nothing_to_do(version, device):
    rows = scene(2).to(device)
    assert run(version, rows[:0], 2) == []
    assert_equal(run(version, rows[:, :0], 2), [torch.zeros(0, 8)] * 3)


@pytest.mark.parametrize("multi_label", [False, True])
@versions
def test_gradients(version, multi_label):
    def gradient(function):
        rows = scene(2).requires_grad_()
        found = function(rows)
        for table in found:
            table[:, :4] /= 2  # callers rescale the boxes in place
        found = torch.cat(found)
        weights = torch.randn(found.shape, generator=torch.Generator().manual_seed(1))
        return torch.autograd.grad(found, rows, weights)[0]

    expected = gradient(lambda rows: plain(version, rows, multi_label=multi_label)[0])
    assert expected[..., 5:].any((0, 1)).all() and expected[..., :4].any((0, 1)).all()
    actual = gradient(lambda rows: run(version, rows, 2, multi_label=multi_label))
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    "mask", [[False, True], np.array([False, True]), torch.tensor([False, True]), True], ids=repr
)
@pytest.mark.parametrize("options", [{}, {"end2end": True}, {"nm": 0}], ids=str)
def test_a_mask_is_no_list_of_classes(options, mask):
    version = yolov5 if "nm" in options else yolov8
    with pytest.raises(TypeError, match="classes"):
        version.non_max_suppression(torch.rand(1, 9, 9), classes=mask, **options)


@pytest.mark.filterwarnings("ignore:`torch.jit.trace` is")
@pytest.mark.parametrize("options", [{}, {"end2end": True}, {"nm": 0}], ids=str)
@pytest.mark.torchscript
def test_tracing_is_refused(options):
    version = yolov5 if "nm" in options else yolov8
    with pytest.raises(RuntimeError, match="number of detections"):
        torch.jit.trace(lambda x: version.non_max_suppression(x, **options)[0], torch.rand(1, 9, 9))


def test_validation_mode_output():
    rows = scene()
    assert_equal(yolov5.non_max_suppression((rows, ["maps"]), labels=None), plain(yolov5, rows)[0])


def test_a_segmentation_model_s_nested_output():
    prediction = scene()[..., torch.arange(11) != 4].mT
    found = yolov8.non_max_suppression(((prediction, "prototypes"), {}))
    assert_equal(found, plain(yolov8, scene())[0])


def test_yolov8_takes_the_defaults_of_a_loaded_ultralytics(monkeypatch):
    utils = SimpleNamespace(PREDICT_IOU=0.1, PREDICT_MAX_DET=40)
    monkeypatch.setitem(sys.modules, "ultralytics.utils", utils)
    rows = scene()
    prediction = rows[..., torch.arange(11) != 4].mT
    for given, iou_thres, max_det in [((), 0.1, 40), (FIRST, 0.45, 40), ((*FIRST, 50), 0.45, 50)]:
        expected = plain(yolov8, rows, iou_thres=iou_thres, max_det=max_det)[0]
        assert_equal(yolov8.non_max_suppression(prediction, *given), expected)
    assert_equal(run(yolov8, rows, iou_thres=0.45, max_det=300), plain(yolov8, rows)[0])


def test_yolov5_tests_the_objectness_itself(device):
    rows = torch.tensor([[[9.0, 9, 4, 4, 0.25, 3], [50, 50, 4, 4, 0.5, 1]]], device=device)
    assert yolov5.non_max_suppression(rows)[0].tolist() == [[48, 48, 52, 52, 0.5, 0]]


@versions
def test_known_objects(version, device):
    rows = scene(2)
    labels = [torch.tensor([[3.0, 100, 90, 40, 30]]), torch.tensor([[0.0, 9, 9, 4, 4]] * 2), []]
    known = torch.zeros(3, 1, rows.shape[2])
    known[0, 0, [0, 1, 2, 3, 4, 8]] = torch.tensor([100.0, 90, 40, 30, 1, 1])
    known[1, 0, :6] = torch.tensor([9.0, 9, 4, 4, 1, 1])
    found = run(version, rows.to(device), 2, labels=labels)
    assert_equal(found, plain(version, torch.cat((rows, known), 1))[0])
    assert found[1].tolist() == [[7, 7, 11, 11, 1, 0, 0, 0]]


KNOWN = [torch.tensor([[3.0, 100, 90, 40, 30]]), [], []]
FIRST = (0.25, 0.45, None, False, False)
LIMITS = (7, CLASSES, 0.05, 30000, 7680)


@pytest.mark.parametrize(
    ("later", "keywords", "meaning"),
    [
        (LIMITS, {}, {}),
        ((*LIMITS, False, False, True), {}, {"return_idxs": True}),
        ((*LIMITS, False, False, True, None, True), {}, {"return_idxs": True}),
        (((), *LIMITS), {}, {}),
        (([], 7), {"nc": CLASSES}, {}),
        ((None,), {"max_det": 7, "nc": CLASSES}, {}),
        ((KNOWN, *LIMITS), {}, {"labels": KNOWN}),
        ((KNOWN,), {"max_det": 7, "nc": CLASSES, "in_place": False}, {"labels": KNOWN}),
        (((), *LIMITS, True), {"rotated": False}, {"in_place": True}),
        (((), *LIMITS, True, False, False, True), {}, {"in_place": True, "return_idxs": True}),
    ],
)
def test_yolov8_takes_every_release_s_order(later, keywords, meaning):
    given, named = (scene(2)[..., torch.arange(13) != 4].mT for _ in range(2))
    found = yolov8.non_max_suppression(given, *FIRST, *later, **keywords)
    assert_equal(found, yolov8.non_max_suppression(named, max_det=7, nc=CLASSES, **meaning))
    assert_equal(given, named)


@pytest.mark.parametrize(
    ("later", "keywords", "message"),
    [
        ((None, 100), {}, "argument 7 is max_det in some .* labels in others"),
        (((), *LIMITS, True), {}, "argument 13 is rotated in some .* in_place in others"),
        ((100,), {"max_det": 100}, "max_det"),
        ((*LIMITS, False, False, False, None, False, False), {}, "17 positional"),
    ],
)
def test_yolov8_does_not_guess_an_order(later, keywords, message):
    with pytest.raises(TypeError, match=message):
        yolov8.non_max_suppression(torch.zeros(1, 10, 20), *FIRST, *later, **keywords)


def test_yolov8_writes_corners_in_place_when_asked():
    leaf = scene(2)[..., torch.arange(13) != 4].mT.requires_grad_()
    prediction = leaf.clone()
    found = yolov8.non_max_suppression(prediction, nc=CLASSES, in_place=True)
    expected = yolov8.non_max_suppression(leaf, nc=CLASSES)
    assert_equal(found, expected)
    assert_equal(prediction[:, :4].mT, box_convert(leaf[:, :4].mT, "cxcywh", "xyxy"))
    assert_equal(prediction[:, 4:], leaf[:, 4:])
    assert_equal(*(torch.autograd.grad(rows[0].sum(), leaf) for rows in (found, expected)))


def test_yolov8_options(device):
    rows = scene().to(device)
    options = {"multi_label": True, "max_nms": 40}
    found = run(yolov8, rows, return_idxs=True, max_time_img=-10, **options)
    assert_equal(found, plain(yolov8, rows, **options))
    assert_equal(run(yolov8, rows, max_wh=0), plain(yolov8, rows, agnostic=True)[0])


@pytest.mark.parametrize("extras", [0, 2])
def test_yolov8_finished_rows_are_only_filtered(extras, device):
    scores_and_classes = [[0.3, 1], [0.25, 1], [0.9, 0], [0.8, 1], [0.7, 1]]
    rows = torch.ones(1, 5, 6 + extras, dtype=torch.float16, device=device)
    rows[0, :, 4:6] = torch.tensor(scores_and_classes)
    found = yolov8.non_max_suppression(
        rows, classes=[1], max_det=2, end2end=extras > 0, rotated=extras > 0, return_idxs=True
    )
    assert_equal(found, ([rows[0, [0, 3]].float()], [torch.tensor([0, 3])]))


@pytest.mark.parametrize(
    ("version", "shape", "options", "message"),
    [
        (yolov8, (1, 9, 20), {"rotated": True}, "rotated"),
        (yolov8, (1, 9, 20), {"nc": 6}, "nc=6"),
        (yolov8, (1, 4, 20), {}, "prediction"),
        (yolov8, (1, 9, 5), {"end2end": True}, "end2end"),
        (yolov8, (1, 9, 20), {"max_nms": -1}, "max_nms"),
        (yolov8, (1, 9, 20), {"iou_thres": 45}, "iou_thres"),
        (yolov8, (1, 9, 20), {"classes": [1.5]}, "classes"),
        (yolov8, (1, 9, 20), {"labels": [torch.ones(1, 4)]}, "labels"),
        (yolov5, (20, 9), {}, "3 dimensions"),
        (yolov5, (1, 20, 9), {"nm": 4}, "nm=4"),
        (yolov5, (1, 20, 9), {"conf_thres": float("nan")}, "conf_thres"),
        (yolov5, (1, 20, 9), {"max_det": -1}, "max_det"),
        (yolov5, (2, 20, 9), {"labels": [torch.ones(1, 5)]}, "labels"),
    ],
)
def test_bad_arguments(version, shape, options, message):
    with pytest.raises(ValueError, match=message):
        version.non_max_suppression(torch.zeros(shape), **options)
