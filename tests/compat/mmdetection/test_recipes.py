"""The recipes of docs/recipes.md whose originals can run here."""

from importlib.util import find_spec

import pytest
import torch
from mmengine.structures import InstanceData

import fastanchors

from ...support.pages import run_page
from . import models
from .comparing import assert_same_instances


@pytest.fixture(scope="module")
def recipes():
    return run_page("docs/recipes.md")


@torch.no_grad()
def test_fcos(recipes):
    model = models.build("fcos", small_limits=False)
    images, samples = models.batch()
    logits, distances, centerness = model(images)
    logits = [level - 4 for level in logits]  # so that the threshold decides, not the cap
    metas = [sample.metainfo for sample in samples]
    expected = model.bbox_head.predict_by_feat(logits, distances, centerness, metas)
    found = recipes.mmdet_fcos(logits, distances, centerness, models.SIZES).per_image()
    actual = [InstanceData(bboxes=x.boxes, scores=x.scores, labels=x.labels) for x in found]
    assert_same_instances(actual, expected)
    assert all(image.scores.min() < 0.05 for image in expected)


def test_the_rpns_assigner(recipes):
    maps = [(32, 40), (16, 20), (8, 10), (4, 5), (2, 3)]
    anchors = fastanchors.grid_anchors(recipes.mmdet_rpn_grid, maps)
    truth = models.batch(objects=40)[1][0].gt_instances
    assigner = models.build("faster_rcnn").rpn_head.assigner
    expected = assigner.assign(InstanceData(priors=anchors), truth).gt_inds
    assert torch.equal(recipes.mmdet_gt_inds(anchors, truth.bboxes), expected)
    torchvisions, _ = fastanchors.match_anchors(
        anchors, truth.bboxes, 0.7, 0.3, force="low_quality"
    )
    assert not torch.equal(torchvisions + 1, expected)


def test_the_page_on_mmdetection(monkeypatch):
    # mmengine calls this function, which Python 3.14 has dropped.
    monkeypatch.setattr("pkgutil.find_loader", find_spec, raising=False)
    page = run_page("docs/mmdetection.md")
    assert page.result.pred_instances.bboxes.shape[1] == 4
