"""An accelerated rotated R-CNN gives the stock model's proposals, detections and labels."""

from unittest import mock

import pytest
import torch

from fastanchors import AccelerationWarning, accelerate, acceleration_report, restore

from . import models  # skips without detectron2
from .models import assert_same_gradients, assert_same_instances, detect, train_step

# isort: split
from detectron2.modeling.proposal_generator import rrpn
from detectron2.modeling.roi_heads import rotated_fast_rcnn
from detectron2.structures import Instances, RotatedBoxes

# There is no rotated RoIAlign, so the pooler keeps its code. No other part may.
pytestmark = pytest.mark.filterwarnings(
    "error::fastanchors.AccelerationWarning", "ignore:.*ROIAlignRotated"
)

ROTATED = {
    "PROPOSAL_GENERATOR__NAME": "RRPN",
    "ANCHOR_GENERATOR__NAME": "RotatedAnchorGenerator",
    "ANCHOR_GENERATOR__ANGLES": ((-60, 0, 45),),
    "RPN__BBOX_REG_WEIGHTS": (1, 1, 1, 1, 2),
    "ROI_HEADS__NAME": "RROIHeads",
    "ROI_BOX_HEAD__POOLER_TYPE": "ROIAlignRotated",
    "ROI_BOX_HEAD__BBOX_REG_WEIGHTS": (10, 10, 5, 5, 20),
}
INFERENCE = {"batched_nms_rotated", "_grid_anchors", "apply_deltas"}


def model(**settings):
    return models.model("faster", **ROTATED | settings)


def batch():
    inputs = models.batch()
    for image in inputs:
        truth = image["instances"]
        low, high = truth.gt_boxes.tensor.split(2, 1)
        rows = torch.cat([(low + high) / 2, high - low, 37 * low[:, :1] % 180 - 90], 1)
        fields = {"gt_boxes": RotatedBoxes(rows), "gt_classes": truth.gt_classes}
        image["instances"] = Instances(truth.image_size, **fields)
    return inputs


@pytest.mark.parametrize("shared", [False, True], ids=["per class", "shared"])
def test_detections(shared):
    detector = model(ROI_BOX_HEAD__CLS_AGNOSTIC_BBOX_REG=shared)
    with models.stock_calls() as called:
        expected = detect(detector)
    assert called >= INFERENCE and max(map(len, expected)) == models.CAP
    with models.stock_calls() as called:
        found = detect(accelerate(detector))
    assert not called & INFERENCE and type(found[0].pred_boxes) is RotatedBoxes
    assert_same_instances(found, expected)
    assert [row.part for row in acceleration_report(detector) if not row.taken_over] == ["pooling"]
    with models.stock_calls() as called:
        detect(restore(detector))
    assert called >= INFERENCE


@pytest.mark.parametrize("setting", ["RPN__NMS_THRESH", "ROI_HEADS__NMS_THRESH_TEST"])
def test_nms_has_work_in_this_model(setting):
    with pytest.raises(AssertionError):
        assert_same_instances(detect(model(**{setting: 0.05})), detect(model()))
    assert_same_instances(
        *[detect(wrap(model(**{setting: 0.05}))) for wrap in (accelerate, restore)]
    )


def test_a_diverged_head_is_left_to_detectron2():
    ours, stock = accelerate(model()), model()
    for each in (ours, stock):
        each.proposal_generator.rpn_head.objectness_logits.bias.data[0] = -1e30
    assert_same_instances(detect(ours), detect(stock))


def test_training():
    """Forced matches are left out, since rounding decides between anchors of one IoU."""
    ours, stock = (
        accelerate(model(RPN__IOU_THRESHOLDS=(0.3, 0.45))),
        model(RPN__IOU_THRESHOLDS=(0.3, 0.45)),
    )
    for each in (ours, stock):
        each.proposal_generator.anchor_matcher.allow_low_quality_matches = False
    *expected, expected_gradients = train_step(stock, batch())
    with models.stock_calls() as called:
        *actual, actual_gradients = train_step(ours, batch())
    assert not called & {"label_and_sample_anchors", "find_top_rrpn_proposals"}
    assert expected[1]["rpn/num_pos_anchors"] > 1
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-6)
    assert_same_gradients(actual_gradients, expected_gradients)


def test_each_object_forces_an_anchor_of_its_best_iou():
    rpn = accelerate(model()).proposal_generator
    rpn._subsample_labels = lambda labels: labels
    anchors = rpn.anchor_generator([torch.empty(side, side) for side in (40, 20, 10, 5, 3)])
    truth = batch()[2]["instances"]
    (labels,), _ = rpn.label_and_sample_anchors(anchors, [truth])
    ious = rrpn.pairwise_iou_rotated(truth.gt_boxes, RotatedBoxes.cat(anchors))
    best = ious > ious.amax(1, keepdim=True) - 1e-4
    assert (best & (labels == 1)).any(1).all()
    assert (best.any(0) | (ious.amax(0) > 0.7 - 1e-4))[labels == 1].all()


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (rrpn, "batched_nms_rotated"),
        (rrpn, "pairwise_iou_rotated"),
        (rotated_fast_rcnn, "fast_rcnn_inference_single_image_rotated"),
    ],
)
def test_a_patch_is_honoured(module, name):
    with mock.patch.object(module, name, wraps=getattr(module, name)) as patched:
        with pytest.warns(AccelerationWarning, match=name):
            detector = accelerate(model())
        detect(detector)
        train_step(detector, batch())
    assert patched.called
