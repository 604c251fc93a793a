"""What the launchers ask of the CUDA runtime: launches, host waits and memory."""

import pytest
import torch

import fastanchors

from ..support import assignments, backends, problems, scenes
from ..support.cuda_calls import DATA_DEPENDENT_SHAPE, FIXED_SHAPE, head, on_cpu, scored_boxes
from ..support.parity import assert_identical
from . import counting

H100 = 132  # multiprocessors


def count(name, arguments, multiprocessors=1):
    with backends.use(backends.EMULATOR), counting(multiprocessors) as counters:
        result = getattr(fastanchors, name)(**arguments)
    assert_identical(result, on_cpu(name, arguments))
    return counters


@pytest.mark.parametrize("name", FIXED_SHAPE)
def test_a_fixed_shape_needs_no_wait(name):
    counters = count(name, FIXED_SHAPE[name](0), H100)
    assert counters.waits == 0
    assert 1 <= counters.launches <= 8


@pytest.mark.parametrize("name", DATA_DEPENDENT_SHAPE)
def test_any_other_needs_one(name):
    assert count(name, DATA_DEPENDENT_SHAPE[name](0), H100).waits == 1


def test_many_windows_need_only_one_wait_too():
    assert count("nms", scored_boxes(0, 9000, scenes.repeated)).waits == 1


@pytest.mark.parametrize("top_k_per", problems.SCOPES)
@pytest.mark.parametrize("nms_per", problems.SCOPES)
def test_launches_depend_on_neither_batch_nor_levels_nor_classes_nor_data(top_k_per, nms_per):
    options = {"top_k": 30, "top_k_per": top_k_per, "nms_per": nms_per, "max_output": 20}
    changes = [
        {"images": 1, "sides": (6,), "classes": 1},
        {"images": 7},
        {"sides": (6, 5, 4, 3, 2, 1)},
        {"sides": (3, 2), "classes": 40},
        {"sides": (40, 6), "images": 1},
        {"sides": (40, 6), "images": 1, "order": scenes.constant},
        {"order": scenes.mostly_nan},
        {"score_threshold": 2},
    ]
    launches = [count("detections", head(1, **options | change)).launches for change in changes]
    assert launches == [8] * len(changes)


@pytest.mark.parametrize(("top_k", "launches"), [(4096, 8), (4097, 10)])
def test_eight_launches_serve_4096_candidates_a_segment(top_k, launches):
    call = head(2, (40, 4), images=1, classes=1, top_k=top_k, max_output=100)
    assert (
        count("detections", call | {"top_k_per": "level", "nms_per": "level"}).launches == launches
    )


@pytest.mark.parametrize("seed", range(30))
def test_any_small_engine_call_takes_at_most_eight(seed):
    call = problems.engine_call(scenes.seeded(3, seed), side=5)
    counters = count("detections", call)
    assert counters.launches <= 8
    assert counters.waits == (call["max_output"] is None)


def test_launches_of_nms_follow_the_size_and_not_the_data():
    calls = [scored_boxes(4, 4200, scene) for scene in (scenes.repeated, scenes.clustered)]
    calls.append(scored_boxes(4, 4200, max_output=1))
    assert [count("nms", call).launches for call in calls] == [5, 5, 5]


def test_one_image_fills_the_card():
    scores = [scenes.scores(scenes.seeded(5), 1, size) for size in (201_600, 50_400, 12_600)]
    assert count("topk_per_level", {"scores": scores, "k": 1000}, H100).largest_grid >= 128


def test_the_workspace_of_nms_is_linear():
    small, large = (
        count("nms", scored_boxes(6, size, max_output=1)).workspace_bytes
        for size in (10_000, 50_000)
    )
    assert small < 1.5e6
    assert 0 < large - small < 40 * 40_000


def test_the_engines_workspace_follows_the_candidates():
    small, large = (
        count("detections", head(7, (side,), images=1, top_k=100, max_output=9)).workspace_bytes
        for side in (30, 120)
    )
    assert small <= large < 1.05 * small


def test_a_list_for_each_class_is_not_made_for_best_classes():
    call = head(8, (16,), images=1, classes=100, best_class=True, max_output=9)
    assert count("detections", call).workspace_bytes < 0.25 * 768 * 100 * 33


def test_the_workspace_of_matching_follows_the_boxes():
    boxes = scenes.boxes(scenes.seeded(9), 5000)
    call = {"boxes": boxes[:100], "high_threshold": 0.5, "force": "best_anchor"}
    few, many = (count("match_anchors", call | {"anchors": boxes[:n]}) for n in (50, 5000))
    assert few.workspace_bytes == many.workspace_bytes < 8000


def test_the_workspace_of_an_assigner_is_linear():
    """The images have equal shares, so 16 of this size take under 50 MB."""
    given = assignments.scene(scenes.seeded(9), (), 2000, (640, 640), per_cell=3)
    given.boxes[5:] = 0
    assert 16 * count(*given.call("ultralytics")).workspace_bytes < 50e6


def test_a_grid_stays_within_the_card_whatever_the_work():
    assert count("assign_levels", {"boxes": torch.ones(70_000, 4)}).largest_grid == 256
    call = head(10, (1,), images=3, classes=100, top_k=2, top_k_per="class", max_output=5)
    assert count("detections", call).largest_grid == 256
