"""An accelerated detectron2 model gives the stock model's detections, losses and gradients."""

import pytest
import torch

from fastanchors import accelerate, restore

from . import models
from .models import FAMILIES, assert_same_gradients, assert_same_instances, detect, train_step

pytestmark = pytest.mark.filterwarnings("error::fastanchors.AccelerationWarning")

INFERENCE = {"batched_nms", "_grid_anchors", "apply_deltas"}


def pair(family, **settings):
    return accelerate(models.model(family, **settings)), models.model(family, **settings)


@pytest.mark.parametrize("family", FAMILIES)
def test_detections(family):
    model = models.model(family)
    with models.stock_calls() as called:
        expected = detect(model)
    assert called >= INFERENCE
    with models.stock_calls() as called:
        assert_same_instances(detect(accelerate(model)), expected)
    # A cascade's predictors decode the boxes for its next stage.
    assert called & INFERENCE == ({"apply_deltas"} if family == "cascade" else set())
    assert max(map(len, expected)) == models.CAP
    with models.stock_calls() as called:
        detect(restore(model))
    assert called >= INFERENCE


@pytest.mark.parametrize(
    ("family", "setting"),
    [
        ("faster", "RPN__NMS_THRESH"),
        ("faster_c4", "RPN__NMS_THRESH"),
        ("faster", "ROI_HEADS__NMS_THRESH_TEST"),
        ("cascade", "ROI_HEADS__NMS_THRESH_TEST"),
        ("retinanet", "RETINANET__NMS_THRESH_TEST"),
    ],
)
def test_nms_has_work_in_these_models(family, setting):
    without = models.model(family, **{setting: 1.0})
    without.load_state_dict(models.model(family).state_dict())
    with pytest.raises(AssertionError):
        assert_same_instances(detect(without), detect(models.model(family)))


@pytest.mark.parametrize(
    ("family", "path", "value"),
    [
        ("faster", "proposal_generator.min_box_size", 24.0),
        ("faster", "proposal_generator.post_nms_topk", {False: 10**9}),  # so counts differ
        ("faster", "proposal_generator.post_nms_topk", {False: -5}),
        ("faster", "proposal_generator.pre_nms_topk", {False: 0}),
        ("faster", "proposal_generator.nms_thresh", 1.5),
        ("faster", "proposal_generator.anchor_generator.offset", 0.5),
        ("faster", "roi_heads.box_predictor.test_topk_per_image", -1),
        ("faster", "roi_heads.box_predictor.test_topk_per_image", 10**9),
        ("faster", "roi_heads.box_predictor.test_score_thresh", 0),
        ("faster", "roi_heads.box_predictor.box2box_transform.scale_clamp", 0.1),
        ("mask", "roi_heads.box_predictor.test_score_thresh", 1),
        ("mask_c4", "proposal_generator.min_box_size", 1000),
        ("cascade", "proposal_generator.min_box_size", 95),  # the last image has no proposal
        ("cascade", "roi_heads.box_predictor.2.test_nms_thresh", 0.2),
        ("cascade", "roi_heads.box_predictor.2.test_nms_thresh", 2),
        ("retinanet", "test_topk_candidates", 3),
        ("retinanet", "test_score_thresh", 0.4),
        ("retinanet", "max_detections_per_image", 0),
        ("retinanet", "box2box_transform.weights", (2, 3, 4, 5)),
    ],
)
def test_settings_are_read_on_every_call(family, path, value):
    model, stock = pair(family)
    detect(model)
    for owner in (model, stock):
        *owners, name = path.split(".")
        for step in owners:
            owner = getattr(owner, step)
        assert hasattr(owner, name)
        setattr(owner, name, value)
    assert_same_instances(detect(model), detect(stock))


def test_cell_anchors_written_in_place():
    model, stock = pair("retinanet")
    detect(model)
    for each in (model, stock):
        next(iter(each.anchor_generator.cell_anchors)).data.mul_(0.7)
    assert_same_instances(detect(model), detect(stock))


def test_boxes_shared_by_the_classes():
    model, stock = pair("faster", ROI_BOX_HEAD__CLS_AGNOSTIC_BBOX_REG=True)
    assert_same_instances(detect(model), detect(stock))


def test_the_sigmoid_scores_of_later_revisions():
    model, stock = pair("faster")
    model.roi_heads.box_predictor.use_sigmoid_ce = True
    stock.roi_heads.box_predictor.predict_probs = lambda head, regions: (
        head[0].sigmoid().split([len(image) for image in regions])
    )
    assert_same_instances(detect(model), detect(stock))


@pytest.mark.parametrize("family", ["faster", "retinanet"])
def test_under_torch_compile(family):
    model, stock = pair(family)
    for each in (model, stock):
        each.backbone.forward = torch.compiler.disable(each.backbone.forward)  # to save time
    assert_same_instances(detect(torch.compile(model, backend="eager")), detect(stock))


def test_a_head_with_too_many_anchors_is_still_an_error():
    for model in pair("faster"):
        head = model.proposal_generator.rpn_head
        head.objectness_logits, head.anchor_deltas = (
            torch.nn.Conv2d(8, 6, 1),
            torch.nn.Conv2d(8, 24, 1),
        )
        with pytest.raises(RuntimeError, match="must match the size"):
            detect(model)


@torch.no_grad()
def test_proposals_and_kept_rows():
    """What users read who take a model apart, as for region features."""
    outputs = []
    for model in pair("faster"):
        images = model.preprocess_image(models.batch())
        features = model.backbone(images.tensor)
        regions, losses = model.proposal_generator(images, features)
        heads, boxes = model.roi_heads, [image.proposal_boxes for image in regions]
        pooled = heads.box_pooler([features[name] for name in heads.box_in_features], boxes)
        _, kept = heads.box_predictor.inference(
            heads.box_predictor(heads.box_head(pooled)), regions
        )
        assert [len(image) for image in regions] == [60] * 3 and losses == {}
        outputs.append(([x.tensor for x in boxes], [x.objectness_logits for x in regions], kept))
    torch.testing.assert_close(*outputs, rtol=0, atol=1e-4)


@pytest.mark.parametrize("family", ["mask", "cascade", "retinanet"])
def test_autocast(family):
    """bfloat16 scores tie, and ties go either way, so only the best score is compared."""
    model, stock = pair(family)
    with torch.autocast("cpu"):
        for ours, theirs in zip(detect(model), detect(stock)):
            assert ours.scores[0].item() == pytest.approx(theirs.scores[0].item(), abs=0.02)


@pytest.mark.parametrize("family", ["faster", "mask_c4", "cascade", "retinanet"])
def test_gradients_of_detections(family):
    # The stock RetinaNet takes its sigmoids in place, and has no gradient for a larger batch.
    inputs = models.batch()[: 1 if family == "retinanet" else None]
    model, stock = pair(family)
    for each in (model, stock):
        found = [result["instances"] for result in each(inputs)]
        sum(x.scores.square().sum() + x.pred_boxes.area().sum() / 1e4 for x in found).backward()
    expected = models.gradients(stock)
    assert any("bbox_pred" in name and value.any() for name, value in expected.items())
    assert_same_gradients(models.gradients(model), expected)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *[(family, {}) for family in FAMILIES],
        ("faster", {"RPN__BOUNDARY_THRESH": 0, "RPN__BBOX_REG_LOSS_TYPE": "giou"}),
    ],
)
def test_training(family, settings):
    model, stock = pair(family, **settings)
    with models.stock_calls() as called:
        *expected, expected_gradients = train_step(stock)
    assert "set_low_quality_matches_" in called
    with models.stock_calls() as called:
        *actual, actual_gradients = train_step(model)
    assert not called & {"label_and_sample_anchors", "label_anchors", "batched_nms"}
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-6)
    assert_same_gradients(actual_gradients, expected_gradients)


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize(
    ("thresholds", "labels"),
    [([0.4, 0.5], [0, -1, 1]), ([0.5], [0, 1]), ([0.1, 0.3, 0.3, 0.6], [-1, 0, 1, -1, 1])],
)
def test_every_anchors_label_and_box(thresholds, labels, force):
    outputs = []
    for model in pair("retinanet"):
        model.anchor_matcher = type(model.anchor_matcher)(thresholds, labels, force)
        anchors = model.anchor_generator([torch.empty(side, side) for side in (20, 10, 5, 3, 2)])
        outputs.append(model.label_anchors(anchors, [x["instances"] for x in models.batch()]))
    torch.testing.assert_close(*outputs, rtol=0, atol=0)


def spoil(model, layer, value):
    """One channel of the layer gives ``value``, or with None, its first row alone is NaN."""
    if value is None:
        first = torch.tensor([0])
        model.get_submodule(layer).register_forward_hook(
            lambda _, __, output: output.index_fill(0, first, torch.nan)
        )
    else:
        model.get_submodule(layer).bias.data[0] = value
    return model


RPN_FAULTS = [
    ("proposal_generator.rpn_head.objectness_logits", torch.nan),
    ("proposal_generator.rpn_head.objectness_logits", torch.inf),
    ("proposal_generator.rpn_head.anchor_deltas", torch.nan),
    ("proposal_generator.rpn_head.anchor_deltas", 1e38),  # only the box overflows
]


@pytest.mark.parametrize(("layer", "value"), RPN_FAULTS)
def test_divergence_raises_in_training(layer, value):
    for model in pair("faster"):
        with pytest.raises(FloatingPointError, match="Training has diverged"):
            train_step(spoil(model, layer, value))


@pytest.mark.parametrize(
    ("family", "layer", "value"),
    [
        *[("faster", *fault) for fault in RPN_FAULTS],
        ("faster", "roi_heads.box_predictor.bbox_pred", torch.nan),
        ("faster", "roi_heads.box_predictor.cls_score", None),
        ("cascade", "roi_heads.box_predictor.2.bbox_pred", None),
        ("retinanet", "head.cls_score", torch.nan),
    ],
)
def test_bad_values_at_inference(family, layer, value):
    assert_same_instances(*[detect(spoil(model, layer, value)) for model in pair(family)])


def test_retinanet_still_refuses_to_return_a_nan_box():
    for model in pair("retinanet"):
        with pytest.raises(AssertionError, match="infinite or NaN"):
            detect(spoil(model, "head.bbox_pred", None))
