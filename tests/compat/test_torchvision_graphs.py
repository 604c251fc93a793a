"""An accelerated detector is one graph, and can give its results in fixed shapes."""

import io

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.waits import count_waits
from fastanchors import AccelerationWarning, accelerate
from fastanchors.compat.torchvision import Padded, two_stage

from ..support import detectors
from .test_torchvision_models import assert_same_detections, pair

NAMES = ["faster_rcnn", "mask_rcnn", "retinanet", "fcos", "ssd"]
families = pytest.mark.parametrize("name", NAMES)


@pytest.fixture(autouse=True)
def fresh_compiler():
    with torch.no_grad():
        yield
    torch.compiler.reset()


def sparse(name):
    """A stock and an accelerated model whose caps stay partly empty."""
    models = pair(name)
    scores = models[0](detectors.images())[0]["scores"]
    for model in models:
        getattr(model, "roi_heads", model).score_thresh = float(scores[5:7].mean())
        if hasattr(model, "rpn"):
            model.rpn.score_thresh = 0.2
    return models


def other_images():
    return [image.flip(2) for image in detectors.images()]


def unpadded(results):
    keys = ("boxes", "scores", "labels", "masks")
    return [
        {key: getattr(results, key)[image][:count] for key in keys if len(getattr(results, key))}
        for image, count in enumerate(results.counts.tolist())
    ]


def in_order_of(found, expected):
    return [{key: image[key] for key in other} for image, other in zip(found, expected)]


@families
def test_exports_saves_and_loads(name):
    stock, model = sparse(name)
    file = io.BytesIO()
    torch.export.save(torch.export.export(model, (detectors.images(),)), file)
    program = torch.export.load(file).module()
    for images in (detectors.images(), other_images()):
        assert_same_detections(program(images), stock(images))


@families
def test_compiles_as_one_graph(name):
    stock, model = sparse(name)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for images in (detectors.images(), other_images()):
        assert_same_detections(compiled(images), stock(images))


@pytest.mark.slow
def test_a_compiled_model_sees_a_later_customisation():
    stock, model = pair("retinanet")
    compiled = torch.compile(model, backend="eager")
    compiled(detectors.images())
    for each in (stock, model):
        decode = each.box_coder.decode_single
        each.box_coder.decode_single = lambda *given, decode=decode: decode(*given) / 2
    with pytest.warns(AccelerationWarning, match="decode_single has been replaced"):
        assert_same_detections(compiled(detectors.images()), stock(detectors.images()))


@pytest.mark.parametrize("build", [pair, sparse])
@families
def test_padded_results(name, build):
    stock, model = build(name)
    results, expected = Padded(model)(detectors.images()), stock(detectors.images())
    assert results.boxes.shape == (2, detectors.CAP, 4)
    assert_same_detections(in_order_of(unpadded(results), expected), expected)
    for image, count in enumerate(results.counts.tolist()):
        assert (results.labels[image, count:] == -1).all() and not results.boxes[
            image, count:
        ].any()
        assert not any(masks[count:].any() for masks in results.masks[image : image + 1])
    assert (results.counts.min() < detectors.CAP) == (build is sparse)


@pytest.mark.parametrize("build", [pair, sparse])
@pytest.mark.parametrize("name", ["faster_rcnn", "mask_rcnn"])
def test_an_rcnn_on_a_gpus_path_waits_once(name, build, monkeypatch):
    stock, model = build(name)
    monkeypatch.setattr(two_stage, "padding_pays", lambda _: True)
    images = detectors.images()
    assert_same_detections(model(images), stock(images))
    with count_waits(model, images) as waits:
        model(images)
    assert waits.count == 1
    model.roi_heads.score_thresh = stock.roi_heads.score_thresh = 1.0
    assert_same_detections(model(images), stock(images))


class HostCopies(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function is not torch.ops.aten.lift_fresh.default
        return function(*args, **(kwargs or {}))


@families
def test_padded_results_read_no_value(name):
    """Meta tensors have none, so whatever would make a GPU wait raises an error."""
    model = Padded(accelerate(detectors.build(name)))
    model(detectors.images())
    images = detectors.images("meta")
    model.to("meta")(images)
    with HostCopies():
        assert model(images).boxes.shape == (2, detectors.CAP, 4)


@pytest.mark.gpu
@families
def test_a_cuda_graph_holds_a_padded_model(name):
    model, images = Padded(pair(name, "cuda")[1]), detectors.images("cuda")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        model(images)
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        results = model(images)
    for image, other in zip(images, other_images()):
        image.copy_(other)
    graph.replay()
    assert_same_detections(unpadded(results), unpadded(model(images)))


def test_a_padded_program_is_saved():
    model, file = Padded(pair("retinanet")[1]), io.BytesIO()
    torch.export.save(torch.export.export(model, (detectors.images(),)), file)
    results = torch.export.load(file).module()(other_images())
    assert_same_detections(unpadded(results), unpadded(model(other_images())))


def test_padding_names_what_is_in_its_way():
    images, model = detectors.images(), detectors.build("faster_rcnn")
    with pytest.raises(TypeError, match="must be an accelerated detector"):
        Padded(model)(images)
    with pytest.raises(TypeError, match="training mode"):
        Padded(accelerate(model).train())(images)
    model.eval().rpn.register_forward_hook(lambda *_: None)
    with pytest.raises(TypeError, match=r"FasterRCNN\.rpn has hooks"):
        Padded(model)(images)
    with pytest.raises(TypeError, match="keypoint_head"):
        Padded(accelerate(detectors.build("keypoint_rcnn")))(images)


def test_padded_results_without_a_cap():
    stock, model = sparse("retinanet")
    stock.detections_per_img = model.detections_per_img = None
    assert_same_detections(unpadded(Padded(model)(detectors.images())), stock(detectors.images()))
