import copy

import pytest
import torch
from mmcv.ops import soft_nms
from mmdet.models.dense_heads import RPNHead
from mmengine import ConfigDict

import fastanchors

from . import models
from .comparing import assert_same_instances, predict, taken_over

FAMILIES = [name for name in models.CONFIGS if name != "fovea"]


def final_settings(model):
    return (model.roi_head if hasattr(model, "roi_head") else model.bbox_head).test_cfg


def head_of(model):
    return model.roi_head.bbox_head if hasattr(model, "roi_head") else model.bbox_head


@pytest.mark.parametrize("rescale", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_detections(name, rescale):
    actual, expected = taken_over(models.build(name), lambda model: predict(model, rescale))
    assert_same_instances(actual, expected)
    assert all(len(image) >= 40 for image in expected)


@pytest.mark.parametrize("name", FAMILIES)
def test_without_a_cap_to_hide_behind(name):
    model = models.build(name)
    final_settings(model).update(max_per_img=10_000, score_thr=0.1)
    actual, expected = taken_over(model, predict)
    assert_same_instances(actual, expected)
    final_settings(model).nms.iou_threshold = 1.0  # settings are read on every call
    assert all(len(more) > len(kept) > 20 for more, kept in zip(predict(model), expected))


@pytest.mark.parametrize("name", ["faster_rcnn", "retinanet", "fcos", "yolox"])
@pytest.mark.parametrize(
    "nms", [{"class_agnostic": True}, {"max_num": 7}, {"score_threshold": 0.4}], ids=str
)
def test_options_of_nms(name, nms):
    model = models.build(name)
    final_settings(model).max_per_img = 10_000
    before = predict(model)
    final_settings(model).nms.update(nms)
    actual, expected = taken_over(model, predict)
    assert_same_instances(actual, expected)
    assert 0 < len(expected[0]) < len(before[0])


@pytest.mark.parametrize("name", ["faster_rcnn", "retinanet", "fcos", "yolox"])
@pytest.mark.parametrize("method", ["linear", "gaussian", "naive"])
def test_soft_nms(name, method):
    model = models.build(name)
    before = predict(model)
    final_settings(model).nms = ConfigDict(type="soft_nms", method=method, min_score=0.2)
    actual, expected = taken_over(model, predict)
    assert_same_instances(actual, expected)
    assert len(expected[0]) > 10 and not torch.equal(expected[0].scores, before[0].scores)


@pytest.mark.parametrize("number", range(5))
def test_the_soft_nms_of_these_tests_is_mmcvs(golden, number):
    data = golden("mmcv_soft_nms")
    dets, kept = soft_nms(data["in_boxes"], data["in_scores"], **data.params["args"][number])
    assert torch.equal(kept, data[f"out_keep_{number}"])
    torch.testing.assert_close(dets[:, 4], data[f"out_scores_{number}"])


@pytest.mark.parametrize("name", ["faster_rcnn", "retinanet"])
@pytest.mark.parametrize(
    "change",
    [
        {"clip_border": False},
        {"means": [0.1, -0.1, 0.2, 0.0], "stds": [0.5, 0.4, 0.3, 0.2]},
        {"add_ctr_clamp": True, "ctr_clamp": 2},
    ],
    ids=str,
)
def test_options_of_the_coder(name, change):
    model = models.build(name)
    before = predict(model)
    vars(head_of(model).bbox_coder).update(change)
    actual, expected = taken_over(model, predict)
    assert_same_instances(actual, expected)
    assert not torch.equal(expected[0].bboxes, before[0].bboxes)


@pytest.mark.parametrize("name", ["retinanet", "fcos", "gfl"])
def test_a_least_size(name):
    model = models.build(name)
    before = predict(model, rescale=False)[0].bboxes
    final_settings(model).min_bbox_size = float((before[:, 2:] - before[:, :2]).amin(1).mean())
    assert_same_instances(*taken_over(model, lambda model: predict(model, rescale=False)))


@pytest.mark.parametrize("name", ["mask_rcnn", "cascade_rcnn", "retinanet", "fcos", "yolox"])
def test_no_detections(name):
    model = models.build(name)
    final_settings(model).score_thr = 1.0
    actual, expected = taken_over(model, predict)
    for ours, theirs in zip(actual, expected, strict=True):
        assert len(theirs) == 0
        torch.testing.assert_close(dict(ours.items()), dict(theirs.items()))


def test_images_with_different_numbers_of_regions():
    generator = torch.Generator().manual_seed(0)
    counts = [30, 0, 7]
    rois = torch.rand(37, 5, generator=generator) * 40 + torch.tensor([0, 0, 0, 50, 50])
    outputs = [torch.randn(37, width, generator=generator).split(counts) for width in (7, 24)]
    metas = [{"img_shape": (80, 70, 3), "scale_factor": (0.5, 0.6)}] * 3

    def call(model):
        head, settings = model.roi_head.bbox_head, final_settings(model)
        return head.predict_by_feat(rois.split(counts), *outputs, metas, settings, rescale=True)

    assert_same_instances(*taken_over(models.build("faster_rcnn"), call))


@pytest.mark.parametrize("sigmoid", [True, False])
@pytest.mark.parametrize("nms_pre", [30, -1])
def test_proposals_on_oblong_cells(sigmoid, nms_pre):
    generator = {"type": "AnchorGenerator", "scales": [4], "ratios": [0.5, 2], "center_offset": 0.5}
    head = RPNHead(
        1,
        anchor_generator=generator | {"strides": [(8, 4), (16, 8)]},
        loss_cls={"type": "CrossEntropyLoss", "use_sigmoid": sigmoid},
    )
    torch.manual_seed(0)
    maps = [(12, 9), (6, 5)]
    scores = [torch.randn(2, 2 if sigmoid else 4, *size) for size in maps]
    deltas = [0.3 * torch.randn(2, 8, *size) for size in maps]
    settings = ConfigDict(nms_pre=nms_pre, max_per_img=500, nms={"iou_threshold": 0.5})
    given = {"batch_img_metas": [{"img_shape": (48, 70)}, {"img_shape": (40, 72)}], "cfg": settings}
    assert_same_instances(*taken_over(head, lambda x: x.predict_by_feat(scores, deltas, **given)))


@pytest.mark.parametrize("name", ["faster_rcnn", "yolox"])
def test_gradients_of_detections(name):
    def gradient(model):
        images, samples = models.batch()
        found = model.predict(images.requires_grad_(), samples)[1].pred_instances
        return torch.autograd.grad(found.scores.sum() + found.bboxes.mean(), images)[0]

    actual, expected = taken_over(models.build(name), gradient)
    assert (actual - expected).norm() < 1e-3 * expected.norm()


def test_the_other_heads_give_no_gradients_like_their_originals():
    model = models.build("fcos")
    for found in taken_over(model, lambda x: x.predict(*models.batch())[0].pred_instances):
        assert not (found.scores.requires_grad or found.bboxes.requires_grad)


@pytest.mark.parametrize("name", ["faster_rcnn", "gfl"])
def test_autocast_and_inference_mode(name):
    model = fastanchors.accelerate(models.build(name))
    with torch.inference_mode(), torch.autocast("cpu", torch.float16):
        found = predict(copy.deepcopy(model))
    assert [(len(image), image.bboxes.dtype) for image in found] == [(40, torch.float32)] * 2


@torch.no_grad()
def test_a_compiled_prediction():
    torch.compiler.reset()
    model = models.build("fcos")
    images, samples = models.batch()
    given = *model(images), [sample.metainfo for sample in samples]
    expected = model.bbox_head.predict_by_feat(*given, rescale=True)
    compiled = torch.compile(
        fastanchors.accelerate(model).bbox_head.predict_by_feat, backend="eager"
    )
    assert_same_instances(compiled(*given, rescale=True), expected)
