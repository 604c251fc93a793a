import math

import numpy as np
import pytest
import torch
import torchvision

import fastanchors
from fastanchors import reference

from ..support import problems, scenes
from ..support.parity import assert_identical, check, check_dtypes, check_layouts, run


def detected(seed, n, scene=scenes.clustered, frames=1, order=scenes.distinct):
    rng = scenes.seeded(seed)
    return scenes.boxes(rng, n, scene, frames), scenes.scores(rng, n, order=order)


@pytest.mark.parametrize("scene", scenes.SCENES, ids=scenes.name_of)
def test_every_scene(device, scene):
    for seed, threshold in enumerate([0.0, 0.1, 0.5]):
        check(device, "nms", *detected(seed, 450, scene), threshold)
    check(device, "nms", *detected(3, 450, scene), 0.3, plus_one=True)


@pytest.mark.parametrize("scene", scenes.SCENES, ids=scenes.name_of)
def test_every_scene_as_tubes(device, scene):
    check(device, "nms", *detected(4, 300, scene, frames=3), 0.1)
    check(device, "nms", *detected(5, 300, scene, frames=2), 0.4, plus_one=True)


@pytest.mark.parametrize("order", scenes.ORDERS, ids=scenes.name_of)
def test_every_order_of_scores(device, order):
    inputs = detected(6, 700, order=order)
    check(device, "nms", *inputs, 0.4)
    check(device, "nms", *inputs, 0.4, max_output=30)
    check(device, "nms", *inputs, 0.4, top_k=250, score_threshold=0.0)


@pytest.mark.parametrize("threshold", [0.02, 0.25, 0.45, 0.5, 0.7, 0.95])
@pytest.mark.parametrize(("plus_one", "dtype"), [(False, torch.float32), (True, torch.float64)])
def test_ious_next_to_the_threshold(device, threshold, plus_one, dtype):
    rng = scenes.seeded(7)
    boxes = scenes.threshold_pairs(rng, 200, threshold, plus_one, dtype)
    kept = check(device, "nms", boxes, scenes.scores(rng, 400), threshold, plus_one=plus_one)
    assert 220 < len(kept) < 380


@pytest.mark.parametrize("frame", range(3))
def test_tubes_that_meet_in_one_frame_only(device, frame):
    rng = scenes.seeded(8)
    tubes = torch.stack([scenes.boxes(rng, 400, scenes.scattered) * 9 for _ in range(3)], dim=1)
    tubes[200:, frame] = tubes[:200, frame]
    tubes[::3, frame - 1] = 0
    kept = check(device, "nms", tubes.flatten(1), scenes.scores(rng, 400), 0.33)
    assert len(kept) <= 200


@pytest.mark.parametrize("seed", range(40))
def test_random_options(device, seed):
    rng = scenes.seeded(9, seed)
    n, frames = int(2 ** rng.uniform(3, 9.5)), problems.pick(rng, 1, 1, 1, 2, 5)
    boxes = scenes.boxes(rng, n, problems.pick(rng, *scenes.SCENES), frames)
    check(
        device,
        "nms",
        boxes.double() if rng.random() < 0.25 else boxes,
        scenes.scores(rng, n, order=problems.pick(rng, *scenes.ORDERS)),
        problems.pick(rng, 0, 1e-30, 0.25, 1 / 3, 0.6, fastanchors.just_below(1), 1, rng.random()),
        score_threshold=problems.maybe(rng, 0.3, 0.25),
        top_k=problems.maybe(rng, 0.3, rng.integers(n + 9)),
        max_output=problems.maybe(rng, 0.5, rng.integers(n // 2)),
        plus_one=rng.random() < 0.3,
    )


def test_sizes_around_vectors_and_words(device):
    for n in [0, 1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 129, 255, 257]:
        check(device, "nms", *detected(n, n), 0.4)


@pytest.mark.parametrize("scene", [scenes.clustered, scenes.repeated], ids=scenes.name_of)
def test_a_cap_gives_a_prefix(device, scene):
    inputs = detected(10, 1500, scene, order=scenes.tied)
    kept = check(device, "nms", *inputs, 0.3)
    for cap in (0, 1, 4, 64, len(kept) - 1, len(kept), len(kept) + 1, 2**63 - 1):
        assert_identical(run(device, "nms", *inputs, 0.3, max_output=cap), kept[:cap])


def test_more_candidates_than_one_block(device):
    """The best box removes nearly all, so the last ones in order decide the result."""
    boxes, scores = detected(11, 4500, order=scenes.descending)
    boxes[:4000] = boxes[0]
    kept = check(device, "nms", boxes, scores, 0.5)
    assert kept.max() > 4096
    assert_identical(run(device, "nms", boxes, scores, 0.5, max_output=99), kept[:99])
    check(device, "nms", boxes, scores, 0.5, top_k=4200)


@pytest.mark.large
@pytest.mark.parametrize("scene", scenes.SCENES[:6], ids=scenes.name_of)
def test_equals_torchvision_on_thousands(device, scene):
    inputs = detected(12, 4000, scene)
    for threshold in (0.125, 0.625):
        expected = torchvision.ops.nms(*inputs, threshold)
        assert_identical(run(device, "nms", *inputs, threshold), expected)


@pytest.mark.large
@pytest.mark.parametrize("scene", scenes.SCENES, ids=scenes.name_of)
def test_enough_boxes_for_layers_and_quantiles(device, scene):
    plus_one = scene in (scenes.subpixel, scenes.lattice, scenes.slivers)
    check(device, "nms", *detected(18, 5000, scene), 0.05, plus_one=plus_one)
    check(device, "nms", *detected(19, 5000, scene, frames=2), 0.1, plus_one=plus_one)


@pytest.mark.large
def test_a_million_boxes(device):
    """Copies of one scene of whole numbers, too far apart to touch."""
    rng = scenes.seeded(13)
    boxes, scores = scenes.boxes(rng, 400, scenes.lattice), scenes.scores(rng, 400)
    steps = torch.arange(50.0) * 32
    shifts = torch.cartesian_prod(steps, steps).repeat(1, 2)
    kept = run(device, "nms", (shifts[:, None] + boxes).flatten(0, 1), scores.repeat(2500), 0.3)
    expected = reference.nms(boxes, scores, 0.3)[:, None] + 400 * torch.arange(2500)
    assert_identical(kept, expected.flatten())


def test_layouts_and_dtypes(device):
    boxes, scores = detected(14, 260, frames=2)
    check_layouts(device, "nms", boxes[:, :4].clone(), scores, 0.3)
    check_layouts(device, "nms", boxes, scores, 0.3)
    check_dtypes(device, "nms", boxes[:, :4].clone(), scores, 0.1)
    check(device, "nms", boxes[:1].expand(260, 8), scores[:1].expand(260), 0.3)


def test_float64_is_never_narrowed(device):
    boxes = torch.tensor([[0, 0, 1, 1], [0, 0, 0.5 + 1e-12, 1]], dtype=torch.float64)
    scores = torch.tensor([1, 1 + 1e-12], dtype=torch.float64)
    assert check(device, "nms", boxes, scores, 0.5).tolist() == [1]


@pytest.mark.parametrize("scale", [1e-300, 1e-162, 1e-50, 1e50, 5e152, 1e300])
def test_float64_beyond_the_range_of_float32(device, scale):
    boxes, scores = detected(15, 300)
    check(device, "nms", boxes.double() * scale, scores.double() * scale, 0.3)


def test_the_score_threshold_is_strict(device):
    boxes = torch.zeros(3, 4)
    scores = torch.tensor([0.3, -math.inf, math.inf])
    for threshold, kept in [
        (None, [2, 0, 1]),
        (-math.inf, [2, 0]),
        (fastanchors.just_below(0.3), [2, 0]),
        (0.3, [2]),
        (math.inf, []),
    ]:
        assert check(device, "nms", boxes, scores, 0.5, score_threshold=threshold).tolist() == kept


def test_a_zero_threshold_while_denormals_are_flushed(device):
    torch.set_flush_denormal(True)
    try:
        kept = run(device, "nms", torch.zeros(2, 4), torch.tensor([0.0, 1]), 0.5, score_threshold=0)
    finally:
        torch.set_flush_denormal(False)
    assert kept.tolist() == [1]


def test_a_bad_box_uses_a_top_k_place_and_nothing_else(device):
    boxes = torch.tensor([[0, 0, math.inf, 1], [0, 0, 1, 1], [5, 5, 6, 6]])
    scores = torch.tensor([3.0, 2, 1])
    assert check(device, "nms", boxes, scores, 0, top_k=2).tolist() == [1]
    assert check(device, "nms", boxes, scores, 0, max_output=2).tolist() == [1, 2]


def test_equals_mmcv(device, golden):
    case = golden("mmcv_nms")
    inputs = (case["in_boxes"], case["in_scores"], 0.5)
    assert_identical(run(device, "nms", *inputs), case["out_keep_offset0"])
    assert_identical(run(device, "nms", *inputs, plus_one=True), case["out_keep_offset1"])
    kept = run(device, "nms", *inputs, score_threshold=0.3, max_output=20)
    assert_identical(kept, case["out_keep_limited"])


def test_equals_detect_and_track_on_tubes(device, golden):
    case = golden("dat_nms_t3")
    tubes, scores = case["in_dets"][:, :-1], case["in_dets"][:, -1]
    for place, threshold in enumerate(case.params["args"]["thresh"]):
        kept = check(device, "nms", tubes, scores, threshold, plus_one=True)
        assert_identical(kept, case[f"out_keep_{place}"])


def test_numbers_as_users_have_them():
    inputs = detected(16, 60)
    expected = fastanchors.nms(*inputs, 0.5, top_k=40, max_output=5, plus_one=True)
    for threshold in (np.float32(0.5), np.float64(0.5), torch.tensor(0.5)):
        kept = fastanchors.nms(*inputs, threshold, top_k=40.0, max_output=np.int8(5), plus_one=1)
        assert_identical(kept, expected)


def test_the_references_iou_equals_torchvisions():
    boxes = detected(17, 100)[0]
    assert_identical(
        reference.box_iou(boxes, boxes[:40]), torchvision.ops.box_iou(boxes, boxes[:40])
    )
