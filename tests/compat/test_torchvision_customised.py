"""A customised part keeps its own code, with one warning, and the rest is taken over."""

import copy
import functools
import operator
import pickle
import re
import warnings

import pytest
import torch
import torchinfo
from torch import nn
from torchvision.models import detection
from torchvision.ops import boxes as box_ops

from fastanchors import AccelerationWarning, accelerate, acceleration_report, restore

from ..support import detectors
from ..support.watching import watched
from .test_torchvision_models import FAMILIES, assert_same_detections, step


def part_of(model, path):
    return operator.attrgetter(path)(model) if path else model


def subclassed(part):
    part.__class__ = type("Custom", (type(part),), {})


def hooked(part):
    part.register_forward_hook(lambda *_: None)


def pre_hooked(part):
    part.register_forward_pre_hook(lambda *_: None)


def given(attribute, value=None):
    """By default the method is wrapped."""

    def customise(part):
        method = getattr(part, attribute)
        setattr(part, attribute, functools.partial(method) if value is None else value)

    return customise


HEADS = ["head", "head.classification_head", "head.regression_head", "anchor_generator"]
CUSTOMISED = [
    *[
        (name, path, customise, cause)
        for name in ("retinanet", "fcos", "ssd")
        for path in HEADS
        for customise, cause in [
            (subclassed, " is a .*Custom"),
            (hooked, " has hooks"),
            (given("forward"), ".forward has been replaced"),
        ]
    ],
    *[
        (name, path, subclassed, " is a .*Custom")
        for name, paths in {
            "retinanet": ["box_coder", "proposal_matcher"],
            "fcos": ["box_coder"],
            "ssd": ["box_coder", "proposal_matcher"],
            "faster_rcnn": [
                "rpn.anchor_generator",
                "rpn.box_coder",
                "rpn.proposal_matcher",
                "roi_heads.box_coder",
                "roi_heads.proposal_matcher",
            ],
        }.items()
        for path in paths
    ],
    ("retinanet", "", given("forward"), ".forward has been replaced"),
    ("fcos", "head", lambda part: part.compile(backend="eager"), " is compiled"),
    (
        "fcos",
        "head",
        lambda part: part.register_full_backward_pre_hook(lambda *_: None),
        " has hooks",
    ),
    ("ssd", "proposal_matcher", given("allow_low_quality_matches", True), " is an SSDMatcher"),
    ("ssd", "head", pre_hooked, " has hooks"),
    ("ssd", "", given("postprocess_detections"), ".postprocess_detections"),
    ("retinanet", "", given("compute_loss"), ".compute_loss"),
    ("retinanet", "box_coder", given("decode_single"), ".decode_single"),
    ("fcos", "box_coder", given("normalize_by_size", False), " has normalize_by_size=False"),
    ("faster_rcnn", "rpn", given("filter_proposals"), ".filter_proposals"),
    ("faster_rcnn", "rpn", given("box_similarity"), ".box_similarity"),
    ("mask_rcnn", "roi_heads", given("postprocess_detections"), ".postprocess_detections"),
]


def outcome(model):
    with torch.no_grad():
        found = model.eval()(detectors.images())
        torch.manual_seed(2)
        return found, copy.deepcopy(model).train()(detectors.images(), detectors.targets())


def assert_same_outcome(actual, expected):
    assert_same_detections(actual[0], expected[0])
    torch.testing.assert_close(actual[1], expected[1], rtol=1e-4, atol=1e-6)


def messages(caught):
    return [str(item.message) for item in caught if item.category is AccelerationWarning]


@pytest.mark.parametrize(("name", "path", "customise", "cause"), CUSTOMISED)
@pytest.mark.parametrize("when", ["before", "after"])
@torch.no_grad()
def test_a_customised_part_is_named_once(name, path, customise, cause, when):
    stock, model = detectors.build(name), detectors.build(name)
    customise(part_of(stock, path))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if when == "after":
            accelerate(model)
        customise(part_of(model, path))
        if when == "before":
            accelerate(model)
        results = []
        for each in (model, stock):
            torch.manual_seed(2)
            found = each.eval()(detectors.images())
            results.append((found, each.train()(detectors.images(), detectors.targets())))
    assert_same_outcome(*results)
    (message,) = messages(caught)
    assert re.search(re.sub(r"^(rpn|roi_heads)\.?", "", path) + cause, message)
    report = acceleration_report(model)
    assert any(row.taken_over for row in report)
    reasons = {row.reason for row in report if not row.taken_over}
    assert {r for r in reasons if not r.endswith("keeps its own code")} == {
        message.split(", so")[0]
    }


def halved(function):
    return functools.wraps(function)(lambda *args: function(*args) / 2)


def first_three(function):
    return functools.wraps(function)(lambda *args: function(*args)[:3])


@pytest.mark.filterwarnings("ignore::fastanchors.AccelerationWarning")
@pytest.mark.parametrize(
    ("owner", "function", "change"),
    [
        (box_ops, "batched_nms", first_three),
        (box_ops, "nms", first_three),
        (box_ops, "clip_boxes_to_image", halved),
        (box_ops, "box_iou", halved),
        (box_ops, "box_iou", lambda _: box_ops.generalized_box_iou),
        (detection._utils.BoxCoder, "decode_single", halved),
    ],
)
@pytest.mark.parametrize("name", ["faster_rcnn", "retinanet", "ssd"])
def test_a_patch_in_torchvision_is_honoured(name, owner, function, change, monkeypatch):
    stock, model = detectors.build(name), accelerate(detectors.build(name))
    monkeypatch.setattr(owner, function, change(getattr(owner, function)))
    assert_same_outcome(outcome(model), outcome(stock))
    assert any(function in row.reason for row in acceleration_report(model))


@pytest.mark.parametrize("name", FAMILIES)
def test_replaced_eager_outputs(name):
    model = accelerate(detectors.build(name))
    model.eager_outputs = lambda losses, found: (losses, found)
    losses, found = model(detectors.images())
    assert losses == {} and len(found) == 2
    assert model.train()(detectors.images(), detectors.targets())[0]


@pytest.mark.filterwarnings("ignore::fastanchors.AccelerationWarning")
@pytest.mark.parametrize("name", FAMILIES)
def test_a_tool_that_hooks_every_module(name):
    stock, model = detectors.build(name), accelerate(detectors.build(name))
    with watched([(box_ops, "batched_nms")]) as ran:
        summary = torchinfo.summary(model, (1, 3, 96, 96), verbose=0)
    assert not ran
    assert (
        summary.total_mult_adds
        == torchinfo.summary(stock, (1, 3, 96, 96), verbose=0).total_mult_adds
    )
    assert all(row.taken_over for row in acceleration_report(model))


def test_a_hook_on_all_modules():
    model, seen = accelerate(detectors.build("retinanet")), []
    hook = nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module))
    with hook, pytest.warns(AccelerationWarning, match="global hook"):
        model(detectors.images())
    assert model.head in seen


def test_learnt_anchors_get_their_gradients():
    gradients = []
    for prepare in (restore, accelerate):
        model = prepare(detectors.build("retinanet"))
        cell = model.anchor_generator.cell_anchors[0].requires_grad_()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            step(model, detectors.images(), detectors.targets())
        gradients.append(cell.grad)
    assert gradients[0].any()
    torch.testing.assert_close(*gradients)


class Renamed(detection.RetinaNet):
    def describe(self):
        return "mine"


class FewerBoxes(detection.RetinaNet):
    def postprocess_detections(self, *args):
        found = super().postprocess_detections(*args)
        return [{key: value[:2] for key, value in image.items()} for image in found]


def of_class(kind):
    model = detectors.build("retinanet")
    model.__class__ = kind
    return model


def test_a_subclass_is_taken_over_pickled_and_given_back():
    model = pickle.loads(pickle.dumps(accelerate(of_class(Renamed))))
    assert model.describe() == "mine"
    assert all(row.taken_over for row in acceleration_report(model))
    with watched([(box_ops, "batched_nms"), (box_ops, "box_iou")]) as ran:
        actual = outcome(model)
    assert not ran
    assert type(restore(model)) is Renamed
    assert_same_outcome(actual, outcome(model))


def test_a_subclass_keeps_its_own_method():
    with pytest.warns(AccelerationWarning, match="FewerBoxes.postprocess_detections overrides"):
        model = accelerate(of_class(FewerBoxes))
    assert len(model(detectors.images())[0]["boxes"]) == 2
    taken = [row.part for row in acceleration_report(model) if row.taken_over]
    assert taken == ["anchors", "matching"]


def test_nothing_left_to_take_over():
    model = detectors.build("fcos")
    given("forward")(model)
    given("postprocess_detections")(model)
    given("compute_loss")(model)
    with pytest.raises(TypeError, match=r"nothing in this FCOS .* FCOS.forward has been replaced"):
        accelerate(model)
    assert type(model) is detection.FCOS


def test_the_report_of_a_stock_model():
    rows = acceleration_report(nn.Sequential(detectors.build("faster_rcnn")))
    assert "model.0.roi_heads: matching: accelerate has not been called" in map(str, rows)
    assert str(rows[-1]).startswith("model.0.roi_heads.box_roi_pool: pooling: ")


@pytest.mark.parametrize(("path", "method"), [("", "postprocess_detections"), ("head", "__call__")])
def test_a_class_that_is_patched_after_accelerate(path, method, monkeypatch):
    model, calls = accelerate(detectors.build("retinanet")), []
    kind = type(part_of(model, path))
    before = getattr(kind, method)
    monkeypatch.setattr(kind, method, lambda *given: calls.append(1) or before(*given))
    with pytest.warns(AccelerationWarning, match=f"{method} has been replaced in its class"):
        model(detectors.images())
    assert calls


class OwnLosses(detection.RetinaNet):
    def _losses(self, *_):
        return "mine"


def test_a_name_that_the_accelerated_class_has_too():
    stock, with_layer = detectors.build("retinanet"), detectors.build("retinanet")
    with_layer.parts = nn.Identity()
    for name, model in (("_losses", of_class(OwnLosses)), ("parts", with_layer)):
        with pytest.warns(AccelerationWarning, match=f"{name} has a name"):
            accelerate(nn.ModuleList([model, detectors.build("ssd")]))
        assert_same_outcome(outcome(model), outcome(stock))
    assert isinstance(with_layer.parts, nn.Identity)
    later = accelerate(detectors.build("retinanet"))
    later._features = torch.ones(1)
    with pytest.warns(AccelerationWarning, match="_features has a name"):
        assert_same_outcome(outcome(later), outcome(stock))


def test_a_wrapped_method_outlives_restore():
    model = accelerate(detectors.build("faster_rcnn"))
    given("postprocess_detections")(model.roi_heads)
    images = detectors.images()
    assert_same_detections(restore(model)(images), detectors.build("faster_rcnn")(images))


@pytest.mark.parametrize("name", ["faster_rcnn", "retinanet"])
def test_one_images_results_can_be_written_to(name):
    first, second = accelerate(detectors.build(name))(detectors.images())
    loss = second["scores"].square().sum()
    first["scores"].mul_(2)
    loss.backward()


@pytest.mark.parametrize(
    ("name", "path", "attribute", "value"),
    [
        ("ssd", "", "nms_thresh", 1.5),
        ("retinanet", "", "detections_per_img", -1),
        ("faster_rcnn", "rpn", "nms_thresh", 2),
        ("faster_rcnn", "roi_heads", "detections_per_img", -1),
    ],
)
def test_a_setting_that_the_engine_refuses(name, path, attribute, value):
    stock = detectors.build(name).eval()
    model = accelerate(copy.deepcopy(stock))
    for each in (stock, model):
        setattr(part_of(each, path), attribute, value)
    with torch.no_grad():
        with pytest.warns(AccelerationWarning, match="nms_thresh is outside"):
            found = model(detectors.images())
        assert_same_detections(found, stock(detectors.images()))
