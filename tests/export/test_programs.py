"""Accelerated torchvision models with dynamic sizes, as saved programs."""

import pytest
import torch

from fastanchors.compat.torchvision import Padded

from ..compat.test_torchvision_graphs import in_order_of, unpadded
from ..compat.test_torchvision_models import assert_same_detections
from ..support.exporting import saved_and_loaded
from ..support.runtimes import free
from .test_onnx_models import SIZES, exportable_pair, photos

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("error::fastanchors.AccelerationWarning"),
]


@torch.no_grad()
def test_a_list_of_images():
    stock, model = exportable_pair("fcos")
    example = list(photos(1, 100, 130))
    program = saved_and_loaded(model, (example,), ([free(1, 2)],)).module()
    for _, height, width in SIZES:
        images = list(photos(1, height, width))
        expected = stock(images)
        assert len(expected[0]["boxes"]) > 0
        assert_same_detections(program(images), expected)


@torch.no_grad()
def test_a_dynamic_batch_in_a_strict_export():
    stock, model = exportable_pair("mask_rcnn")
    example = photos(*SIZES[0])
    program = saved_and_loaded(Padded(model), (example,), [free(0, 2, 3)], strict=True).module()
    for size in SIZES:
        found, expected = unpadded(program(photos(*size))), stock(list(photos(*size)))
        assert len(expected[0]["boxes"]) > 0
        assert_same_detections(in_order_of(found, expected), expected)
