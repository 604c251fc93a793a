"""On the CPU, ten times the input takes at most twenty times the work, and memory follows the
candidates that can matter. Work is counted, not timed."""

import pytest
import torch

import fastanchors
from fastanchors import BoxCoding

from ..support import backends, costly, memory, scenes
from ..support.counts import counted
from ..support.parity import check_exactly

DECODED = BoxCoding.decoded()


@pytest.fixture(params=backends.CPU_BACKENDS, ids=str)
def cpu(request):
    with backends.use(request.param) as device:
        yield device


def pair_tests(totals):
    return totals["overlaps"] + totals["bounds"]


def nms_call(scene, n):
    rng = scenes.seeded(1)
    boxes, threshold, options = scene(rng, n)
    return (boxes, scenes.scores(rng, len(boxes)), threshold), options


@pytest.mark.parametrize("scene", costly.FOR_NMS, ids=scenes.name_of)
def test_nms(cpu, scene):
    args, options = nms_call(scene, 3000)
    check_exactly(cpu, "nms", *args, **options)
    # Thin lines stay on the grid while that is cheaper than a tree, up to some 100,000.
    n = 100_000 if scene is costly.thin_lines else 3000
    calls = nms_call(scene, n), nms_call(scene, 10 * n)
    small, large = (counted(fastanchors.nms, *args, **options)[1] for args, options in calls)
    assert 0 < pair_tests(large) <= 20 * pair_tests(small)


@pytest.mark.parametrize("force", ["low_quality", "best_anchor", "all_best_anchors"])
@pytest.mark.parametrize("scene", costly.FOR_MATCHING, ids=scenes.name_of)
def test_match_anchors(cpu, scene, force):
    work = []
    for n in (600, 6000):
        anchors, boxes, options = scene(scenes.seeded(2), n)
        args, options = (anchors, boxes, 0.7, 0.3), {"force": force, **options}
        work.append(pair_tests(counted(fastanchors.match_anchors, *args, **options)[1]))
        if n == 600:
            check_exactly(cpu, "match_anchors", *args, **options)
    assert 0 < work[1] <= 20 * work[0]


def head(anchors, classes, planes):
    rng = scenes.seeded(3)
    scores = scenes.normal(rng, 1, anchors, classes) + torch.linspace(0, -3, classes)
    boxes = scenes.boxes(rng, anchors)[None]
    return scores.mT.contiguous().mT if planes else scores, boxes, None, DECODED


SCORINGS = {
    "sigmoid": {"activation": "sigmoid"},
    "softmax": {"activation": "softmax", "background": 0},
}
LIMITS = {
    "top k per class": {"top_k": 10, "top_k_per": "class"},
    "a cap per class": {"max_per_group": 1},
    "both caps": {"max_per_group": 3, "max_output": 20},
    "a cap per image": {"max_output": 20},
    "a top k beyond reach": {"max_output": 20, "top_k": 10**9},
}


@pytest.mark.parametrize("planes", [False, True], ids=["rows", "planes"])
@pytest.mark.parametrize("scoring", SCORINGS)
@pytest.mark.parametrize("limits", LIMITS)
def test_a_limit_bounds_the_candidates_without_a_threshold(cpu, limits, scoring, planes):
    options = {"iou_threshold": 0.5, **SCORINGS[scoring], **LIMITS[limits]}
    check_exactly(cpu, "detections", *head(1500, 16, planes), **options)
    _, totals = counted(fastanchors.detections, *head(60_000, 16, planes), **options)
    assert 0 < totals["boxes loaded"] <= totals["keys held"] < 60_000 * 16 / 8
    assert totals["scores read"] <= 60_000 * 16


def peak_memory(limits):
    inputs = head(200_000, 40, planes=False)
    options = {"iou_threshold": 0.5, "activation": "sigmoid", **LIMITS[limits]}
    fastanchors.detections(*head(10, 40, planes=False), **options)
    return memory.peak_of(lambda: fastanchors.detections(*inputs, **options))


@pytest.mark.parametrize("limits", ["top k per class", "a cap per class", "a cap per image"])
def test_memory_follows_the_limit(limits):
    """The scores take 32 MB, and a key for each would take 64 MB."""
    assert memory.in_child(peak_memory, limits) < 4e6


@pytest.mark.parametrize("planes", [False, True], ids=["rows", "planes"])
@pytest.mark.parametrize("factors", [False, True], ids=["plain", "factors"])
@pytest.mark.parametrize("classes", [[0], [17, 18]], ids=str)
def test_only_the_wanted_classes_are_read(cpu, classes, factors, planes):
    inputs = head(2000, 40, planes)
    options = {"activation": "sigmoid", "iou_threshold": 0.5, "classes": classes, "top_k": 50}
    if factors:
        options["factors"] = inputs[0][..., :1]
    check_exactly(cpu, "detections", *inputs, **options)
    _, totals = counted(fastanchors.detections, *inputs, **options)
    assert totals["scores read"] == 2000 * len(classes)
