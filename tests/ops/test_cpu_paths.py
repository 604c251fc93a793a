"""The CPU kernels change their ways with an input's size and shape. Each test sees that a way was
taken on one side of its limit only, and holds both sides to the reference."""

import pytest
import torch

import fastanchors
from fastanchors import BoxCoding

from ..support import backends, costly, scenes
from ..support.counts import counted
from ..support.parity import check_exactly

DECODED = BoxCoding.decoded()


@pytest.fixture(params=backends.CPU_BACKENDS[:-1], ids=str)
def ways(request):
    """``ways(name, ...)`` checks a call, and gives the totals that its kernel reported."""

    def checked(name, *args, **options):
        check_exactly(cpu, name, *args, **options)
        return counted(getattr(fastanchors, name), *args, **options)[1]

    with backends.use(request.param) as cpu:
        yield checked


def detected(n, scene=scenes.clustered, frames=1):
    rng = scenes.seeded(1, n)
    return scenes.boxes(rng, n, scene, frames), scenes.scores(rng, n)


@pytest.mark.parametrize("frames", [1, 2])
@pytest.mark.parametrize(("n", "grid"), [(160, False), (161, True)])
def test_a_grid_serves_more_than_a_few_boxes(ways, n, grid, frames):
    totals = ways("nms", *detected(n, frames=frames), 0.4, frames=frames)
    assert (totals["greedy: grid"], totals["greedy: all pairs"]) == (grid, not grid)


@pytest.mark.parametrize(
    ("n", "threshold", "frames", "layered"),
    [(4095, 0.19, 1, False), (4096, 0.19, 1, True), (4096, 0.2, 1, False), (4096, 0.5, 2, True)],
)
def test_layers_serve_low_thresholds_and_tubes(ways, n, threshold, frames, layered):
    totals = ways("nms", *detected(n, frames=frames), threshold, frames=frames)
    assert totals["index: layers by size"] == layered


@pytest.mark.parametrize(("scene", "uneven"), [(scenes.scattered, False), (scenes.crowded, True)])
def test_a_crowd_in_one_cell_moves_the_borders(ways, scene, uneven):
    assert ways("nms", *detected(1500, scene), 0.3)["index: cells by quantiles"] == uneven


def behind_a_crowd(boxes, threshold):
    """The boxes come last, after so many in each other's vicinity that the grid gives up."""
    rng = scenes.seeded(2)
    if threshold < 0.5:  # long lines that never cross, in both directions
        lines = torch.arange(6000.0)[:, None] * torch.tensor([0, 1, 0, 1]) / 4096
        crowd = lines + torch.tensor([1e6, 0, 2e6, 2**-13])
        crowd[::2] = crowd[::2, [1, 0, 3, 2]]
    else:  # one centre, and every shape
        sizes = scenes.tensor(2 ** rng.uniform(-60, 60, (3000, 2)))
        crowd = torch.cat([-sizes, sizes], dim=1)
    crowd = crowd.repeat(1, boxes.shape[1] // 4).to(boxes.dtype)
    scores = scenes.scores(rng, len(crowd)) + 1, scenes.scores(rng, len(boxes))
    return torch.cat([crowd, boxes]), torch.cat(scores), threshold


@pytest.mark.parametrize(
    ("threshold", "frames", "plus_one", "dtype"),
    [
        (0.0, 1, False, torch.float32),
        (0.6, 1, False, torch.float32),
        (0.9, 1, True, torch.float32),
        (0.5, 2, False, torch.float64),
    ],
)
def test_a_tree_takes_over_from_a_crowded_grid(ways, threshold, frames, plus_one, dtype):
    rng = scenes.seeded(3)
    # At a threshold of 0, one box that covers everything would leave nothing to compare.
    kinds = [s for s in scenes.SCENES if threshold or s not in (scenes.outliers, scenes.broken)]
    boxes = torch.cat([scenes.boxes(rng, 150, scene, frames, dtype) for scene in kinds])
    totals = ways("nms", *behind_a_crowd(boxes, threshold), frames=frames, plus_one=plus_one)
    assert totals["greedy: tree"] == 1


@pytest.mark.parametrize("threshold", [0.5, 0.95])
def test_the_tree_on_ious_next_to_the_threshold(ways, threshold):
    boxes = scenes.threshold_pairs(scenes.seeded(3), 250, threshold)
    assert ways("nms", *behind_a_crowd(boxes, threshold))["greedy: tree"] == 1


def test_the_tree_stops_at_a_cap_and_an_ordinary_scene_needs_none(ways):
    boxes, scores = detected(1000)
    assert ways("nms", *behind_a_crowd(boxes, 0.6), max_output=2000)["greedy: tree"] == 1
    assert ways("nms", boxes, scores, 0.6)["greedy: tree"] == 0


@pytest.mark.parametrize("threshold", [0.25, 0.26, 0.6])
def test_the_tree_passes_over_frames_in_which_all_tubes_meet(ways, threshold):
    """One frame of four is padding with an IoU of 1, which alone gives an overlap of 0.25."""
    rng = scenes.seeded(4)
    tubes = scenes.boxes(rng, 3000, scenes.scattered, frames=4)
    tubes[:, :4] = 0
    tubes[:, 4:] += (tubes[:, 4:6] * 9).repeat(1, 6)
    tubes[::5] = tubes[1::5] + (tubes[1::5] != 0) * scenes.normal(rng, 600, 16, scale=3)
    totals = ways("nms", tubes, scenes.scores(rng, 3000), threshold, frames=4, plus_one=True)
    assert totals["greedy: tree"] == 1
    assert totals["greedy: frames passed over"] == (threshold > 0.25)


def test_tubes_that_meet_in_every_frame_are_all_compared(ways):
    rng = scenes.seeded(5)
    spots = scenes.tensor(rng.integers(6, size=(3000, 8, 1)) * 20.0) + torch.tensor([0, 0, 9, 9])
    totals = ways("nms", spots.flatten(1), scenes.scores(rng, 3000), 0.7, frames=8)
    assert totals["greedy: tree"] == 1


@pytest.mark.parametrize(("cap", "rounds"), [(None, 1), (1, 1), (10, 5)])
def test_a_cap_is_filled_in_rounds(ways, cap, rounds):
    totals = ways("nms", *detected(2000, scenes.repeated), 0.5, max_output=cap)
    assert 1 + (rounds > 1) <= totals["rounds"] <= rounds
    assert (totals["boxes loaded"] < 2000) == (cap == 1)


@pytest.mark.parametrize(("n", "guessed"), [(1024, False), (1025, True)])
def test_top_k_guesses_a_floor_for_many_scores(ways, n, guessed):
    totals = ways("nms", *detected(n), 0.5, top_k=100)
    assert (totals["select: guessed floor"], totals["select: guessed too high"]) == (guessed, 0)


def test_a_floor_that_was_guessed_too_high_is_dropped(ways):
    boxes, scores = detected(1100)
    scores[5::11] += 1  # just those that are sampled
    assert ways("nms", boxes, scores, 0.5, top_k=100)["select: guessed too high"] == 1


CAPS = [
    {"max_output": 12},
    {"max_per_group": 3},
    {"max_per_group": 3, "max_output": 8},
    {"max_per_group": 3, "top_k": 5000, "top_k_per": "class"},
    {"max_per_group": 3, "nms_per": "image"},
    {"max_output": 12, "top_k": 20_000},
]


@pytest.mark.parametrize("caps", CAPS, ids=str)
@pytest.mark.parametrize("fault", ["none", "one object", "bad boxes"])
def test_a_cap_selects_again_if_the_best_candidates_do_not_fill_it(ways, caps, fault):
    rng = scenes.seeded(6)
    boxes, scores = scenes.boxes(rng, 6000)[None], scenes.scores(rng, 1, 6000, 4)
    scores[:, :4500] += 1
    if fault != "none":
        boxes[:, :4500] = torch.tensor([0, 0, 9, 9 if fault == "one object" else torch.nan])
    options = {"activation": "none", "iou_threshold": 0.5, **caps}
    totals = ways("detections", scores, boxes, None, DECODED, **options)
    assert totals["select: again, more deeply"] == (fault != "none")


def test_a_cap_per_level_selects_again_too(ways):
    rng = scenes.seeded(7)
    boxes = [scenes.boxes(rng, 9000)[None] for _ in range(2)]
    scores = [scenes.scores(rng, 1, 9000, 1, order=scenes.descending) for _ in range(2)]
    boxes[1][:, :8500] = boxes[1][:, :1].clone()
    options = {"activation": "none", "iou_threshold": 0.5, "nms_per": "level", "max_per_group": 4}
    totals = ways("detections", scores, boxes, None, DECODED, **options)
    assert totals["select: again, more deeply"] == 1


@pytest.mark.parametrize("order", scenes.ORDERS, ids=scenes.name_of)
def test_each_class_has_its_own_floor(ways, order):
    rng = scenes.seeded(8)
    boxes, scores = scenes.boxes(rng, 4000)[None], scenes.scores(rng, 1, 4000, 9, order=order)
    options = {"iou_threshold": None, "top_k": 5, "top_k_per": "class", "activation": "none"}
    for given, more in [
        (scores, {}),
        (scores[..., :8], {"classes": [0, 2, 7]}),
        (scores.mT.contiguous().mT, {"classes": [1, 8]}),
        (scores, {"factors": scores[..., :1].abs()}),
        (scores, {"best_class": True, "classes": [0, 4]}),
    ]:
        assert (
            ways("detections", given, boxes, None, DECODED, **options, **more)["keys held"] < 9000
        )


@pytest.mark.parametrize("force", ["low_quality", "best_anchor", "all_best_anchors"])
@pytest.mark.parametrize(
    ("anchors", "boxes", "tree"), [(1025, 512, False), (1024, 513, False), (1025, 513, True)]
)
def test_a_tree_serves_many_ground_truth_boxes(ways, anchors, boxes, tree, force):
    rows = scenes.boxes(scenes.seeded(9), anchors + boxes, scenes.scattered).round()
    totals = ways("match_anchors", rows[:anchors], rows[anchors:], 0.7, 0.3, force=force)
    assert (totals["match: tree"], totals["match: every hull"]) == (tree, not tree)


@pytest.mark.parametrize("scene", scenes.SCENES, ids=scenes.name_of)
def test_the_matchers_tree_on_every_scene(ways, scene):
    for frames, plus_one, force in [(1, False, "all_best_anchors"), (2, True, "low_quality")]:
        rows = scenes.boxes(scenes.seeded(10), 3500, scene, frames)
        options = {"force": force, "plus_one": plus_one, "frames": frames}
        end = 3500 if scene is scenes.subpixel else 2000  # most of those are inverted
        assert ways("match_anchors", rows[:1100], rows[1000:end], 0.5, **options)["match: tree"]


def test_anchors_in_no_order_are_searched_one_by_one(ways):
    anchors, boxes, _ = costly.small_boxes_on_a_large_image(scenes.seeded(11), 600)
    shuffled = costly.shuffled_anchors(scenes.seeded(11), 600)[0]
    assert 0 < ways("match_anchors", anchors, boxes, 0.5)["tree searches"] < len(anchors) / 20
    assert ways("match_anchors", shuffled, boxes, 0.5)["tree searches"] > len(anchors) / 2
