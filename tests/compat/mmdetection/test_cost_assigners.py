"""The assigners of ATSS, TOOD, YOLOX and RTMDet, beside mmdetection's own."""

import pytest
import torch
from mmdet.models.dense_heads import TOODHead
from mmdet.models.task_modules import assigners
from mmengine import ConfigDict, MessageHub
from mmengine.structures import InstanceData

import fastanchors

from ...support import assignments, scenes
from ...support.watching import forbidden
from . import models
from .comparing import calls, taken_over
from .test_training import assert_same_step, step

KINDS = {
    "atss": lambda **settings: assigners.ATSSAssigner(**{"topk": 9} | settings),
    "tood": lambda **settings: assigners.TaskAlignedAssigner(**{"topk": 13} | settings),
    "yolox": assigners.SimOTAAssigner,
    "rtmdet": assigners.DynamicSoftLabelAssigner,
}
WORK = {"bbox_center_distance", "dynamic_k_matching"}


def holding(assigner):
    model = models.build("atss")
    model.bbox_head.assigner = assigner
    return model


def arguments(kind, scene, **truth):
    truth = InstanceData(bboxes=scene.boxes, labels=scene.labels, **truth)
    if kind == "atss":
        return InstanceData(priors=scene.anchors), scene.level_sizes, truth
    priors = scene.anchors if kind == "tood" else scene.points
    scores = scene.logits if kind == "rtmdet" else scene.logits.sigmoid()
    return InstanceData(priors=priors, bboxes=scene.predicted, scores=scores), truth


def compare(assigner, given):
    """Our result, which must be the stock one without the stock ``assign`` having run."""
    expected = assigner.assign(*given)
    fastanchors.accelerate(holding(assigner))
    with calls() as names:
        actual = assigner.assign(*given)
    assert "assign" not in names
    for field in ("num_gts", "gt_inds", "labels", "max_overlaps", "assign_metrics"):
        pair = [getattr(result, field, 0) for result in (actual, expected)]
        torch.testing.assert_close(*pair, atol=1e-7, rtol=1e-5)
    return actual


def scene(seed, objects=30):
    return assignments.scene(scenes.seeded(seed), (), objects, (160, 224), classes=20)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *[(kind, {}) for kind in KINDS],
        ("atss", {"topk": 32}),
        ("tood", {"topk": 3}),
        ("yolox", {"center_radius": 1.5, "candidate_topk": 20, "iou_weight": 2, "cls_weight": 4}),
        ("rtmdet", {"soft_center_radius": 1, "topk": 7, "iou_weight": 6}),
    ],
    ids=str,
)
def test_the_same_assignments(kind, settings):
    for seed in range(3):
        result = compare(KINDS[kind](**settings), arguments(kind, scene(seed)))
        assert (result.gt_inds > 0).sum() > 20


def test_soft_labels_measure_from_a_masks_center():
    given = scene(3, 6)
    masks = torch.zeros(6, 160, 224, dtype=torch.bool)
    for mask, (x, y, _, _) in zip(masks, given.boxes.clamp(min=0).long()):
        mask[y : y + 3, x : x + 3] = True
    pairs = arguments("rtmdet", given, masks=masks), arguments("rtmdet", given)
    assert not torch.equal(*[compare(KINDS["rtmdet"](), each).gt_inds for each in pairs])


@pytest.mark.parametrize("kind", KINDS)
def test_an_object_beyond_every_anchor(kind):
    far = scene(4, 1)._replace(boxes=torch.tensor([[900.0, 900, 910, 910]]))
    assert not compare(KINDS[kind](), arguments(kind, far)).gt_inds.any()


@pytest.mark.parametrize("kind", ["tood", "yolox", "rtmdet"])
def test_a_class_that_the_head_lacks_is_an_error(kind):
    given, assigner = scene(5), KINDS[kind]()
    given.labels[7] = 20
    fastanchors.accelerate(holding(assigner))
    with pytest.raises(RuntimeError, match="label must be below"):
        assigner.assign(*arguments(kind, given))


def test_ignore_regions_are_honoured():
    assigner = KINDS["atss"](ignore_iof_thr=0.5)
    crowd = InstanceData(bboxes=torch.tensor([[0.0, 0, 100, 100]]))
    fastanchors.accelerate(holding(assigner))
    assert (assigner.assign(*arguments("atss", scene(6)), crowd).gt_inds == -1).any()


@pytest.mark.parametrize("settings", [{"topk": 33}, {"alpha": 0.8}], ids=str)
def test_other_settings_keep_their_own_code(settings):
    with pytest.warns(fastanchors.AccelerationWarning, match=next(iter(settings))):
        fastanchors.accelerate(holding(KINDS["atss"](**settings)))


@pytest.mark.parametrize("name", ["atss", "gfl", "yolox", "rtmdet"])
def test_losses_and_gradients(name):
    batch = models.batch([*models.SIZES, (90, 90)])
    batch[1][2].gt_instances = batch[1][2].gt_instances[:0]
    for sample in batch[1]:
        del sample.gt_instances.masks
    assert_same_step(*taken_over(models.build(name), lambda model: step(model, batch), WORK))


@pytest.mark.filterwarnings("ignore::fastanchors.AccelerationWarning")  # of its own prediction
@pytest.mark.parametrize("epoch", [0, 4], ids=["by ATSS", "by alignment"])
def test_toods_losses_and_gradients(epoch):
    def outcome(head):
        MessageHub.get_current_instance().update_info("epoch", epoch)
        rng = scenes.seeded(7)
        scores, boxes = [], []
        for shape in ((20, 28), (10, 14)):
            scores.append(scenes.normal(rng, 1, 20, *shape).sigmoid().requires_grad_())
            cells = torch.cartesian_prod(*map(torch.arange, shape)).flip(1).repeat(1, 2)
            reach = scenes.normal(rng, len(cells), 4).exp() * torch.tensor([-2, -2, 2, 2])
            boxes.append((cells + reach).T.view(1, 4, *shape).requires_grad_())
        sizes = dict.fromkeys(("img_shape", "pad_shape"), (160, 224))
        losses = head.loss_by_feat(scores, boxes, [arguments("tood", scene(7))[1]], [sizes])
        assert all(sum(loss) > 0 for loss in losses.values())
        return losses, torch.autograd.grad(sum(map(sum, losses.values())), scores + boxes)

    training = ConfigDict(
        initial_epoch=4,
        initial_assigner={"type": "ATSSAssigner", "topk": 9},
        assigner={"type": "TaskAlignedAssigner", "topk": 13},
        alpha=1,
        beta=6,
        allowed_border=-1,
        pos_weight=-1,
    )
    anchors = {"type": "AnchorGenerator", "ratios": [1], "scales": [4], "strides": [8, 16]}
    loss = {"type": "QualityFocalLoss", "use_sigmoid": True, "activated": True}
    losses = {"loss_cls": loss, "loss_bbox": {"type": "GIoULoss"}}
    head = TOODHead(20, 32, anchor_generator=anchors, **losses, train_cfg=training)
    expected = outcome(head)
    with forbidden([(type(KINDS[kind]()), "assign") for kind in ("atss", "tood")]):
        actual = outcome(fastanchors.accelerate(head))
    torch.testing.assert_close(actual, expected)
