import pytest
import torch
import torchvision

from ..support import problems, scenes
from ..support.layouts import FLOAT_DTYPES
from ..support.parity import assert_identical, check, check_layouts, run


def labelled(seed, n, groups, scene=scenes.clustered, frames=1, order=scenes.distinct):
    """Group 0 holds about half of the boxes."""
    rng = scenes.seeded(seed)
    labels = scenes.tensor(rng.integers(groups, size=n) * rng.integers(2, size=n), torch.int64)
    return scenes.boxes(rng, n, scene, frames), scenes.scores(rng, n, order=order), labels


@pytest.mark.parametrize("seed", range(30))
def test_random_options(device, seed):
    rng = scenes.seeded(1, seed)
    n, groups = int(2 ** rng.uniform(5, 9.5)), problems.pick(rng, 1, 2, 3, 80, 1200)
    scene, order = scenes.SCENES[seed % len(scenes.SCENES)], problems.pick(rng, *scenes.ORDERS)
    check(
        device,
        "batched_nms",
        *labelled(seed, n, groups, scene, problems.pick(rng, 1, 1, 3), order),
        problems.pick(rng, 0, 0.1, 0.3, 0.5),
        score_threshold=problems.maybe(rng, 0.3, 0.25),
        top_k=problems.maybe(rng, 0.3, rng.integers(n)),
        max_output=problems.maybe(rng, 0.5, rng.integers(n // 2)),
        plus_one=rng.random() < 0.3,
    )


@pytest.mark.parametrize(
    "ids",
    [
        [-(2**63), -1, 0, 2**63 - 1],
        [0, 2**32, 2**33, 2**62],
        [2**53, 2**53 + 1, 2**53 + 2, 2**53 + 3],
        [-2, -1, 65536, 65537],
    ],
)
def test_any_int64_is_a_group(device, ids):
    boxes, scores, labels = labelled(2, 200, 4)
    expected = check(device, "batched_nms", boxes, scores, labels, 0.3)
    kept = run(device, "batched_nms", boxes, scores, torch.tensor(ids)[labels], 0.3)
    assert_identical(kept, expected)


@pytest.mark.parametrize(
    "dtype", [torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool, *FLOAT_DTYPES], ids=str
)
def test_ids_of_every_dtype(device, dtype):
    boxes, scores, labels = labelled(3, 100, 4)
    check(device, "batched_nms", boxes, scores, (labels - 1).to(dtype), 0.3)


def test_float_ids_compare_by_value(device):
    boxes, ids = torch.tensor([0.0, 0, 1, 1]).expand(4, 4), torch.tensor([0.0, -0.0, 0.25, 0.5])
    assert check(device, "batched_nms", boxes, torch.ones(4), ids, 0.5).tolist() == [0, 2, 3]


def test_layouts(device):
    check_layouts(device, "batched_nms", *labelled(4, 300, 3), 0.3)


def test_more_candidates_than_one_block(device):
    inputs = labelled(5, 4400, 5, scenes.repeated, order=scenes.tied)
    kept = check(device, "batched_nms", *inputs, 0.9)
    assert_identical(run(device, "batched_nms", *inputs, 0.9, max_output=12), kept[:12])


@pytest.mark.large
@pytest.mark.parametrize("groups", [2, 80, 1200])
def test_equals_torchvision_class_by_class(device, groups):
    inputs = labelled(6, 8000, groups)
    expected = torchvision.ops.boxes._batched_nms_vanilla(*inputs, 0.375)
    assert_identical(run(device, "batched_nms", *inputs, 0.375), expected)
    assert_identical(run(device, "batched_nms", *inputs, 0.375, max_output=300), expected[:300])


def test_equals_mmcv(device, golden):
    case = golden("mmcv_nms")
    kept = check(device, "batched_nms", case["in_boxes"], case["in_scores"], case["in_idxs"], 0.5)
    assert_identical(kept, case["out_batched_keep"])
