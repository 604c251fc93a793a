"""An accelerated mask head pastes its masks with our op."""

import pytest
import torch
from mmdet.models.roi_heads.mask_heads import FCNMaskHead
from mmengine import ConfigDict

from fastanchors import accelerate

from ...support import scenes
from ...support.masks import assert_same_masks, boxes_around
from . import models
from .comparing import assert_same_instances, predict, taken_over

PASTING = {"_do_paste_mask"}
META = {"ori_shape": (151, 203), "scale_factor": (0.7, 1.5)}


def head(**options):
    return FCNMaskHead(num_convs=0, in_channels=4, conv_out_channels=4, num_classes=3, **options)


def pasted(model, threshold, **options):
    """The masks, and the boxes afterwards. Two boxes have a side of length 0."""
    rng = scenes.seeded(0)
    logits = scenes.normal(rng, 20, 1 if model.class_agnostic else 3, 28, 28)
    boxes = boxes_around(rng, 20, (220, 140), reach=0)
    boxes[1, 2], boxes[4, 3] = boxes[1, 0], boxes[4, 1]
    settings = ConfigDict(mask_thr_binary=threshold)
    labels = torch.arange(20) % 3
    return model._predict_by_feat_single(logits, boxes, labels, META, settings, **options), boxes


@pytest.mark.parametrize("agnostic", [False, True])
@pytest.mark.parametrize(
    ("threshold", "options"),
    [(0.5, {}), (0.5, {"rescale": True}), (0.1, {"activate_map": True}), (0.01, {})],
)
def test_the_head(agnostic, threshold, options):
    model = head(class_agnostic=agnostic)
    actual, expected = taken_over(model, lambda x: pasted(x, threshold, **options), PASTING)
    assert_same_masks(actual[0], expected[0])
    assert torch.equal(actual[1], expected[1])


def test_a_negative_threshold_gives_grey_levels():
    assert torch.equal(pasted(accelerate(head()), -1)[0], pasted(head(), -1)[0])


def test_the_model():
    assert_same_instances(*taken_over(models.build("mask_rcnn"), predict, PASTING))
