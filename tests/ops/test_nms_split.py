"""The CPU splits a large NMS into shards: from 20,000 boxes on two threads, and 196,608 on one.

A cap keeps it whole, so the same call under a cap that is never reached is an oracle.
"""

import pytest
import torch

from fastanchors import reference

from ..support import backends, costly, problems, scenes
from ..support.counts import counted
from ..support.parity import assert_identical, run

SHARED, ALONE = 24_000, 200_000
# In these scenes, as at low thresholds, any border may cut too many vicinities to be drawn.
BORDERLESS = [scenes.mixed_sizes, scenes.slivers, scenes.concentric, scenes.repeated, scenes.tiny]


@pytest.fixture(params=backends.CPU_BACKENDS[:-1], ids=str)
def two_threads(request):
    with backends.use(backends.Backend(request.param.name, threads=2)) as cpu:
        yield cpu


def num_shards(totals):
    return totals["shards: regions"] + totals["shards: groups"]


def check_against_whole(device, name, *args, split=True, ways=(), **options):
    kept, totals = counted(run, device, name, *args, **options)
    assert split is None or (num_shards(totals) > 1) == split
    assert all(totals[way] for way in ways)
    whole, totals = counted(run, device, name, *args, **options, max_output=len(kept) - 1)
    assert num_shards(totals) == 0
    assert_identical(kept[:-1], whole)
    if len(kept) < len(args[0]) - 1:
        assert_identical(kept, run(device, name, *args, **options, max_output=len(kept) + 1))
    return kept


@pytest.mark.parametrize("scene", scenes.SCENES, ids=scenes.name_of)
def test_every_scene(two_threads, scene):
    rng = scenes.seeded(1)
    for threshold, plus_one in [(0.3, False), (0.5, True), (0.8, False)]:
        dtype = torch.float64 if plus_one else torch.float32
        boxes = scenes.boxes(rng, SHARED, scene, dtype=dtype)
        scores = scenes.scores(rng, SHARED, order=problems.pick(rng, *scenes.ORDERS[:6]))
        split = None if scene in BORDERLESS or threshold < 0.8 else True
        options = {"plus_one": plus_one, "split": split}
        check_against_whole(two_threads, "nms", boxes, scores, threshold, **options)


@pytest.mark.parametrize("order", scenes.ORDERS, ids=scenes.name_of)
def test_every_order_of_scores(two_threads, order):
    rng = scenes.seeded(2)
    inputs = scenes.boxes(rng, 2 * SHARED), scenes.scores(rng, 2 * SHARED, order=order)
    split = order is not scenes.mostly_nan
    check_against_whole(two_threads, "nms", *inputs, 0.4, split=split)
    check_against_whole(two_threads, "nms", *inputs, 0.4, top_k=SHARED, split=split)


@pytest.mark.parametrize("threshold", [0.3, 0.5, 0.7])
def test_ious_next_to_the_threshold(two_threads, threshold):
    rng = scenes.seeded(3)
    boxes = scenes.threshold_pairs(rng, SHARED // 2, threshold)
    kept = check_against_whole(two_threads, "nms", boxes, scenes.scores(rng, SHARED), threshold)
    assert 0.55 < len(kept) / SHARED < 0.95


@pytest.mark.parametrize("order", [scenes.ascending, scenes.descending], ids=scenes.name_of)
def test_doubt_runs_along_a_chain_across_a_border(two_threads, order):
    rng = scenes.seeded(4)
    boxes = scenes.boxes(rng, SHARED + 1, scenes.chain)
    kept = run(two_threads, "nms", boxes, scenes.scores(rng, SHARED + 1, order=order), 0.5)
    assert sorted(kept.tolist()) == list(range(0, SHARED + 1, 2))


def test_a_crowd_on_a_border(two_threads):
    """The boxes in doubt use up their budget of sweeps."""
    rng = scenes.seeded(5)
    boxes = scenes.boxes(rng, 2 * SHARED, scenes.scattered)
    middle = ((boxes[:, :2] + boxes[:, 2:]) / 2).median(0).values
    boxes[:3000] = torch.cat([middle - 20, middle + 20]) + scenes.normal(rng, 3000, 4, scale=3)
    scores = scenes.scores(rng, 2 * SHARED)
    check_against_whole(two_threads, "nms", boxes, scores, 0.7, ways=["shards: a region gave up"])


def test_a_crowd_inside_a_region(two_threads):
    rng = scenes.seeded(9)
    boxes = scenes.boxes(rng, 2 * SHARED, scenes.scattered)
    boxes[:12_000] = costly.one_center(rng, 12_000)[0] / 400 + 100
    ways = ["shards: a region gave up", "greedy: tree"]
    check_against_whole(two_threads, "nms", boxes, scenes.scores(rng, 2 * SHARED), 0.99, ways=ways)


@pytest.mark.parametrize(("threads", "least"), [(2, 20_000), (1, 196_608)])
def test_both_sides_of_the_least_size(threads, least):
    rng = scenes.seeded(10)
    boxes, scores = scenes.boxes(rng, least), scenes.scores(rng, least)
    with backends.use(backends.Backend(backends.CPU_BACKENDS[-1].name, threads)) as cpu:
        check_against_whole(cpu, "nms", boxes, scores, 0.4)
        check_against_whole(cpu, "nms", boxes[1:], scores[1:], 0.4, split=False)
        check_against_whole(cpu, "nms", boxes, scores, 0.19, split=False)


@pytest.mark.parametrize(("groups", "frames"), [(1, 1), (3, 2), (80, 1), (SHARED // 3, 1)])
def test_groups(two_threads, groups, frames):
    rng = scenes.seeded(6)
    boxes, scores = scenes.boxes(rng, SHARED, scenes.broken, frames), scenes.scores(rng, SHARED)
    labels = scenes.tensor(rng.integers(groups, size=SHARED), torch.int64) * -(2**40)
    check_against_whole(two_threads, "batched_nms", boxes, scores, labels, 0.2, frames=frames)


def test_only_bad_boxes(two_threads):
    boxes = torch.full((SHARED, 4), torch.nan)
    assert len(run(two_threads, "nms", boxes, torch.ones(SHARED), 0.5)) == 0


@pytest.mark.parametrize(
    "scene", [scenes.clustered, scenes.outliers, scenes.lattice, scenes.broken], ids=scenes.name_of
)
def test_on_one_thread(scene):
    rng = scenes.seeded(7)
    inputs = scenes.boxes(rng, ALONE, scene), scenes.scores(rng, ALONE, order=scenes.tied)
    labels = scenes.tensor(rng.integers(5, size=ALONE), torch.int64)
    with backends.use(backends.CPU_BACKENDS[-2]) as cpu:
        check_against_whole(cpu, "nms", *inputs, 0.45)
        check_against_whole(cpu, "batched_nms", *inputs, labels, 0.45)


def test_equals_the_reference():
    rng = scenes.seeded(8)
    inputs = scenes.boxes(rng, SHARED), scenes.scores(rng, SHARED)
    with backends.use(backends.CPU_BACKENDS[-1]) as cpu:
        assert_identical(run(cpu, "nms", *inputs, 0.3), reference.nms(*inputs, 0.3))
