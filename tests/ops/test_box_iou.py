import math

import pytest
import torch
import torchvision
from torchvision import tv_tensors

import fastanchors
from fastanchors import reference

from ..support import backends, rotated, scenes
from ..support.counts import counted
from ..support.layouts import to_device
from ..support.parity import (
    assert_close,
    assert_identical,
    check,
    check_dtypes,
    check_exactly,
    check_layouts,
    run,
)

EACH_CHOICE = pytest.mark.parametrize("choice", rotated.CHOICES, ids=rotated.name_of)
ANTICLOCKWISE = {"rotation": "ccw_degrees"}


def two_sets(seed, rows, columns, choice, scene=scenes.clustered, frames=1):
    both = rotated.rows(scenes.seeded(seed), rows + columns, choice, scene, frames)
    return both[:rows], both[rows:]


@EACH_CHOICE
def test_every_scene(device, choice):
    for seed, scene in enumerate(scenes.SCENES):
        a, b = two_sets(seed, 30, 37, choice, scene)
        check_exactly(device, "box_iou", a.double() if seed % 4 == 3 else a, b, **choice)


@pytest.mark.parametrize("choice", rotated.UPRIGHT, ids=rotated.name_of)
@pytest.mark.parametrize("frames", [1, 2])
def test_many_rows_with_few_columns(device, choice, frames):
    """Up to half a vector of columns, the CPU puts the rows in its vectors."""
    for columns in (1, 2, 3, 4, 5, 8, 9):
        a, b = two_sets(columns, 2 * 523, columns, choice, scenes.broken, frames)
        check_exactly(device, "box_iou", a.view(2, 523, -1), b, frames=frames, **choice)
        with backends.use(backends.BASELINE):
            _, totals = counted(fastanchors.box_iou, a.float(), b.float(), frames=frames, **choice)
        assert totals["narrow matrices"] == (columns <= 2)


@pytest.mark.parametrize("choice", rotated.UPRIGHT, ids=rotated.name_of)
def test_tubes_and_plus_one(device, choice):
    for scene in (scenes.clustered, scenes.subpixel, scenes.broken):
        a, b = two_sets(1, 20, 19, choice, scene, frames=3)
        check_exactly(device, "box_iou", a, b, frames=3, plus_one=True, **choice)
        check_exactly(device, "box_iou", a[1:], b, frames=3, aligned=True, **choice)


@EACH_CHOICE
def test_batches_and_aligned_rows(device, choice):
    a, b = (x.view(3, 21, -1) for x in two_sets(2, 63, 63, choice, scenes.repeated))
    matrix = check_exactly(device, "box_iou", a, b, **choice)
    assert matrix.shape == (3, 21, 21) and matrix.max() > 0.5
    aligned = run(device, "box_iou", a, b, aligned=True, **choice)
    assert_identical(aligned, matrix.diagonal(0, 1, 2))
    assert_identical(run(device, "box_iou", a[1], b, **choice)[1], matrix[1])
    assert_identical(run(device, "box_iou", a, b[2], aligned=True, **choice)[2], aligned[2])


@pytest.mark.parametrize("choice", [rotated.UPRIGHT[0], rotated.ROTATED[0]], ids=rotated.name_of)
def test_sizes_around_vectors_and_tiles(device, choice):
    sizes = [(0, 3), (3, 0), (1, 1), (9, 7), (2, 17), (257, 3), (513, 16), (5, 1025), (3, 2049)]
    for rows, columns in sizes:
        a, b = two_sets(3, rows, columns, choice, scenes.mixed_sizes)
        assert check_exactly(device, "box_iou", a, b, **choice).shape == (rows, columns)
    check_exactly(device, "box_iou", *two_sets(4, 1030, 1030, choice), aligned=True, **choice)


@pytest.mark.parametrize("choice", [rotated.UPRIGHT[3], rotated.ROTATED[2]], ids=rotated.name_of)
def test_enough_pairs_for_threads_and_strips(device, choice):
    a, b = two_sets(5, 701, 801, choice)
    matrix = run(device, "box_iou", a, b, **choice)
    assert_identical(matrix[::25], check_exactly(device, "box_iou", a[::25], b, **choice))


@pytest.mark.parametrize("choice", [rotated.UPRIGHT[1], rotated.ROTATED[3]], ids=rotated.name_of)
def test_layouts_and_dtypes(device, choice):
    a, b = two_sets(6, 11, 18, choice)
    check_layouts(device, "box_iou", a, b, **choice)
    check_dtypes(device, "box_iou", a, b, **choice)


def test_equals_torchvision(device):
    a, b = two_sets(7, 60, 40, {})
    assert_identical(run(device, "box_iou", a, b), torchvision.ops.box_iou(a, b))
    assert_close(
        run(device, "box_iou", a, b, overlap="diou"), torchvision.ops.distance_box_iou(a, b)
    )


def test_equals_detectron2_mmcv_and_ultralytics(device, golden):
    for name, overlap, rotation in [
        ("d2_rotated_nms", "iou", "ccw_degrees"),
        ("mmcv_rotated_nms", "iou", "cw_radians"),
        ("mmcv_rotated_nms", "iof", "cw_radians"),
    ]:
        a, b = golden(name)["in_boxes"].split([100, 400])
        result = run(device, "box_iou", a, b, overlap=overlap, rotation=rotation)
        assert_close(result, golden(name)[f"out_{overlap}"], 2e-5)
    rows = golden("yolo_obb")["in_pred"][0, [0, 1, 2, 3, 7]].T
    result = run(
        device, "box_iou", rows[:60], rows[60:260], overlap="probiou", rotation="cw_radians"
    )
    assert_close(result, golden("yolo_obb")["out_probiou"], 2e-5)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([100, 100, 291, 107, -17], [100, 100, 107, 291, 73], 1),
        ([100, 100, 42, 120, -63], [100, 100, 21, 120, -63], 0.5),
        ([100, 100, 1e-6, 2000, 80], [110, 120, 300, 300, 0], 0),
        ([0.5, 0.5, 0.004, 0.002, 0], [0.502, 0.5, 0.004, 0.002, 0], 1 / 3),
        ([0, 0, 20, 4, 45], [5, 5, 20, 4, 45], 0),
        ([0, 0, 20, 4, -45], [5, 5, 20, 4, -45], 0.47759),
    ],
)
def test_pairs_that_peers_get_wrong(device, a, b, expected):
    a, b = torch.tensor([a], dtype=torch.float32), torch.tensor([b], dtype=torch.float32)
    for pair in ((a, b), (b, a)):
        result = check(device, "box_iou", *pair, **ANTICLOCKWISE)
        assert result.item() == pytest.approx(expected, abs=1e-5)


def test_a_copy_gives_exactly_1_and_a_gap_exactly_0(device):
    a = rotated.rows(scenes.seeded(8), 200, ANTICLOCKWISE, scenes.slivers)
    assert (run(device, "box_iou", a, a, aligned=True, **ANTICLOCKWISE) == 1).all()
    b, angle = a.clone(), a[:, 4].deg2rad()
    b[:, :2] += (a[:, 3:4] + 0.01) * torch.stack([angle.sin(), angle.cos()], 1)
    assert (run(device, "box_iou", a, b, aligned=True, **ANTICLOCKWISE) == 0).all()


@pytest.mark.parametrize("overlap", ["iou", "probiou"])
def test_the_four_rotations_agree(device, overlap):
    a = rotated.rows(scenes.seeded(9), 50, {"rotation": "cw_degrees"}).double()
    expected = run(device, "box_iou", a, a, overlap=overlap, rotation="cw_degrees")
    for rotation, factor in zip(rotated.ROTATIONS, (math.pi / 180, 1, -math.pi / 180, -1)):
        b = torch.cat([a[:, :4], a[:, 4:] * factor], 1)
        assert_close(
            run(device, "box_iou", b, b, overlap=overlap, rotation=rotation), expected, 1e-11
        )


def test_probiou_has_no_unit(device):
    a, b = two_sets(10, 40, 40, rotated.ROTATED[3])
    scale = torch.tensor([2.0**-14] * 4 + [1])
    small = run(device, "box_iou", a * scale, b * scale, **rotated.ROTATED[3])
    assert_identical(small, run(device, "box_iou", a, b, **rotated.ROTATED[3]))


@EACH_CHOICE
def test_a_bad_row_overlaps_nothing_and_spoils_no_gradient(device, choice):
    good = rotated.rows(scenes.seeded(11), 6, choice, scenes.concentric).double()
    bad = good.clone()
    bad[0, 0], bad[1, 2], bad[2, -1], bad[3, 1] = math.nan, math.inf, math.nan, -math.inf
    bad[4, 2] = 0 if "rotation" in choice else bad[4, 0]
    bad[5, 2:4] *= -1
    assert (check(device, "box_iou", good, bad, **choice) <= 0).all()

    def gradient(others):
        own = good.to(device, copy=True).requires_grad_()
        total = fastanchors.box_iou(own, others.to(device), **choice).sum()
        return torch.autograd.grad(total, own)

    others = good.flip(0) + 0.3
    assert_close(gradient(torch.cat([others, bad[:4]])), gradient(others))


@pytest.mark.parametrize("turn", [0, 90, 180, 30])
@pytest.mark.parametrize("rotation", ["cw_degrees", "ccw_radians"])
def test_gradients_of_parallel_boxes(turn, rotation):
    """Slopes are then 0, infinite or vast, though the overlap is smooth."""
    rng, unit = scenes.seeded(12), 1 if "degrees" in rotation else math.pi / 180
    a, b = (scenes.tensor(rng.uniform(2, 8, (12, 5)), torch.float64) for _ in range(2))
    a[:6, 4] = 0
    b[:, 4] = a[:, 4] + turn * unit

    def overlap(a, b):
        return fastanchors.box_iou(a, b, rotation=rotation, aligned=True)

    assert torch.autograd.gradcheck(
        overlap, (a.requires_grad_(), b.requires_grad_()), fast_mode=True
    )
    wide, narrow = (torch.autograd.grad(overlap(x, b.to(x)).sum(), a) for x in (a, a.float()))
    assert_close(narrow, wide, 1e-5)


def test_only_rotated_boxes_whose_hulls_meet_are_compared():
    a, b = two_sets(13, 1000, 1000, ANTICLOCKWISE, scenes.scattered)
    with backends.use(backends.BASELINE):
        result, totals = counted(fastanchors.box_iou, a, b, **ANTICLOCKWISE)
    assert (result > 0).sum() <= totals["overlaps"] < 2 * (result > 0).sum()


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (5, {}, "rotated boxes need rotation="),
        (4, ANTICLOCKWISE, r"rows of \(cx, cy, w, h, angle\)"),
        (5, {"rotation": "degrees"}, "rotation must be one of"),
        (4, {"overlap": "giou"}, "overlap must be one of"),
        (4, {"overlap": "probiou"}, "rotated boxes"),
        (5, {"overlap": "diou", **ANTICLOCKWISE}, "'diou' cannot be used with rotation"),
        (5, {"plus_one": True, **ANTICLOCKWISE}, "plus_one cannot be used with rotation"),
        (10, {"frames": 2, **ANTICLOCKWISE}, "frames must be 1 with rotation"),
    ],
)
def test_choices_that_do_not_fit_are_refused(columns, options, message):
    rows = torch.ones(3, columns)
    with pytest.raises(ValueError, match=message):
        fastanchors.box_iou(rows, rows, **options)
    with pytest.raises(ValueError, match=message):
        fastanchors.nms(rows, rows[:, 0], 0.5, **options)


def test_torchvisions_rotated_boxes_say_their_rotation():
    rows = rotated.rows(scenes.seeded(14), 20, ANTICLOCKWISE)
    boxes = tv_tensors.BoundingBoxes(rows, format="CXCYWHR", canvas_size=(99, 99))
    expected = reference.box_iou(rows, rows, **ANTICLOCKWISE)
    assert_close(fastanchors.box_iou(boxes, boxes, **ANTICLOCKWISE), expected)
    with pytest.raises(ValueError, match="rotation must be 'ccw_degrees'"):
        fastanchors.box_iou(boxes, boxes, rotation="cw_degrees")
    corner = tv_tensors.BoundingBoxes(rows, format="XYWHR", canvas_size=(99, 99))
    with pytest.raises(ValueError, match="CXCYWHR"):
        fastanchors.box_iou(corner, corner, **ANTICLOCKWISE)


def test_an_empty_vector_is_no_rows():
    assert fastanchors.box_iou(torch.tensor([]), torch.ones(3, 5), **ANTICLOCKWISE).shape == (0, 3)


@pytest.mark.parametrize("overlap", ["iou", "ios", "iof", "diou"])
@pytest.mark.parametrize(("frames", "plus_one"), [(1, False), (3, True)])
@pytest.mark.parametrize(
    ("first", "second", "aligned"),
    [
        ((40,), (2, 30), False),
        ((2, 129), (65,), False),  # past a run of the other rows, and a tile
        ((2, 600), (600,), True),
        ((0,), (5,), False),
    ],
)
def test_the_first_derivative_is_the_references_at_ties_too(
    device, monkeypatch, overlap, frames, plus_one, first, second, aligned
):
    """Whole numbers give equal edges and areas, and boxes that touch, are empty or are inverted."""
    rng = scenes.seeded(21)

    def rows(shape):
        low = rng.integers(0, 4, (*shape, frames, 2))
        sides = rng.integers(-1, 5, low.shape)
        corners = torch.cat([torch.tensor(low), torch.tensor(low + sides)], -1).double()
        for start, bad in enumerate((math.nan, math.inf, -math.inf)):
            corners.view(-1)[start::53] = bad
        return corners.flatten(-2).requires_grad_()

    a, b = rows(first), rows(second)
    options = {"overlap": overlap, "frames": frames, "plus_one": plus_one, "aligned": aligned}
    expected = reference.box_iou(a, b, **options)
    grad = scenes.normal(rng, *expected.shape).double()
    monkeypatch.setattr("fastanchors._ops.box_iou.paired_overlap", lambda *_, **__: 1 / 0)
    result = fastanchors.box_iou(a.to(device), b.to(device), **options)
    actual = torch.autograd.grad(result, (a, b), grad.to(device))
    assert_close(actual, torch.autograd.grad(expected, (a, b), grad))


@pytest.mark.parametrize("choice", rotated.UPRIGHT, ids=rotated.name_of)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_the_gradients_kernel_gives_the_same_bits_everywhere(device, choice, dtype):
    a, b = (x.to(dtype) for x in two_sets(22, 150, 70, choice, scenes.broken))
    grad = scenes.normal(scenes.seeded(23), 70, 150).T
    for of_b in (False, True):
        arguments = grad, of_b, a, b, choice.get("overlap", "iou")
        with backends.use(backends.BASELINE):
            expected = torch.ops.fastanchors._box_iou_backward(*arguments)
        actual = torch.ops.fastanchors._box_iou_backward(*to_device(arguments, device))
        assert expected.count_nonzero() > 100
        assert_identical(actual.cpu(), expected)


def test_a_box_around_one_of_denormal_area_has_no_gradient(device):
    inner = torch.tensor([[1.0, 1, 5, 6]], device=device) * 1e-23
    outer = (torch.tensor([[0.0, 0, 9, 9]], device=device) * 1e-23).requires_grad_()
    overlap = fastanchors.box_iou(inner, outer, overlap="iof")
    assert overlap.item() == 1 and not torch.autograd.grad(overlap, outer)[0].any()


def test_a_jacobian_in_one_batched_pass():
    a, b = (x.double() for x in two_sets(24, 5, 6, {}, scenes.concentric))
    actual, expected = (
        torch.autograd.functional.jacobian(module.box_iou, (a, b), vectorize=True)
        for module in (fastanchors, reference)
    )
    assert_close(actual, expected)
