"""Accelerated models, exported to ONNX, beside the stock models in torch."""

import pytest
import torch

import fastanchors as fa
from fastanchors.compat import yolov8
from fastanchors.compat.torchvision import Padded

from ..compat.test_torchvision_accelerate import Boxes
from ..compat.test_torchvision_models import assert_same_detections, pair
from ..support import detectors, runtimes, yolo
from ..support.runtimes import free

pytestmark = [
    runtimes.QUIET,
    pytest.mark.slow,
    pytest.mark.filterwarnings("error::fastanchors.AccelerationWarning"),
]

# In float64, 98 * (128 / 98) falls short of 128, so torchvision resizes that image to 127.
SIZES = [(2, 100, 130), (3, 121, 98), (1, 40, 150)]


def photos(count, height, width):
    return torch.rand(count, 3, height, width, generator=torch.Generator().manual_seed(count))


def assert_finds(expected, fields):
    """``fields`` has each image's rows by name. Padding may follow them."""
    found = [
        {key: fields[key][image][: fields["counts"][image]] for key in theirs}
        for image, theirs in enumerate(expected)
    ]
    assert sum(fields["counts"]) > 0
    assert_same_detections(found, expected)


def exportable_pair(name):
    stock, model = pair(name)
    for norm in (*stock.modules(), *model.modules()):
        if isinstance(norm, torch.nn.GroupNorm):
            norm.num_groups = 4  # as in a real FCOS; torch cannot export groups of one channel
    return stock, model


@pytest.mark.parametrize("name", ["mask_rcnn", "fcos", "ssd"])
def test_torchvision_with_dynamic_batch_and_image_size(name):
    stock, model = exportable_pair(name)
    exported = runtimes.export(Padded(model), (photos(*SIZES[0]),), [free(0, 2, 3)])
    for runtime in runtimes.RUNTIMES:
        run = runtimes.load(exported, runtime)
        for size in SIZES if runtime == "onnxruntime" else SIZES[::2]:  # OpenVINO has no float64
            fields = dict(zip(["boxes", "scores", "labels", "counts", "masks"], run(photos(*size))))
            with torch.no_grad():
                assert_finds(stock(list(photos(*size))), fields)


@pytest.mark.parametrize(
    ("name", "dynamic"), [("faster_rcnn", None), ("retinanet", [[free(1, 2)] * 2])]
)
def test_torchvision_with_its_own_lists(name, dynamic):
    (stock, model), images = pair(name), detectors.images()
    exported = runtimes.export(model, (images,), dynamic)
    images = [image.flip(2) for image in (images[::-1] if dynamic else images)]
    with torch.no_grad():
        expected = stock(images)
    for runtime in runtimes.RUNTIMES:
        outputs = iter(runtimes.load(exported, runtime)(images))
        assert_same_detections([dict(zip(theirs, outputs)) for theirs in expected], expected)


@pytest.mark.parametrize("name", ["yolov8n", "yolov8n-obb"])
def test_ultralytics_and_the_drop_in_nms(name):
    options = {"max_det": 30, "nc": yolo.CLASSES, "rotated": name.endswith("obb")}

    def with_nms(network):
        program = runtimes.Program(
            lambda images: yolov8.non_max_suppression(network(images), 0.1, 0.5, **options)
        )
        program.network = network
        return program

    stock = with_nms(yolo.yolo(name).model.eval())
    ours = with_nms(fa.accelerate(yolo.yolo(name)).model.eval())
    exported = runtimes.export(ours, (yolo.batch(128, 160),), [free(2, 3)])
    for runtime in runtimes.RUNTIMES:
        run = runtimes.load(exported, runtime)
        for images in yolo.batch(128, 160), yolo.batch(96, 64):
            with torch.no_grad():
                expected = stock(images)
            assert all(map(len, expected))
            torch.testing.assert_close(run(images), expected, rtol=1e-3, atol=1e-2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "with_nms"), [("yolov8n", True), ("yolo26n", False)])
def test_ultralytics_own_export_gives_the_stock_file(name, with_nms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx = runtimes.needed("onnx")
    options = {"format": "onnx", "imgsz": 128, "dynamic": True, "nms": with_nms, "simplify": False}
    stock, ours = [
        onnx.load(model.export(**options)).graph
        for model in (yolo.yolo(name), fa.accelerate(yolo.yolo(name)))
    ]
    assert ("NonMaxSuppression" if with_nms else "TopK") in {node.op_type for node in ours.node}
    assert ours.SerializeToString() == stock.SerializeToString()


@pytest.mark.filterwarnings("ignore")
def test_the_old_exporter_records_the_stock_code():
    (stock, model), (first, _) = pair("retinanet"), detectors.images()
    axes = {"input_names": ["image"], "dynamic_axes": {"image": [1, 2]}}
    exported = runtimes.traced(Boxes(model).eval(), (first,), **axes)
    (boxes,) = runtimes.load(exported, "onnxruntime")(first)
    torch.testing.assert_close(boxes, Boxes(stock)(first), rtol=1e-4, atol=2e-3)


@pytest.mark.filterwarnings("ignore")
def test_the_old_exporter_names_a_function():
    program = runtimes.Program(lambda boxes: fa.nms(boxes, boxes[:, 0], 0.5))
    with pytest.raises(RuntimeError, match="fastanchors::nms"):
        runtimes.traced(program, (torch.rand(9, 4),))
