"""What is not reproduced keeps mmdetection's code, with one warning."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from mmdet.models.dense_heads import RetinaHead, base_dense_head
from mmdet.models.losses import SeesawLoss
from mmdet.models.task_modules.assigners import ApproxMaxIoUAssigner
from mmdet.models.task_modules.coders import LegacyDeltaXYWHBBoxCoder
from mmengine.runner import save_checkpoint

import fastanchors
from fastanchors import AccelerationWarning

from . import models
from .comparing import PREDICTION, assert_same_instances, calls, predict, taken_over


def left_alone(model, call, reason):
    """Both results. There must be one warning, for ``accelerate`` and two calls together."""
    expected = call(copy.deepcopy(model))
    with pytest.warns(AccelerationWarning, match=reason) as caught:
        fastanchors.accelerate(model)
        call(model)
        with calls() as names:
            actual = call(model)
    assert [item.category for item in caught].count(AccelerationWarning) == 1
    assert names & PREDICTION
    return actual, expected


def obstacles(model):
    return {row.module: row.reason for row in fastanchors.acceleration_report(model) if row.reason}


class Halving(RetinaHead):
    def _bbox_post_process(self, results, **given):
        results.scores = results.scores / 2
        return super()._bbox_post_process(results, **given)


def seesaw(model):
    head = model.roi_head.bbox_head
    head.loss_cls, head.fc_cls = SeesawLoss(num_classes=6), torch.nn.Linear(32, 8)


CHANGES = {
    "custom_cls_channels": ("faster_rcnn", seesaw),
    "offset": ("faster_rcnn", lambda x: x.roi_head.test_cfg.nms.update(offset=1)),
    "nms_pre": ("retinanet", lambda x: x.bbox_head.test_cfg.pop("nms_pre")),
    "max_per_img": ("retinanet", lambda x: x.bbox_head.test_cfg.update(max_per_img=-1)),
    "overrides": ("retinanet", lambda x: setattr(x.bbox_head, "__class__", Halving)),
    "Legacy": ("ssd", lambda x: setattr(x.bbox_head, "bbox_coder", LegacyDeltaXYWHBBoxCoder())),
}


@pytest.mark.parametrize("reason", CHANGES)
def test_a_customised_head(reason):
    name, change = CHANGES[reason]
    change(model := models.build(name))
    assert_same_instances(*left_alone(model, predict, reason))
    ((module, given),) = obstacles(model).items()
    assert module.endswith(".bbox_head") and reason in given


@pytest.mark.parametrize("name", ["atss", "yolox"])
def test_without_nms(name):
    @torch.no_grad()
    def candidates(model):
        images, samples = models.batch()
        metas = [sample.metainfo for sample in samples]
        return model.bbox_head.predict_by_feat(
            *model(images), batch_img_metas=metas, with_nms=False
        )

    assert_same_instances(*left_alone(models.build(name), candidates, "with_nms=False"))


def test_a_least_size_in_the_original_image():
    model = models.build("retinanet")
    model.bbox_head.test_cfg.min_bbox_size = 40
    assert_same_instances(*left_alone(model, predict, "min_bbox_size above 0 with rescale"))


def test_a_head_with_its_own_prediction_has_nothing_to_take_over():
    with pytest.raises(TypeError, match=r"FoveaHead\._predict_by_feat_single overrides"):
        fastanchors.accelerate(models.build("fovea"))


def test_changes_after_accelerate_are_honoured(monkeypatch):
    model = fastanchors.accelerate(models.build("gfl"))
    before = predict(model)
    model.bbox_head.integral.project.mul_(0.5)
    with pytest.warns(AccelerationWarning, match="integral"):
        assert not torch.equal(predict(model)[0].bboxes, before[0].bboxes)

    def first_only(boxes, scores, *_):
        return torch.cat([boxes, scores[:, None]], 1)[:1], torch.tensor([0])

    model = fastanchors.accelerate(models.build("retinanet"))
    monkeypatch.setattr(base_dense_head, "batched_nms", first_only)
    with pytest.warns(AccelerationWarning, match="batched_nms has been patched"):
        assert len(predict(model)[0]) == 1


def test_the_report_names_each_stage_of_a_cascade():
    model = models.build("cascade_rcnn")
    model.roi_head.bbox_assigner[1] = ApproxMaxIoUAssigner(0.5, 0.5)
    with pytest.warns(AccelerationWarning, match="ApproxMaxIoUAssigner.assign overrides"):
        fastanchors.accelerate(model)
    assert list(obstacles(model)) == ["model.roi_head.bbox_assigner[1]"]
    taken = {row.module for row in fastanchors.acceleration_report(model) if row.taken_over}
    assert taken >= {"model.rpn_head", "model.rpn_head.assigner", "model.roi_head.bbox_assigner[2]"}


def test_copies_stay_accelerated_and_restore_gives_everything_back():
    model = models.build("faster_rcnn")
    _, expected = taken_over(model, predict)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert not obstacles(other)
        assert_same_instances(predict(other), expected)
    assert b"fastanchors" not in pickle.dumps(fastanchors.restore(model))


def test_a_checkpoint_loads_without_fastanchors(tmp_path):
    model = fastanchors.accelerate(models.build("mask_rcnn"))
    save_checkpoint({"state_dict": model.state_dict()}, str(path := tmp_path / "epoch_1.pth"))
    program = "import sys, torch; sys.modules['fastanchors'] = None; torch.load(sys.argv[1])"
    subprocess.run([sys.executable, "-c", program, path], check=True)
    models.build("mask_rcnn").load_state_dict(torch.load(path)["state_dict"])
