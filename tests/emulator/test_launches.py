"""What the launchers ask of the CUDA runtime: launches, host waits and memory."""

import pytest
import torch

import fastanchors

from ..support import assignments, backends, problems, scenes
from ..support.cuda_calls import (
    DATA_DEPENDENT_SHAPE,
    FIXED_SHAPE,
    ROTATED,
    head,
    on_cpu,
    scored_boxes,
)
from ..support.parity import assert_identical, with_frames
from . import capturing, counting

LAUNCHES = {
    "ssd_priors": 2,
    "grid_anchors": 2,
    "decode_boxes": 2,
    "decode_points": 1,
    "encode_boxes": 1,
    "assign_levels": 1,
    "box_iou": 2,
    "match_anchors": 4,
    "topk_per_level": 2,
    "roi_align": 1,
    "paste_masks": 2,
    "prototype_masks": 2,
    "match_atss": 5,
    "match_fcos": 5,
    "match_simota": 5,
    "match_task_aligned": 6,
    "nms_padded": 2,
    "soft_nms_padded": 3,
    "merge_boxes": 6,
    "proposals": 2,
    "detections": 2,
}


def count(name, arguments, multiprocessors=1):
    with backends.use(backends.EMULATOR), counting(multiprocessors) as counters:
        result = getattr(fastanchors, name)(**with_frames(name, (), arguments))
    assert_identical(result, on_cpu(name, arguments))
    return counters


@pytest.mark.parametrize("name", FIXED_SHAPE)
def test_a_fixed_shape_needs_no_wait(name):
    with capturing():
        counters = count(name, FIXED_SHAPE[name](0), 12)
    assert (counters.launches, counters.waits) == (LAUNCHES[name], 0)


@pytest.mark.parametrize("name", ROTATED)
def test_rotated_boxes_take_the_same_launches(name):
    with capturing():
        counters = count(name, ROTATED[name](0), 12)
    assert (counters.launches, counters.waits) == (LAUNCHES[name], 0)


@pytest.mark.parametrize("name", DATA_DEPENDENT_SHAPE)
def test_any_other_needs_one_and_another_launch(name):
    counters = count(name, DATA_DEPENDENT_SHAPE[name](0), 12)
    launches = {"soft_nms": 4, "merge_boxes": 7}.get(name, 3)
    assert (counters.launches, counters.waits) == (launches, 1)


@pytest.mark.parametrize("name", DATA_DEPENDENT_SHAPE)
def test_a_wait_under_capture_is_refused_before_any_launch(name):
    refusal = pytest.raises(RuntimeError, match=r"graph cannot capture.*max_output")
    with backends.use(backends.EMULATOR), capturing(), counting() as counters, refusal:
        getattr(fastanchors, name)(**DATA_DEPENDENT_SHAPE[name](0))
    assert counters.launches == 0


@pytest.mark.parametrize("top_k_per", problems.SCOPES)
@pytest.mark.parametrize("nms_per", problems.SCOPES)
def test_launches_depend_on_neither_sizes_nor_data(top_k_per, nms_per):
    options = {"top_k": 30, "top_k_per": top_k_per, "nms_per": nms_per, "max_output": 20}
    changes = [
        {"images": 1, "sides": (6,), "classes": 1},
        {"images": 7},
        {"sides": (1,) * 16},
        {"sides": (3, 2), "classes": 40},
        {"sides": (60, 6), "images": 1, "top_k": None},
        {"sides": (60, 6), "images": 1, "top_k": 9000, "order": scenes.constant},
        {"order": scenes.mostly_nan},
        {"score_threshold": 2},
    ]
    launches = [count("detections", head(1, **options | change)).launches for change in changes]
    assert launches == [2] * len(changes)


@pytest.mark.parametrize("seed", range(30))
def test_any_engine_call_takes_at_most_three(seed):
    call = problems.engine_call(scenes.seeded(3, seed), side=5)
    counters = count("detections", call)
    assert counters.waits <= (call["max_output"] is None)
    assert counters.launches <= 2 + counters.waits


@pytest.mark.parametrize("size", [1, 4200, 20_000])
def test_nms_takes_three_at_any_size(size):
    counters = count("nms", scored_boxes(4, size))
    assert (counters.launches, counters.waits) == (3, 1)


@pytest.mark.parametrize(
    ("force", "launches"), [("none", 2), ("low_quality", 3), ("best_anchor", 4)]
)
def test_launches_of_matching_follow_only_the_forcing(force, launches):
    boxes = scenes.boxes(scenes.seeded(9), 1500)
    call = {"anchors": boxes[:90], "high_threshold": 0.5, "force": force}
    for size in (1, 1500):
        assert count("match_anchors", call | {"boxes": boxes[:size]}).launches == launches


def test_one_image_fills_the_card():
    scores = [scenes.scores(scenes.seeded(5), 1, size) for size in (20_160, 5040, 1260)]
    assert count("topk_per_level", {"scores": scores, "k": 100}, 24).largest_grid == 24


def test_work_stops_at_the_cap():
    call = head(6, (100,), images=1, score_threshold=0.9, max_output=20)
    assert count("detections", call).paths <= {"one merge"}


def test_the_workspace_of_nms_is_linear():
    small, large = (count("nms", scored_boxes(6, n, scenes.repeated)) for n in (20_000, 60_000))
    assert small.workspace_bytes < 2.1e6
    assert 0 < large.workspace_bytes - small.workspace_bytes < 90 * 40_000


@pytest.mark.parametrize("top_k", [100, None])
def test_the_engines_workspace_follows_the_candidates_that_can_matter(top_k):
    small, large = (
        count("detections", head(7, (side,), 1, top_k=top_k, max_output=9)).workspace_bytes
        for side in (100, 300)
    )
    assert small <= large < 1.05 * small


def test_a_list_for_each_class_is_not_made_for_best_classes():
    call = head(8, (16,), images=1, classes=100, best_class=True, max_output=9)
    assert count("detections", call).workspace_bytes < 150 * 768


def test_the_workspace_of_matching_follows_the_boxes():
    boxes = scenes.boxes(scenes.seeded(9), 5000)
    call = {"boxes": boxes[:100], "high_threshold": 0.5, "force": "best_anchor"}
    few, many = (count("match_anchors", call | {"anchors": boxes[:n]}) for n in (50, 5000))
    assert few.workspace_bytes == many.workspace_bytes < 11_000


def test_the_workspace_of_an_assigner_is_linear():
    """The images have equal shares, so 16 of this size take under 50 MB."""
    given = assignments.scene(scenes.seeded(9), (), 2000, (640, 640), per_cell=3)
    given.boxes[5:] = 0
    assert 16 * count(*given.call("ultralytics")).workspace_bytes < 50e6


def test_a_grid_stays_within_the_card_whatever_the_work():
    assert count("assign_levels", {"boxes": torch.ones(70_000, 4)}).largest_grid == 256
