"""``accelerate`` on ultralytics' models, beside the same models left as they are."""

import contextlib
import copy
import os
import subprocess
import sys
import warnings
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import fastanchors as fa

from ..support.pages import run_page
from ..support.yolo import batch, dataset, photos, yolo

# isort: split
from ultralytics import YOLO
from ultralytics.models.yolo.detect import DetectionPredictor, DetectionValidator
from ultralytics.nn.modules import head as heads
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils import ROOT, YAML, nms, ops, tal

from fastanchors.compat.ultralytics import assigner, needs, releases, runners

pytestmark = pytest.mark.filterwarnings("error::fastanchors.AccelerationWarning")

latest = pytest.mark.skipif(releases.release() < releases.CHECKED, reason="an earlier ultralytics")

CAP = 30
PHOTOS = photos((150, 110), (70, 120), (128, 128))
_COMMON = {"imgsz": 128, "iou": 0.5, "max_det": CAP, "device": "cpu", "verbose": False}
PREDICT = {**_COMMON, "conf": 0.1}
VALIDATE = {**_COMMON, "batch": 2, "plots": False, "workers": 0}
TRAIN = {**VALIDATE, "epochs": 1, "amp": False, "mosaic": 0, "optimizer": "SGD", "lr0": 1e-4}

# Each model, and ultralytics' ``nms`` setting: False picks the branch that needs none.
MODELS = [
    ("yolov5n", None),
    ("yolov8n-pose", None),
    ("yolov10n", False),
    ("yolo11n", None),
    ("yolo11n-seg", None),
    ("yolo26n", None),
    ("yolo26n", False),
    ("yolo26n-seg", False),
    ("yolo26n-pose", None),
    ("yolo26n-pose", False),
]
every_model = pytest.mark.parametrize(("name", "with_nms"), MODELS)

STOCK_NMS = {nms.non_max_suppression.__code__}
STOCK_DECODING = {
    heads.Detect.decode_bboxes.__code__,
    heads.OBB.decode_bboxes.__code__,
    heads.Detect.get_topk_index.__code__,
}
STOCK_MASKS = {
    getattr(ops, name).__code__
    for name in releases.present(ops, "process_mask", "process_mask_native", "_decode_masks")
}
DENSE = {heads.Detect._inference.__code__}  # the sigmoid of every score


@pytest.fixture(autouse=True)
def _process_settings():
    """ultralytics changes these for the whole process."""
    with mock.patch.dict(os.environ), mock.patch("torch.set_num_threads"):
        yield
    torch.use_deterministic_algorithms(False)


@contextlib.contextmanager
def stock_code(runs=frozenset(), skipped=STOCK_NMS | STOCK_DECODING | STOCK_MASKS | DENSE):
    """Checks which functions run. A patch that watched them would count as a customisation."""
    seen, before = set(), sys.gettrace()

    def note(frame, *_):
        if frame.f_code in skipped | runs and not _is_dry_run(frame):
            seen.add(frame.f_code)

    sys.settrace(note)
    try:
        yield
    finally:
        sys.settrace(before)
    assert {code.co_name for code in seen} == {code.co_name for code in runs}


def _is_dry_run(frame):
    """ultralytics runs each model once to print its cost, and may warm it up."""
    return frame is not None and (
        frame.f_code.co_name in ("get_flops", "warmup") or _is_dry_run(frame.f_back)
    )


def pair(name):
    return fa.accelerate(yolo(name)), yolo(name)


def matched(rows, expected):
    """The order of ``rows`` that makes them ``expected``. Scores within rounding may swap."""
    assert rows.shape == expected.shape and rows.dtype == expected.dtype
    torch.testing.assert_close(rows[:, -2], expected[:, -2], rtol=0, atol=1e-6)
    order = torch.cdist(expected.double(), rows.double()).argmin(1) if len(rows) else []
    torch.testing.assert_close(rows[order], expected, rtol=1e-5, atol=1e-3)
    return order


def assert_same_results(results, expected):
    assert sum(map(len, expected)) > 0
    for ours, theirs in zip(results, expected, strict=True):
        order = matched(ours.boxes.data, theirs.boxes.data)
        if theirs.keypoints is not None:
            torch.testing.assert_close(
                ours.keypoints.data[order], theirs.keypoints.data, rtol=1e-5, atol=1e-3
            )
        if theirs.masks is not None:
            assert_same_masks(ours.masks.data[order], theirs.masks.data)


def assert_same_masks(masks, expected):
    assert masks.shape == expected.shape and expected.any()
    assert (masks != expected).sum() <= 1e-4 * expected.sum()


@every_model
def test_predict(name, with_nms):
    ours, stock = pair(name)
    with stock_code():
        results = ours.predict(PHOTOS, nms=with_nms, **PREDICT)
    assert_same_results(results, stock.predict(PHOTOS, nms=with_nms, **PREDICT))
    assert max(map(len, results)) > (CAP / 2 if "seg" in name else CAP - 1)  # empty masks go


def test_masks_at_the_photos_size_and_a_patch_of_them():
    ours, stock = pair("yolo11n-seg")
    options = PREDICT | {"retina_masks": True}
    with stock_code():
        results = ours.predict(PHOTOS, **options)
    assert_same_results(results, stock.predict(PHOTOS, **options))
    with (
        mock.patch.object(ops, "crop_mask", lambda masks, _: torch.ones_like(masks)),
        pytest.warns(fa.AccelerationWarning, match="crop_mask has been patched"),
    ):
        assert ours.predict(PHOTOS, **options)[0].masks.data.all()


@latest
@pytest.mark.parametrize(
    "options", [{"tile": 64, "imgsz": 64}, {"retina_masks": True}], ids=["tiles", "a large photo"]
)
def test_masks_that_are_kept_in_pieces(options):
    ours, stock = pair("yolo11n-seg")
    given = PHOTOS[:1] if "tile" in options else photos((500, 400))
    with stock_code():
        results = ours.predict(given, **PREDICT | options)
    expected = stock.predict(given, **PREDICT | options)
    assert hasattr(results[0].masks, "local") and hasattr(expected[0].masks, "local")
    assert_same_results(results, expected)


def test_the_scene_gives_nms_work():
    stock = yolo("yolo11n")
    kept, passed = (
        len(stock.predict(PHOTOS, **PREDICT | {"iou": iou, "max_det": 999})[0]) for iou in (0.5, 1)
    )
    assert CAP < kept < 0.7 * passed


@pytest.mark.parametrize(("name", "with_nms"), [("yolo11n", None), ("yolo26n", False)])
def test_the_settings_of_predict(name, with_nms):
    ours, stock = pair(name)
    for options in (
        {"classes": [0, 2, 50]},
        {"classes": 1, "conf": 0.001},
        {"agnostic_nms": True},
        {"max_det": 1000, "conf": 0.4},
        {"imgsz": 32, "conf": 0.0},
        {"channels_last": False},
    ):
        options = PREDICT | {"nms": with_nms} | options
        with stock_code():
            results = ours.predict(PHOTOS, **options)
        assert_same_results(results, stock.predict(PHOTOS, **options))


@pytest.mark.parametrize("name", ["yolo11n-seg", "yolov8n-pose"])
def test_no_detections(name):
    for ours, stock in zip(*[model.predict(PHOTOS, imgsz=64, conf=1.0) for model in pair(name)]):
        assert ours.boxes.data.shape == stock.boxes.data.shape == (0, 6)


def test_augmented_prediction_and_embeddings():
    ours, stock = pair("yolo11n")
    with stock_code(skipped=STOCK_NMS):
        results = ours.predict(PHOTOS, augment=True, **PREDICT)
    assert_same_results(results, stock.predict(PHOTOS, augment=True, **PREDICT))
    torch.testing.assert_close(ours.embed(PHOTOS, imgsz=64), stock.embed(PHOTOS, imgsz=64))


def test_a_task_that_reads_the_channels_otherwise():
    ours, stock = pair("yolov8n-pose")
    results = [
        model.predict(PHOTOS, task="detect", predictor=DetectionPredictor, **PREDICT)
        for model in (ours, stock)
    ]
    assert_same_results(*results)


@pytest.mark.parametrize(
    ("tracker", "skipped"),
    [
        ("bytetrack", STOCK_NMS | STOCK_DECODING | DENSE),
        ("botsort", STOCK_NMS),  # a hook takes its features from the head
        ("tracktrack", STOCK_NMS),  # it runs a second NMS on the output
    ],
    ids=["bytetrack", "botsort", "tracktrack"],
)
def test_track(tracker, skipped, tmp_path):
    changes = {"with_reid": tracker == "botsort", "model": "auto", "gmc_method": "none"}
    changes |= {"new_track_thresh": 0.3, "track_high_thresh": 0.3}
    path = tmp_path / "tracker.yaml"
    YAML.save(path, YAML.load(ROOT / f"cfg/trackers/{tracker}.yaml") | changes)

    def follow(model):
        options = {**PREDICT, "tracker": str(path), "persist": True}
        return [model.track(PHOTOS[0][shift:], **options)[0] for shift in (0, 0, 0, 1)]

    ours, stock = pair("yolo11n")
    with stock_code(skipped=skipped), warnings.catch_warnings():
        if tracker == "tracktrack":
            warnings.filterwarnings("ignore", "DetectionPredictor.postprocess has been replaced")
        results = follow(ours)
    assert results[-1].boxes.is_track
    assert_same_results(results, follow(stock))


@latest
@pytest.mark.parametrize(
    ("name", "with_reid"), [("yolo11n", True), ("yolo11n", False), ("yolo11n-seg", True)]
)
def test_the_default_tracker_gets_what_it_reads(name, with_reid, tmp_path):
    settings = YAML.load(ROOT / "cfg/trackers/ultralytics-tracker.yaml") | {"with_reid": with_reid}
    YAML.save(path := tmp_path / "tracker.yaml", settings)

    def follow(model):
        """Also what the results carry to the tracker: rows before NMS, or masks' coefficients."""
        seen = []
        model.add_callback(
            "on_predict_postprocess_end", lambda run: seen.append(vars(run.results[0]).copy())
        )
        options = {**PREDICT, "tracker": str(path), "persist": True, "classes": [0, 2]}
        results = [model.track(PHOTOS[0][shift:], **options)[0] for shift in (0, 0, 1)]
        return results, [x["_mask_proto" if "seg" in name else "_candidates"][:-1] for x in seen]

    ours, stock = pair(name)
    with stock_code(skipped=STOCK_NMS | STOCK_MASKS):
        results, carried = follow(ours)
    expected, expected_carried = follow(stock)
    assert results[-1].boxes.is_track
    assert_same_results(results, expected)
    torch.testing.assert_close(carried, expected_carried)


@contextlib.contextmanager
def recorded_predictions():
    images, update = [], DetectionValidator.update_metrics

    def record(validator, predictions, batch):
        images.extend(copy.deepcopy(predictions))
        update(validator, predictions, batch)

    with mock.patch.object(DetectionValidator, "update_metrics", record):
        yield images


def assert_same_predictions(images, expected):
    assert len(expected) >= 4 and all(len(image["conf"]) == CAP for image in expected)
    for ours, theirs in zip(images, expected, strict=True):
        rows = [torch.column_stack([x["bboxes"], x["conf"], x["cls"]]) for x in (ours, theirs)]
        order = matched(*rows)
        assert ours.keys() == theirs.keys()
        if "keypoints" in theirs:
            torch.testing.assert_close(
                ours["keypoints"][order], theirs["keypoints"], rtol=1e-5, atol=1e-3
            )
        if "masks" in theirs:
            assert_same_masks(ours["masks"][order], theirs["masks"])


@pytest.mark.parametrize(
    ("name", "with_nms"), [("yolo11n", None), ("yolo11n-seg", None), ("yolo26n-pose", False)]
)
def test_val(name, with_nms, tmp_path):
    ours, stock = pair(name)
    options = {**VALIDATE, "data": dataset(tmp_path, stock), "nms": with_nms}
    with recorded_predictions() as images, stock_code():
        metrics = ours.val(**options)
    with recorded_predictions() as expected:
        assert metrics.results_dict == pytest.approx(stock.val(**options).results_dict, abs=1e-4)
    assert_same_predictions(images, expected)


@latest
def test_val_of_some_classes(tmp_path):
    ours, stock = pair("yolo11n")
    options = {**VALIDATE, "data": dataset(tmp_path, stock), "classes": [0, 2]}
    with recorded_predictions() as images, stock_code():
        ours.val(**options)
    with recorded_predictions() as expected:
        stock.val(**options)
    assert not any((image["cls"] == 1).any() for image in images)
    assert_same_predictions(images, expected)


_LOAD = """
import sys
sys.modules["fastanchors"] = None
import torch
for path in sys.argv[1:]:
    model = torch.load(path, weights_only=False)
    model = model["model"] if isinstance(model, dict) else model
    model.float().eval()(torch.zeros(1, 3, 32, 32))
    print(type(model).__name__)
"""


@pytest.mark.slow
def test_train_and_its_checkpoints(tmp_path):
    ours, stock = pair("yolo11n-seg")
    options = {**TRAIN, "data": dataset(tmp_path / "data", stock), "project": tmp_path}
    ours.save(tmp_path / "saved.pt")
    torch.save(ours.model, tmp_path / "inner.pt")
    options["pretrained"] = str(tmp_path / "saved.pt")
    with recorded_predictions() as images, stock_code():
        ours.train(**options)
    with recorded_predictions() as expected:
        stock.train(**options)
    assert_same_predictions(images, expected)
    assert ours.trainer.validator.loss == stock.trainer.validator.loss
    assert ours.trainer.tloss == stock.trainer.tloss
    torch.testing.assert_close(ours.state_dict(), stock.state_dict(), rtol=0, atol=0)
    assert all(row.taken_over for row in fa.acceleration_report(ours))

    files = [ours.trainer.last, ours.trainer.best, tmp_path / "saved.pt", tmp_path / "inner.pt"]
    loaded = subprocess.run([sys.executable, "-c", _LOAD, *files], capture_output=True, text=True)
    assert loaded.stdout.split()[-4:] == ["SegmentationModel"] * 4, loaded.stderr


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit")
@pytest.mark.torchscript
def test_export_gives_the_stock_graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ours, stock = pair("yolo26n")
    path = ours.export(format="torchscript", imgsz=128, nms=False)
    assert "fastanchors" not in str(torch.jit.load(path).inlined_graph)
    expected = stock.predict(PHOTOS, nms=False, **PREDICT)
    exported = fa.accelerate(YOLO(path))
    with stock_code():
        results = exported.predict(PHOTOS, **PREDICT)
    for result, theirs in zip(results, expected, strict=True):
        torch.testing.assert_close(result.boxes.conf, theirs.boxes.conf, rtol=0, atol=1e-3)


@every_model
def test_a_direct_call_and_its_gradients(name, with_nms):
    def outcome(model):
        model.end2end = with_nms is False
        model.set_head_attr(max_det=CAP)
        images = batch(96, 128).requires_grad_()
        output = model(images)
        rows = output[0][0] if "seg" in name else output[0]
        return output, torch.autograd.grad((rows / 100).sin().sum(), images)[0]

    ours, stock = pair(name)
    with stock_code(skipped=STOCK_DECODING | DENSE if with_nms is False else set()):
        output, gradient = outcome(ours.model)
    expected, expected_gradient = outcome(stock.model)
    rounding = 1e-3 if with_nms is False else 0
    torch.testing.assert_close(output, expected, rtol=rounding / 100, atol=rounding)
    tolerance = 1e-4 * expected_gradient.abs().max()
    torch.testing.assert_close(gradient, expected_gradient, rtol=0, atol=tolerance)


def test_a_direct_call_in_other_precisions(device):
    ours, stock = (model.model.to(device).requires_grad_(False) for model in pair("yolo26n-pose"))
    ours.end2end = stock.end2end = True
    images = batch(64, 64).to(device)
    with torch.autocast(device.type, torch.bfloat16):
        assert ours(images)[0].dtype == stock(images)[0].dtype
    stock.set_head_attr(export=True)  # otherwise it rounds the distances to float32
    images = images.double()
    torch.testing.assert_close(ours.double()(images)[0], stock.double()(images))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit")
@pytest.mark.torchscript
def test_a_recorded_direct_call_has_the_stock_code():
    ours = fa.accelerate(yolo("yolo26n")).model
    ours.end2end, images = True, batch(64, 64)
    traced = torch.jit.trace(lambda x: ours.requires_grad_(False)(x)[0], images, check_trace=False)
    assert "aten::topk" in str(traced.graph) and "fastanchors" not in str(traced.graph)


def test_a_model_without_a_yolo_object():
    model = copy.deepcopy(yolo("yolo26n").model)
    with pytest.warns(fa.AccelerationWarning, match="No YOLO object"):
        fa.accelerate(model)
    model.end2end = True
    model.set_head_attr(max_det=300)
    assert all(row.taken_over for row in fa.acceleration_report(model))
    with stock_code():
        assert model(batch(128, 128))[0].shape == (2, 300, 6)


def test_a_predictor_s_own_steps_give_the_stock_output():
    ours, stock = pair("yolo11n")
    outputs = []
    for model in (ours, stock):
        model.predict(PHOTOS, **PREDICT)
        outputs.append(model.predictor.inference(batch(64, 64)))
    torch.testing.assert_close(*outputs)


def test_an_inner_model_brings_its_yolo_object_and_no_other():
    ours, other = yolo("yolo11n"), yolo("yolo11n")
    expected = ours.predict(PHOTOS, **PREDICT)  # so it already has a predictor
    assert fa.accelerate(ours.model) is ours.model
    with stock_code():
        assert_same_results(ours.predict(PHOTOS, **PREDICT), expected)
    everything = STOCK_NMS | DENSE | {heads.Detect.decode_bboxes.__code__}
    with stock_code(runs=everything):
        other.predict(PHOTOS, **PREDICT)
    assert not any(row.taken_over for row in fa.acceleration_report(other))

    fa.restore(ours.model)
    assert [type(x) for x in (ours, ours.model, ours.predictor)] == [
        YOLO,
        DetectionModel,
        DetectionPredictor,
    ]
    with stock_code(runs=everything):
        ours.predict(PHOTOS, **PREDICT)


def warnings_of(model):
    """Of accelerating a model and using it twice, and its results."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fa.accelerate(model).predict(PHOTOS, **PREDICT)
        model.predictor = None
        results = model.predict(PHOTOS, **PREDICT)
    return [str(w.message) for w in caught if w.category is fa.AccelerationWarning], results


def _shift_boxes(_, __, output):
    output[0][:, :2] += 5


def _hook_head(model, _):
    model.model.model[-1].register_forward_hook(_shift_boxes)


class _Shifted(heads.Detect):
    def decode_bboxes(self, *args):
        return super().decode_bboxes(*args) + 1


def _subclass_head(model, _):
    model.model.model[-1].__class__ = _Shifted


def _change_bins(model, _):
    with torch.no_grad():
        model.model.model[-1].dfl.conv.weight.mul_(0.5)


def _patch_decoding(_, monkeypatch):
    original = heads.dist2bbox
    monkeypatch.setattr(heads, "dist2bbox", lambda *a, **k: original(*a, **k) + 1)


def _patch_nms(_, monkeypatch):
    original = nms.non_max_suppression
    monkeypatch.setattr(nms, "non_max_suppression", lambda *a, **k: original(*a, **k, max_nms=9))


@pytest.mark.parametrize(
    ("customise", "named"),
    [
        (_hook_head, "model.23 has hooks"),
        (_subclass_head, "_Shifted"),
        (_change_bins, "dfl"),
        (_patch_decoding, "dist2bbox"),
        (_patch_nms, "non_max_suppression"),
    ],
)
def test_a_customised_part_keeps_its_code(customise, named, monkeypatch):
    ours, stock = yolo("yolo11n"), yolo("yolo11n")
    customise(ours, monkeypatch)
    if "patch" not in customise.__name__:
        customise(stock, monkeypatch)
    with stock_code(skipped=set() if customise is _patch_nms else STOCK_NMS):
        (message,), results = warnings_of(ours)
    assert named in message
    assert_same_results(results, stock.predict(PHOTOS, **PREDICT))
    (reason,) = {row.reason for row in fa.acceleration_report(ours) if not row.taken_over}
    assert named in reason


def test_a_hook_on_the_inner_model_sees_the_decoded_output():
    ours, stock = pair("yolo11n")
    for model in (ours, stock):
        model.model.register_forward_hook(_shift_boxes)
    with stock_code(skipped=STOCK_NMS):
        results = ours.predict(PHOTOS, **PREDICT)
    assert_same_results(results, stock.predict(PHOTOS, **PREDICT))


def test_a_custom_predictor_sees_the_decoded_output():
    class Shifting(DetectionPredictor):
        def postprocess(self, output, *args):
            _shift_boxes(None, None, output)
            return super().postprocess(output, *args)

    ours, stock = pair("yolo11n")
    warns = pytest.warns(fa.AccelerationWarning, match="Shifting.postprocess")
    with warns as caught, stock_code(skipped=STOCK_NMS):
        for _ in range(2):
            results = ours.predict(PHOTOS, predictor=Shifting, **PREDICT)
    assert len(caught) == 1
    assert_same_results(results, stock.predict(PHOTOS, predictor=Shifting, **PREDICT))


def test_a_world_head_keeps_its_code():
    ours, stock = yolo("yolov8n-worldv2"), yolo("yolov8n-worldv2")
    for model in (ours, stock):
        for contrast in model.model.model[-1].cv4:  # where this head's scores come from
            torch.nn.init.constant_(contrast.bias, -3)
    with stock_code(skipped=STOCK_NMS):
        (message,), results = warnings_of(ours)
    assert "WorldDetect" in message
    assert_same_results(results, stock.predict(PHOTOS, **PREDICT))


def test_another_release_is_named(monkeypatch):
    monkeypatch.setattr("ultralytics.__version__", "8.3.150")
    with pytest.raises(TypeError, match=r"ultralytics is 8\.3\.150"):
        fa.accelerate(yolo("yolo11n"))


@latest
def test_a_later_release_is_followed_only_where_its_source_is_the_same(monkeypatch):
    model = fa.accelerate(yolo("yolo11n-seg"))
    model.predict(PHOTOS, **PREDICT)
    model.model.criterion = SimpleNamespace(assigner=tal.TaskAlignedAssigner())
    monkeypatch.setattr("ultralytics.__version__", "8.4.9999")
    for part in (needs.MASKS, *assigner.AcceleratedAssigner.parts):
        for need in part.needs:
            if isinstance(need, releases.SameSource):
                assert releases.digest(need.module, need.names) == need.digest
    assert all(row.taken_over for row in fa.acceleration_report(fa.accelerate(model)))

    monkeypatch.setattr(releases, "digest", lambda *_: "another")
    kept = [row.part for row in fa.acceleration_report(model) if not row.taken_over]
    assert sorted(kept) == ["masks", "matching"]
    warns = pytest.warns(fa.AccelerationWarning, match=r"utils\.ops has changed .* 8\.4\.9999")
    with warns, stock_code({ops._decode_masks.__code__}, STOCK_NMS | DENSE):
        model.predict(PHOTOS, **PREDICT)


def test_an_unknown_option_goes_to_the_stock_nms():
    def postprocess():
        return nms.non_max_suppression(torch.zeros(1, 7, 9), unknown=True)

    with pytest.raises(TypeError, match="unknown") as caught:
        runners._with_our_nms(postprocess)()
    assert "yolov8" not in str(caught.traceback[-1].path)


def test_a_classifier_has_nothing_to_take_over():
    with pytest.raises(TypeError, match="no DetectionPredictor"):
        fa.accelerate(YOLO("yolo11n-cls.yaml"))


def test_the_page():
    page = run_page("docs/ultralytics.md")
    assert type(page.model) is YOLO and page.result.boxes.data.shape[1] == 6
