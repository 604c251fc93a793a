"""An accelerated Mask R-CNN pastes its masks with our op."""

import pytest
import torch

from fastanchors import AccelerationWarning, accelerate, paste_masks

from ...support import scenes
from ...support.masks import assert_same_masks, boxes_around, small_masks
from . import models

# isort: split
from detectron2.layers import mask_ops


@pytest.mark.parametrize("threshold", [0.5, 0.05])
def test_the_op_follows_detectron2s_rule(threshold):
    rng, size = scenes.seeded(0), (150, 211)
    masks, boxes = small_masks(rng, 30), boxes_around(rng, 30, size, reach=0)
    assert_same_masks(
        paste_masks(masks, boxes, size, rule="detectron2", threshold=threshold),
        mask_ops.paste_masks_in_image(masks, boxes, size, threshold),
    )


@pytest.mark.filterwarnings("error::fastanchors.AccelerationWarning")
@pytest.mark.parametrize("sized", [True, False])
def test_the_model_runs_no_stock_pasting(sized):
    inputs = [x if sized else {"image": x["image"]} for x in models.batch()]
    model = models.model("mask")
    with models.stock_calls() as stock:
        expected = models.detect(model, inputs)
    with models.stock_calls() as ours:
        models.assert_same_instances(models.detect(accelerate(model), inputs), expected)
    assert "_do_paste_mask" in stock - ours
    assert all(found.pred_masks.any() for found in expected)


def test_no_detections():
    model = accelerate(models.model("mask"))
    model.roi_heads.box_predictor.test_score_thresh = 1.0
    masks = models.detect(model)[0].pred_masks
    assert (masks.shape, masks.dtype) == ((0, 256, 160), torch.bool)


def test_patched_pasting_runs(monkeypatch):
    model = accelerate(models.model("mask"))
    monkeypatch.setattr(mask_ops, "_do_paste_mask", lambda *_, **__: (torch.ones(()), ()))
    with pytest.warns(AccelerationWarning, match="_do_paste_mask has been patched"):
        assert models.detect(model)[0].pred_masks.all()
