"""What ``accelerate`` and ``restore`` do to a model object, and what they refuse."""

import copy
import functools
import io
import operator
import pickle

import pytest
import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import _utils, anchor_utils, retinanet

from fastanchors.compat import torchvision as compat
from fastanchors.compat.torchvision import accelerate, restore

from ..support import detectors

families = pytest.mark.parametrize("name", ["faster_rcnn", "retinanet", "fcos", "ssd"])


def classes(model):
    return [type(module) for module in model.modules()]


def assert_same_results(model, other):
    images = detectors.images()
    torch.testing.assert_close(model(images), other(images), rtol=0, atol=0)


def part_of(model, path):
    return operator.attrgetter(path)(model) if path else model


@families
def test_changes_one_model_in_place_and_restores_it(name):
    model, bystander = detectors.build(name), detectors.build(name)
    stock_classes = classes(model)
    assert accelerate(model) is model
    accelerated_classes = classes(model)
    assert accelerated_classes != stock_classes
    assert isinstance(model, type(bystander))
    assert classes(bystander) == stock_classes
    assert classes(accelerate(model)) == accelerated_classes
    model(detectors.images())

    assert restore(model) is model
    assert classes(model) == stock_classes
    assert classes(restore(model)) == stock_classes
    assert b"fastanchors" not in pickle.dumps(model)
    assert_same_results(model, bystander)


def test_restore_reaches_into_a_wrapper():
    wrapper = nn.ModuleDict({"detector": accelerate(detectors.build("ssd"))})
    assert type(restore(wrapper)["detector"]) is detection.ssd.SSD
    with pytest.raises(TypeError, match="model must be"):
        restore("ssd")


@families
def test_state_dict_is_unchanged(name):
    stock, model = detectors.build(name), accelerate(detectors.build(name))
    model(detectors.images())
    state, expected = model.state_dict(), stock.state_dict()
    assert list(state) == list(expected)
    assert state._metadata == expected._metadata
    torch.testing.assert_close(state, expected, rtol=0, atol=0)
    model.load_state_dict(expected, strict=True)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
@families
def test_copies_are_accelerated_and_independent(name, clone):
    model = accelerate(detectors.build(name))
    twin = clone(model)
    assert classes(twin) == classes(model)
    assert_same_results(twin, model)
    getattr(twin, "roi_heads", twin).detections_per_img = 3
    assert len(twin(detectors.images())[0]["boxes"]) == 3
    assert len(model(detectors.images())[0]["boxes"]) == detectors.CAP


@families
def test_follows_modes_and_dtypes(name):
    model = accelerate(detectors.build(name))
    assert all(
        loss.dim() == 0 for loss in model.train()(detectors.images(), detectors.targets()).values()
    )
    for dtype in (torch.float64, torch.float32):
        found = model.eval().to(dtype)(detectors.images(dtype=dtype))
        assert found[0]["boxes"].dtype == found[0]["scores"].dtype == dtype


@families
def test_compiles(name):
    model = accelerate(detectors.build(name))
    with torch.no_grad():
        assert_same_results(torch.compile(model, backend="eager"), model)
    torch.compiler.reset()


def test_keeps_custom_layers_and_their_hooks():
    model = detectors.build("retinanet")
    head = model.head.classification_head
    head.conv = nn.Sequential(head.conv, nn.Tanh())
    head.cls_logits.register_forward_hook(lambda _, __, output: output + 1)
    expected = model(detectors.images())
    torch.testing.assert_close(accelerate(model)(detectors.images()), expected)


def test_takes_a_new_stock_head_for_fine_tuning():
    model = accelerate(detectors.build("retinanet"))
    torch.manual_seed(0)
    model.head.classification_head = retinanet.RetinaNetClassificationHead(
        detectors.WIDTH, 6, 2, 0.5
    )
    assert model(detectors.images())[0]["labels"].max() <= 1


def test_takes_this_modules_generator_and_coder():
    model = detectors.build("retinanet")
    generator = model.anchor_generator
    model.anchor_generator = compat.AnchorGenerator(generator.sizes, generator.aspect_ratios)
    model.box_coder = compat.BoxCoder(model.box_coder.weights)
    assert_same_results(accelerate(model), accelerate(detectors.build("retinanet")))


def test_refuses_other_models():
    with pytest.raises(TypeError, match=r"model is a torch\.nn\..*Linear.*FasterRCNN.*SSD"):
        accelerate(nn.Linear(1, 1))


def subclassed(part):
    part.__class__ = type("Custom", (type(part),), {})


def hooked(part):
    part.register_forward_hook(lambda *_: None)


def pre_hooked(part):
    part.register_forward_pre_hook(lambda *_: None)


def given(attribute, value=lambda *_: None):
    return lambda part: setattr(part, attribute, value)


HEADS = ["head", "head.classification_head", "head.regression_head", "anchor_generator"]
CUSTOMISED = [
    *[
        (name, path, customise, cause)
        for name in ("retinanet", "fcos", "ssd")
        for path in HEADS
        for customise, cause in [
            (subclassed, " is a .*Custom"),
            (hooked, " has forward hooks"),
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
    ("ssd", "head", pre_hooked, " has forward hooks"),
    ("ssd", "", given("postprocess_detections"), ".postprocess_detections"),
    ("retinanet", "", given("compute_loss"), ".compute_loss"),
    ("retinanet", "box_coder", given("decode_single"), ".decode_single"),
    ("fcos", "box_coder", given("normalize_by_size", False), " has normalize_by_size=False"),
    ("faster_rcnn", "rpn", given("filter_proposals"), ".filter_proposals"),
    ("faster_rcnn", "rpn", given("box_similarity"), ".box_similarity"),
    ("mask_rcnn", "roi_heads", given("postprocess_detections"), ".postprocess_detections"),
]
CUSTOMISED_BEFORE = [
    *[(name, "", subclassed, " is a .*Custom") for name in ("faster_rcnn", "fcos", "ssd")],
    ("retinanet", "", given("forward"), ".forward"),
    ("faster_rcnn", "rpn", subclassed, " is a .*Custom"),
    ("faster_rcnn", "roi_heads", subclassed, " is a .*Custom"),
]


def named(path, cause):
    return f"^model{path and '.'}{path}{cause}"


@pytest.mark.parametrize(("name", "path", "customise", "cause"), CUSTOMISED + CUSTOMISED_BEFORE)
def test_refuses_a_customised_part_and_changes_nothing(name, path, customise, cause):
    model = detectors.build(name)
    customise(part_of(model, path))
    before = classes(model)
    with pytest.raises(TypeError, match=named(path, cause)):
        accelerate(model)
    assert classes(model) == before


@pytest.mark.parametrize(("name", "path", "customise", "cause"), CUSTOMISED)
def test_refuses_a_part_that_is_customised_later(name, path, customise, cause):
    model = accelerate(detectors.build(name))
    customise(part_of(model, path))
    with pytest.raises(TypeError, match=named(path, cause)):
        model(detectors.images())


@pytest.mark.parametrize(
    ("name", "path", "method"),
    [
        ("faster_rcnn", "roi_heads", "postprocess_detections"),
        ("faster_rcnn", "rpn", "forward"),
        ("faster_rcnn", "rpn.proposal_matcher", "__call__"),
        ("retinanet", "", "forward"),
        ("fcos", "anchor_generator", "grid_anchors"),
        ("ssd", "box_coder", "decode_single"),
    ],
)
def test_refuses_a_method_replaced_in_torchvisions_class(name, path, method, monkeypatch):
    model = detectors.build(name)
    kind, before = type(part_of(model, path)), classes(model)
    monkeypatch.setattr(kind, method, functools.wraps(getattr(kind, method))(lambda *_: None))
    with pytest.raises(TypeError, match=named(path, f".{method} has been replaced in its class")):
        accelerate(model)
    assert classes(model) == before


def test_refuses_both_kinds_of_forced_match_at_once():
    model = accelerate(detectors.build("ssd")).train()
    assert isinstance(model.proposal_matcher, _utils.SSDMatcher)
    model.proposal_matcher.allow_low_quality_matches = True
    with pytest.raises(TypeError, match="allow_low_quality_matches"):
        model(detectors.images(), detectors.targets())


@pytest.mark.parametrize(
    ("sizes", "message"), [((16, 32, 64), "box channels"), ((16, 32), "2 feature maps, got 3")]
)
def test_refuses_anchors_that_do_not_fit_the_head(sizes, message):
    model = accelerate(detectors.build("retinanet"))
    model.anchor_generator = anchor_utils.AnchorGenerator(sizes, (0.5, 1.0, 2.0))
    with pytest.raises(ValueError, match=message):
        model(detectors.images())


@pytest.mark.parametrize(
    "boxes",
    [None, [[0, 0, 5, 5]], torch.ones(4), torch.tensor([[0.0, 0, 9, 9], [5, 5, 5, 9]])],
    ids=["no targets", "list", "flat", "empty box"],
)
@families
def test_bad_targets_raise_as_they_did(name, boxes):
    targets = None if boxes is None else [{"boxes": boxes, "labels": torch.tensor([1, 1])}] * 2
    model = detectors.build(name).train()
    for prepare in (restore, accelerate):
        with pytest.raises(AssertionError, match="target"):
            prepare(model)(detectors.images(), targets)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "export",
    [
        lambda model, _: torch.jit.script(model),
        lambda model, _: torch.jit.script(nn.Sequential(model)),
        lambda model, images: torch.jit.trace(model, (images,)),
        lambda model, images: torch.onnx.export(model, (images,), io.BytesIO(), dynamo=False),
    ],
    ids=["script", "script inside", "trace", "onnx"],
)
@families
def test_export_names_restore(name, export):
    with pytest.raises(RuntimeError, match=r"restore\(model\)"):
        export(accelerate(detectors.build(name)), detectors.images())


@pytest.mark.filterwarnings("ignore")
def test_a_restored_model_scripts():
    model = restore(accelerate(detectors.build("retinanet")))
    images = detectors.images()
    expected = torch.jit.script(detectors.build("retinanet"))(images)
    torch.testing.assert_close(torch.jit.script(model)(images), expected)
