import pytest
import torch
from mmdet.models.task_modules.assigners import MaxIoUAssigner
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.structures import InstanceData

import fastanchors

from ...support import scenes
from . import models
from .comparing import MATCHING, PREDICTION, taken_over

RCNNS = ["faster_rcnn", "faster_rcnn_c4", "mask_rcnn", "cascade_rcnn"]


def step(model, batch):
    torch.manual_seed(0)  # the samplers draw from it
    losses = model.train().loss(*batch)
    model.parse_losses(losses)[0].backward()
    return losses, {n: p.grad for n, p in model.named_parameters() if p.grad is not None}


@pytest.mark.parametrize("name", [*RCNNS, "retinanet", "ssd"])
def test_losses_and_gradients(name):
    batch = models.batch([*models.SIZES, (90, 90)])
    batch[1][2].gt_instances = batch[1][2].gt_instances[:0]
    work = MATCHING | PREDICTION if name in RCNNS else MATCHING
    model = models.build(name)
    with_objects = batch[0][:2], batch[1][:2]
    actual, expected = taken_over(model, lambda x: step(x, with_objects), work)
    assert_same_step(actual, expected)
    model.zero_grad()
    assert_same_step(step(model, batch), step(models.build(name), batch))


def assert_same_step(actual, expected):
    torch.testing.assert_close(actual[0], expected[0], atol=1e-5, rtol=1e-4)
    assert actual[1].keys() == expected[1].keys() and len(expected[1]) > 20
    for name, gradient in expected[1].items():
        assert (actual[1][name] - gradient).norm() <= 1e-3 * gradient.norm() + 1e-7, name


def assign(settings, priors, boxes, ignored=None):
    """Compares the assigner, in a model that holds it, and gives its result."""
    model = models.build("retinanet")
    model.bbox_head.assigner = MaxIoUAssigner(**settings)
    given = (
        InstanceData(priors=priors),
        InstanceData(bboxes=boxes, labels=torch.arange(len(boxes)) % 5),
        None if ignored is None else InstanceData(bboxes=ignored),
    )
    results = taken_over(model, lambda x: x.bbox_head.assigner.assign(*given), MATCHING)
    for field in ("num_gts", "gt_inds", "labels", "max_overlaps"):
        torch.testing.assert_close(*[getattr(x, field) for x in results], atol=0, rtol=0)
    return results[0]


def test_a_forced_anchor_goes_to_the_box_that_forces_it():
    priors = torch.tensor([[0.0, 0, 10, 10], [50, 50, 60, 60]])
    boxes = torch.tensor([[0.0, 0, 10, 9], [0, 0, 10, 4], [50, 50, 52, 52]])
    settings = {"pos_iou_thr": 0.7, "neg_iou_thr": 0.3, "min_pos_iou": 0.3}
    assert assign(settings, priors, boxes).gt_inds.tolist() == [2, 0]


def test_a_box_that_overlaps_no_anchor_forces_none():
    model = fastanchors.accelerate(models.build("retinanet"))
    given = (
        InstanceData(priors=torch.tensor([[0.0, 0, 10, 10], [50, 50, 60, 60]])),
        InstanceData(bboxes=torch.tensor([[30.0, 30, 30, 40]]), labels=torch.tensor([3])),
    )
    assert model.bbox_head.assigner.assign(*given).gt_inds.tolist() == [0, 0]
    assert fastanchors.restore(model).bbox_head.assigner.assign(*given).gt_inds.tolist() == [1, 1]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"min_pos_iou": 0.45},
        {"gt_max_assign_all": False},
        {"gt_max_assign_all": False, "min_pos_iou": 0.45},
        {"match_low_quality": False},
        {"neg_iou_thr": (0.1, 0.3)},
        {"neg_iou_thr": 0.8},
        {"gpu_assign_thr": 3},
        {"ignore_iof_thr": 0.5},
        {"ignore_iof_thr": 0.3, "ignore_wrt_candidates": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", [torch.clone, HorizontalBoxes])
def test_the_assigners_settings(settings, kind):
    generator = models.build("retinanet").bbox_head.prior_generator
    maps = [(16, 16), (8, 8), (4, 4), (2, 2), (1, 1)]
    priors = torch.cat(generator.grid_priors(maps, device="cpu")).round()  # so that IoUs tie
    corners = scenes.normal(scenes.seeded(0), 2, 40, 2).sigmoid()
    boxes = torch.cat([90 * corners[0], 90 * corners[0] + 60 * corners[1] ** 2 + 2], 1).round()
    crowds = torch.tensor([[20.0, 20, 70, 60], [90, 80, 120, 128]])
    settings = {"pos_iou_thr": 0.6, "neg_iou_thr": 0.3} | settings
    result = assign(settings, kind(priors), kind(boxes), kind(crowds))
    assert (result.gt_inds > 0).any() and (result.gt_inds == 0).any()
    assert (result.max_overlaps == -1).any() == ("ignore_iof_thr" in settings)
