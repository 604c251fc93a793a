"""An accelerated torchvision model gives the stock model's results from a package."""

import pytest
import torch

from ..compat.test_torchvision_graphs import other_images, sparse
from ..compat.test_torchvision_models import assert_same_detections
from ..support import detectors
from ..support.layouts import to_device
from .packages import compiled


@pytest.mark.parametrize("name", ["mask_rcnn", "retinanet"])
def test_a_model(name, where):
    stock, model = [each.to(where) for each in sparse(name)]
    package = compiled(model, (detectors.images(where),))
    for images in to_device((detectors.images(), other_images()), where):
        expected = stock(images)
        assert len(expected[0]["boxes"]) > 0
        assert_same_detections(package(images), expected)


@torch.no_grad()
def test_a_dynamic_size_is_refused_where_the_model_computes_its_own():
    free = {1: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC}
    with pytest.raises(ValueError, match=r"miscompiles a convolution.*a fixed image size"):
        compiled(sparse("retinanet")[1], (detectors.images()[:1],), ([free],))
