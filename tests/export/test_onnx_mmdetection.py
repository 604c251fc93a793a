"""An accelerated mmdetection model exports wherever the stock model does."""

import pytest
import torch

import fastanchors as fa

from ..compat.mmdetection import models
from ..support import runtimes

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def program(model, function):
    wrapper = runtimes.Program(lambda images: function(model, images))
    wrapper.model = model
    return wrapper.eval()


@torch.no_grad()
def test_the_head_outputs():
    def outputs(model, images):
        return [level for levels in model(images, mode="tensor") for level in levels]

    images, _ = models.batch()
    model = program(fa.accelerate(models.build("retinanet")), outputs)
    found = runtimes.load(runtimes.export(model, (images,)), "onnxruntime")(images.flip(3))
    expected = outputs(models.build("retinanet"), images.flip(3))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_the_old_exporter_gives_the_stock_file():
    """YOLOX is one of the few whose prediction it records to the end."""
    images, samples = models.batch(models.SIZES[:1])

    def boxes(model, images):
        return model(images, samples, mode="predict")[0].pred_instances.bboxes

    stock, ours = [
        runtimes.traced(program(model, boxes), (images,))
        for model in (models.build("yolox"), fa.accelerate(models.build("yolox")))
    ]
    assert "NonMaxSuppression" in {node.op_type for node in ours.graph.node}
    assert ours.SerializeToString() == stock.SerializeToString()
