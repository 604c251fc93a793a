"""The training halves of the ssd.pytorch and RetinaFace drop-ins."""

import math

import numpy as np
import pytest
import torch
from torchvision.ops import box_convert, box_iou

from benchmarks.peers import multibox as dense
from fastanchors import AnchorGrid, reference
from fastanchors.compat import retinaface, ssd

from ..support.layouts import to_device
from ..support.parity import assert_close, assert_identical

VARIANCES = [0.1, 0.2]
PRIORS = reference.grid_anchors(AnchorGrid.retinaface(96, [[16, 32], [48, 64]], [8, 16]))
SHARED = "point_form center_size intersect jaccard match encode decode log_sum_exp nms MultiBoxLoss"


def scene(seed, faces, counts=(1, 30, 6)):
    """Objects from tiny to large, so that some are hard and some want the same prior."""
    generator = torch.Generator().manual_seed(seed)
    targets = []
    for count in counts:
        draw = torch.rand(count, 15, generator=generator)
        boxes = box_convert(
            torch.cat([draw[:, :2], 0.03 * 15 ** draw[:, 2:3] * (1 + draw[:, 3:5])], 1),
            "cxcywh",
            "xyxy",
        )
        labels = (draw[:, 14:] > 0.3) * 2 - 1 if faces else (draw[:, 14:] * 5).floor() - 1
        targets.append(torch.cat([boxes, draw[:, 4 : 14 if faces else 4], labels], 1))
    widths = (4, 2, 10) if faces else (4, 5)
    return [torch.randn(len(counts), len(PRIORS), k, generator=generator) for k in widths], targets


def our_losses(outputs, targets, ratio=3, threshold=0.35):
    settings = (outputs[1].shape[2], threshold, True, 0, True, ratio, 0.5, False)
    if len(outputs) == 3:
        return retinaface.MultiBoxLoss(*settings)(outputs, PRIORS, targets)
    return ssd.MultiBoxLoss(*settings)((*outputs, PRIORS.repeat(2, 1)), targets)


def with_gradients(function, outputs):
    leaves = [output.clone().requires_grad_() for output in outputs]
    losses = function(leaves)
    return [torch.stack(losses), *torch.autograd.grad(sum(losses), leaves)]


kinds = pytest.mark.parametrize("faces", [False, True], ids=["ssd", "retinaface"])


@kinds
@pytest.mark.parametrize(
    ("seed", "ratio", "threshold"),
    [(0, 3, 0.5), (1, 7, 0.35), (2, 2.5, 0.1), (3, 999, 0.5), (4, 0, 0.5)],
)
def test_losses_and_gradients(device, faces, seed, ratio, threshold):
    outputs, targets = scene(seed, faces)
    expected = with_gradients(lambda x: dense.losses(x, PRIORS, targets, threshold, ratio), outputs)
    actual = with_gradients(
        lambda x: our_losses(x, targets, ratio, threshold), to_device(outputs, device)
    )
    assert_close(actual, expected, 1e-5)


def test_the_dense_matching_is_the_originals(golden):
    data = golden("ssd_match")
    objects = torch.cat([data["in_truths"], data["in_labels"][:, None]], 1)
    rows, counts = dense.match(0.5, objects, data["in_priors"], 0)
    assert_identical((rows[:, 4].long() + 1) * counts, data["out_conf_t"])
    assert_close(dense.encode_boxes(rows, data["in_priors"]), data["out_loc_t"])


def test_a_loss_by_hand():
    priors = torch.tensor([[0.25, 0.25, 0.5, 0.5], [0.75, 0.75, 0.5, 0.5], [0.75, 0.25, 0.5, 0.5]])
    deltas, logits = (
        torch.full((1, 3, 4), 2.0),
        torch.tensor([[[0.0, 0], [0, -9], [0, math.log(3)]]]),
    )
    criterion = ssd.MultiBoxLoss(2, 0.5, True, 0, True, 1, 0.5, False)
    losses = criterion((deltas, logits, priors), [torch.tensor([[0, 0, 0.5, 0.5, 0]])])
    assert [float(loss) for loss in losses] == pytest.approx([4 * 1.5, math.log(2) + math.log(4)])


@kinds
def test_images_without_objects(faces):
    outputs, targets = scene(5, faces)
    alone = our_losses([output[1:2] for output in outputs], targets[1:2])
    assert_close(our_losses(outputs, [torch.tensor([]), targets[1], targets[2][:0]]), alone)
    assert [float(loss) for loss in our_losses(outputs, [targets[0][:0]] * 3)] == [0] * len(outputs)


@kinds
def test_half_precision_outputs_give_float32_losses(faces):
    outputs, targets = scene(6, faces)
    narrow = [output.bfloat16() for output in outputs]
    assert_close(our_losses(narrow, targets), our_losses([x.float() for x in narrow], targets))


@kinds
def test_divergence_shows(faces):
    outputs, targets = scene(7, faces, counts=(3,))
    outputs[1][0, ~dense.match(0.35, targets[0], PRIORS, 0)[1]] = torch.nan
    assert our_losses(outputs, targets)[1].isnan()
    targets[0][1, 2] = torch.nan
    with pytest.raises(ValueError, match="targets must be finite"):
        our_losses(outputs, targets)


@kinds
def test_wrong_shapes_are_named(faces):
    outputs, targets = scene(8, faces)
    with pytest.raises(ValueError, match="each prediction must be"):
        our_losses(outputs, targets[:2])
    with pytest.raises(ValueError, match="each image's targets must be"):
        our_losses(outputs, [table[:, 1:] for table in targets])


@pytest.mark.parametrize("seed", range(8))
def test_retinafaces_match(device, seed):
    (objects,) = scene(seed, True, counts=(40,))[1]
    rows, counts = dense.match(0.35, objects, PRIORS, 0.2)
    assert not torch.equal(counts, dense.match(0.35, objects, PRIORS, 0)[1])
    filled = [torch.full((2, len(PRIORS), *k), 7.0, device=device) for k in ([4], [], [10])]
    given, priors = to_device([objects, PRIORS], device)
    retinaface.match(
        0.35, given[:, :4], priors, VARIANCES, given[:, 14], given[:, 4:14], *filled, 1
    )
    expected = (
        dense.encode_boxes(rows, PRIORS),
        rows[:, 14] * counts,
        dense.encode_points(rows[:, 4:14], PRIORS),
    )
    assert_close([table[1] for table in filled], expected, 1e-5)
    assert all((table[0] == 7).all() for table in filled)


def test_an_image_with_hard_faces_alone_is_background():
    filled = [torch.ones(1, len(PRIORS), *k) for k in ([4], [], [10])]
    face = torch.tensor([[0.5, 0.5, 0.56, 0.56]])
    retinaface.match(0.1, face, PRIORS, VARIANCES, torch.ones(1), torch.ones(1, 10), *filled, 0)
    assert 0.1 < box_iou(face, ssd.point_form(PRIORS)).max() < 0.2
    assert not any(table.any() for table in filled)


def test_the_small_utilities():
    assert set(SHARED.split()) <= {*ssd.__all__} & {*retinaface.__all__}
    a, b = (
        torch.tensor([[0.0, 0, 4, 2], [0, 0, 0.5, 0.5]]),
        torch.tensor([[2.0, 1, 6, 9], [0, 0, 1, 1]]),
    )
    assert ssd.center_size(a)[0].tolist() == [2, 1, 4, 2]
    assert ssd.intersect(a, b).tolist() == [[2, 1], [0, 0.25]]
    assert retinaface.matrix_iof(a.numpy(), b.numpy()).tolist() == [[0.25, 0.125], [0, 0.25]]
    assert_identical(torch.from_numpy(retinaface.matrix_iou(a.numpy(), b.numpy())), box_iou(a, b))
    assert retinaface.matrix_iof(np.zeros((0, 4)), np.array([[0, 0, 9, 9]])).shape == (0, 1)
    sums = ssd.log_sum_exp(torch.tensor([[0.0, 0], [500, 500]]))
    assert_close(sums, torch.tensor([[0.0], [500]]) + math.log(2))
    points = torch.rand(len(PRIORS), 10, generator=torch.Generator().manual_seed(0))
    deltas = retinaface.encode_landm(points, PRIORS, VARIANCES)
    assert_close(retinaface.decode_landm(deltas, PRIORS, VARIANCES), points)
