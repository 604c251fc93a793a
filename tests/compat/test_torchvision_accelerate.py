"""What ``accelerate`` and ``restore`` do to a model object."""

import copy
import operator
import pickle

import pytest
import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, retinanet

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
@pytest.mark.slow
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
    with pytest.raises(TypeError, match=r"nothing in this Linear can be taken over.*torchvision"):
        accelerate(nn.Linear(1, 1))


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
@pytest.mark.parametrize("wrap", [lambda model: model, nn.Sequential], ids=["alone", "inside"])
@families
@pytest.mark.torchscript
def test_scripting_names_restore(name, wrap):
    with pytest.raises(RuntimeError, match=r"restore\(model\)"):
        torch.jit.script(wrap(accelerate(detectors.build(name))))


class Boxes(nn.Module):
    def __init__(self, detector):
        super().__init__()
        self.detector = detector

    def forward(self, image):
        return self.detector([image])[0]["boxes"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["faster_rcnn", "retinanet"])
@torch.no_grad()
@pytest.mark.torchscript
def test_a_trace_is_the_stock_models(name):
    stock, (first, second) = Boxes(detectors.build(name)), detectors.images()
    model = accelerate(copy.deepcopy(stock))
    traces = [torch.jit.trace(each, first, check_trace=False) for each in (model, stock)]
    assert torch.equal(traces[0](second), traces[1](second))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.torchscript
def test_a_restored_model_scripts():
    model = restore(accelerate(detectors.build("retinanet")))
    images = detectors.images()
    expected = torch.jit.script(detectors.build("retinanet"))(images)
    torch.testing.assert_close(torch.jit.script(model)(images), expected)
