"""An accelerated Mask R-CNN pastes its masks with our op."""

import pytest
import torch
from torchvision.models.detection import roi_heads

from fastanchors import AccelerationWarning, accelerate, acceleration_report

from ..support import detectors
from ..support.watching import forbidden

STOCK = [(roi_heads, "paste_masks_in_image")]
SIZES = [(150, 97), (31, 40)]


def postprocess(model, masks):
    """One image has no detections."""
    boxes = torch.tensor([[0, 0, 83, 128], [10.3, 20.7, 50.2, 40], [83, 9, 83, 30]])
    found = [{"boxes": boxes[:count], "masks": masks[:count]} for count in (3, 0)]
    return model.transform.postprocess(found, [(128, 83), (128, 165)], SIZES)


def test_masks_and_their_gradients():
    model, masks = detectors.build("mask_rcnn"), torch.rand(3, 1, 28, 28, requires_grad=True)
    expected = postprocess(model, masks)
    with forbidden(STOCK):
        actual = postprocess(accelerate(model), masks)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5)
    gradients = [
        torch.autograd.grad(x[0]["masks"].square().sum(), masks) for x in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_the_whole_model_runs_no_stock_pasting():
    with forbidden(STOCK), torch.no_grad():
        results = accelerate(detectors.build("mask_rcnn"))(detectors.images())
    assert all(found["masks"].any() for found in results)


def test_patched_pasting_runs(monkeypatch):
    model = accelerate(detectors.build("mask_rcnn"))
    monkeypatch.setattr(roi_heads, "paste_mask_in_image", lambda _, __, *size: torch.ones(size))
    with pytest.warns(AccelerationWarning, match="paste_mask_in_image has been patched"):
        assert postprocess(model, torch.zeros(3, 1, 28, 28))[0]["masks"].all()
        assert model(detectors.images())[0]["masks"].all()


@pytest.mark.parametrize("name", ["mask_rcnn", "faster_rcnn"])
def test_only_a_model_with_masks_has_the_part(name):
    parts = [row.part for row in acceleration_report(detectors.build(name))]
    assert ("mask pasting" in parts) == (name == "mask_rcnn")
