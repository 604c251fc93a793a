"""What ``accelerate`` leaves to detectron2, and that its tools work on an accelerated model."""

import copy
import importlib
import pickle
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest
import torch

from fastanchors import AccelerationWarning, accelerate, acceleration_report, restore

from ...support import runtimes
from ...support.pages import run_page
from . import models  # skips without detectron2
from .models import assert_same_instances, detect, train_step

# isort: split
import detectron2
from detectron2 import modeling
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.engine import DefaultPredictor
from detectron2.modeling.proposal_generator import RPN, proposal_utils
from detectron2.modeling.roi_heads import FastRCNNOutputLayers, cascade_rcnn

pytestmark = pytest.mark.filterwarnings("error::fastanchors.AccelerationWarning")


def left(model):
    rows = acceleration_report(model)
    return {(row.module.rpartition(".")[2], row.part) for row in rows if not row.taken_over}


def test_the_report():
    rows = acceleration_report(accelerate(models.model("cascade")))
    assert [(row.module, row.part, row.taken_over) for row in rows] == [
        ("model", "mask pasting", True),
        ("model.proposal_generator", "anchors", True),
        ("model.proposal_generator", "decoding and NMS", True),
        ("model.proposal_generator", "matching", True),
        ("model.roi_heads", "NMS", True),
        ("model.roi_heads.box_pooler", "pooling", True),
        ("model.roi_heads.mask_pooler", "pooling", True),
    ]


class Sharper(FastRCNNOutputLayers):
    def predict_probs(self, predictions, proposals):
        return [scores.square() for scores in super().predict_probs(predictions, proposals)]


def subclass_the_predictor(model, _):
    predictor = model.roi_heads.box_predictor
    restore(predictor).__class__ = Sharper


def hook_the_anchors(model, _):
    generator = getattr(model, "proposal_generator", model).anchor_generator
    generator.register_forward_hook(lambda _, __, levels: [type(x)(x.tensor + 3) for x in levels])


def replace_the_decoding(model, _):
    rpn = model.proposal_generator
    rpn._decode_proposals = lambda *head: [x + 3 for x in RPN._decode_proposals(rpn, *head)]


def patch_the_nms(_, monkeypatch):
    monkeypatch.setattr(proposal_utils, "batched_nms", lambda _, scores, *__: scores.argsort())


def patch_the_cascade(_, monkeypatch):
    stock = cascade_rcnn.fast_rcnn_inference
    monkeypatch.setattr(cascade_rcnn, "fast_rcnn_inference", lambda *given: stock(*given[:-1], 3))


RPN_INFERENCE = {("proposal_generator", "anchors"), ("proposal_generator", "decoding and NMS")}


@pytest.mark.parametrize(
    ("family", "customise", "named", "parts"),
    [
        ("faster", subclass_the_predictor, "Sharper", {("box_predictor", "decoding and NMS")}),
        ("faster", hook_the_anchors, "anchor_generator", {("proposal_generator", "anchors")}),
        ("faster", replace_the_decoding, "_decode_proposals", RPN_INFERENCE),
        ("faster", patch_the_nms, "batched_nms", RPN_INFERENCE),
        ("cascade", patch_the_cascade, "fast_rcnn_inference", {("roi_heads", "NMS")}),
        (
            "retinanet",
            hook_the_anchors,
            "anchor_generator",
            {("model", "anchors, decoding and NMS")},
        ),
    ],
)
def test_a_customised_part_keeps_its_code(family, customise, named, parts, monkeypatch):
    model = models.model(family)
    plain = detect(model)
    customise(model, monkeypatch)
    expected = detect(model)
    with pytest.raises(AssertionError):
        assert_same_instances(plain, expected)
    with pytest.warns(AccelerationWarning, match=named) as given:
        assert_same_instances(detect(accelerate(model)), expected)
    assert [warning.category for warning in given].count(AccelerationWarning) == 1
    assert left(model) == parts


@pytest.mark.parametrize("family", ["faster", "retinanet"])
def test_a_matcher_replaced_later_keeps_its_code(family):
    class Strict(modeling.matcher.Matcher):
        def __call__(self, ious):
            return super().__call__(ious.square())

    model, stock = accelerate(models.model(family)), models.model(family)
    for each in (model, stock):
        getattr(each, "proposal_generator", each).anchor_matcher = Strict([0.2], [0, 1])
    with pytest.warns(AccelerationWarning, match="anchor_matcher"):
        losses = train_step(model)[0]
    torch.testing.assert_close(losses, train_step(stock)[0], rtol=1e-4, atol=1e-6)


def test_a_subclass_that_changes_other_things_is_taken_over():
    class Logged(RPN):
        def losses(self, *given):
            return {**super().losses(*given), "extra": torch.tensor(0.0)}

    model = models.model("faster")
    model.proposal_generator.__class__ = Logged
    with models.stock_calls() as called:
        assert "extra" in train_step(accelerate(model))[0]
    assert "find_top_rpn_proposals" not in called
    assert type(restore(model).proposal_generator) is Logged


def test_default_predictor_with_a_checkpoint(tmp_path):
    DetectionCheckpointer(accelerate(models.model("mask")), str(tmp_path)).save("saved")
    cfg = models.config("mask", WEIGHTS=str(tmp_path / "saved.pth"))
    cfg.INPUT.MIN_SIZE_TEST = 128
    predictor = DefaultPredictor(cfg)
    photo = models.batch()[1]["image"].permute(1, 2, 0).byte().numpy()
    expected = predictor(photo)["instances"]
    accelerate(predictor.model)
    with models.stock_calls() as called:
        assert_same_instances([predictor(photo)["instances"]], [expected])
    assert len(expected) == models.CAP and "batched_nms" not in called

    load = "import sys, torch; sys.modules['fastanchors'] = None\n"
    load += "print(*torch.load(sys.argv[1])['model'])"
    keys = subprocess.check_output([sys.executable, "-c", load, cfg.MODEL.WEIGHTS], text=True)
    assert keys.split() == list(models.model("mask").state_dict())


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_stay_accelerated(clone):
    model = accelerate(models.model("faster"))
    twin = clone(model)
    assert not left(twin)
    assert_same_instances(detect(twin), detect(model))


def test_test_time_augmentation():
    cfg = models.config("mask")
    cfg.TEST.AUG.MIN_SIZES = (96, 128)
    wrapper = modeling.GeneralizedRCNNWithTTA(cfg, models.model("mask"))
    inputs = [{"image": models.batch()[0]["image"].byte(), "height": 128, "width": 160}]
    expected = detect(wrapper, inputs)
    assert_same_instances(detect(accelerate(wrapper), inputs), expected)


@pytest.fixture
def flatten(monkeypatch):
    # detectron2 0.6 imports caffe2 in export/__init__.py, and today's torch has none.
    package = ModuleType("detectron2.export")
    package.__path__ = [str(Path(detectron2.__file__).with_name("export"))]
    monkeypatch.setitem(sys.modules, package.__name__, package)
    return importlib.import_module("detectron2.export.flatten")


@pytest.mark.filterwarnings("ignore")
def test_the_old_onnx_exporter_gives_the_stock_file(flatten):
    def run(model, inputs):
        return model.inference(inputs, do_postprocess=False)

    def exported(model):
        adapter = flatten.TracingAdapter(model, [{"image": models.batch()[0]["image"]}], run)
        return runtimes.traced(adapter.eval(), adapter.flattened_inputs, opset_version=16)

    with torch.no_grad():
        stock, ours = exported(models.model("mask")), exported(accelerate(models.model("mask")))
    assert ours.SerializeToString() == stock.SerializeToString()


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("family", ["mask", "retinanet"])
def test_a_trace_holds_detectron2s_own_code(family, flatten):
    def run(model, inputs):
        return model.inference(inputs, do_postprocess=False) if family == "mask" else model(inputs)

    first, second, _ = [[{"image": item["image"]}] for item in models.batch()]
    model = accelerate(models.model(family))
    adapter = flatten.TracingAdapter(model, first, run)
    with torch.no_grad():
        traced = torch.jit.trace(adapter, adapter.flattened_inputs, check_trace=False)
        (ours,) = adapter.outputs_schema(traced(second[0]["image"]))
        (theirs,) = run(models.model(family), second)
    assert "fastanchors::" not in str(traced.inlined_graph)
    if family == "retinanet":
        ours, theirs = ours["instances"], theirs["instances"]
    ours._image_size = tuple(map(int, ours.image_size))
    assert_same_instances([ours], [theirs])


def test_the_page():
    torch.manual_seed(0)
    assert type(run_page("docs/detectron2.md").predictor.model.proposal_generator) is RPN
