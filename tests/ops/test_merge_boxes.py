import math
from typing import get_args

import pytest
import torch

import fastanchors
from fastanchors.merging import BoxRule, ScoreRule

from ..support import rotated, scenes
from ..support.counts import counted
from ..support.layouts import map_tensors
from ..support.parity import assert_close, check, check_dtypes, check_exactly, check_layouts

A = [0, 0, 10, 10]
VOTES = pytest.mark.parametrize("vote", [None, 0.2])


def merged(device, boxes, scores, threshold=0.5, **options):
    given = torch.tensor(boxes, dtype=torch.float32), torch.tensor(scores)
    return check(device, "merge_boxes", *given, threshold, **options)


def scene(count, scene=scenes.clustered, frames=1):
    rng = scenes.seeded(count)
    return scenes.boxes(rng, count, scene, frames), scenes.scores(rng, count)


@pytest.mark.parametrize("number", range(2))
def test_blazefaces_results(device, golden, number):
    data = golden("blazeface_weighted_nms")
    rows, threshold = (
        data["in_detections"],
        data.params["args"][number]["min_suppression_threshold"],
    )
    given = rows[:, :4], rows[:, 16], threshold
    found = check(device, "merge_boxes", *given, score="mean", extras=rows[:, 4:16])
    faces = torch.cat([found.boxes, found.extras, found.scores[:, None]], 1)
    assert_close(faces, data[f"out_faces_{number}"])


def test_a_tiles_fragment_joins_the_whole(device):
    boxes = [[70, 0, 100, 20], [0, 0, 100, 20], [200, 0, 210, 20]]
    found = merged(device, boxes, [0.9, 0.6, 0.7], overlap="ios", box="enclosing")
    assert found.boxes.tolist() == boxes[1:]
    assert (found.indices.tolist(), found.leaders.tolist(), found.counts) == ([0, 2], [0, 0, 1], 2)


def test_a_box_joins_its_first_leader_but_votes_for_all(device):
    given = [A, [3, 0, 13, 10], [6, 0, 16, 10]], [0.75, 0.25, 0.25]
    found = merged(device, *given)
    assert (found.boxes[:, 0].tolist(), found.leaders.tolist()) == ([0.75, 6], [0, 0, 1])
    found = merged(device, *given, vote_threshold=0.5)
    assert (found.boxes[:, 0].tolist(), found.leaders.tolist()) == ([0.75, 4.5], [0, 0, 1])
    assert merged(device, *given, vote_threshold=0.9).leaders.tolist() == [0, -1, 1]


@pytest.mark.parametrize(
    ("score", "expected"),
    {
        "leader": 0.8,
        "mean": 0.5,
        "area_mean": (0.8 * 100 + 0.2 * 60) / 160,
        "overlap_mean": (0.8 + 0.2 * 0.6) / 1.6,
        "power_mean": math.sqrt(0.34),
        "quasi_sum": 0.25,
        "tempered_mean": (2 / 3 + 1 / 3) / 2,
    }.items(),
)
def test_each_score(device, score, expected):
    found = merged(device, [A, [0, 0, 10, 6]], [0.8, 0.2], score=score, beta=2)
    assert found.scores.tolist() == [pytest.approx(expected)]


def test_bad_rows_join_nothing(device):
    boxes = [A, [0, 0, 10, math.inf], [0, 0, 10, 9], [5, 5, 5, 5], [0, 0, 10, 8]]
    found = merged(device, boxes, [math.nan, 0.9, 0.8, 0.7, 0.1], score_threshold=0.1)
    assert (found.boxes.tolist(), found.leaders.tolist()) == (boxes[2:4], [-1, -1, 0, 1, -1])


def test_scores_that_weigh_nothing_leave_the_leaders_box(device):
    assert merged(device, [A, [0, 0, 10, 9]], [0.0, -2.0]).boxes.tolist() == [A]


@pytest.mark.parametrize("rotation", rotated.ROTATIONS)
def test_angles_are_not_averaged_as_numbers(device, rotation):
    degree = 1 if rotation.endswith("degrees") else math.pi / 180
    boxes = [[5, 5, 40, 10, 89 * degree], [5, 5, 40, 10, -89 * degree], [5, 5, 10, 40, 0]]
    found = merged(device, boxes, [0.5] * 3, rotation=rotation)
    assert_close(found.boxes, torch.tensor([[5, 5, 40, 10, 90.0 * degree]]))


@pytest.mark.parametrize("rotation", rotated.ROTATIONS)
def test_a_rotated_box_encloses_its_members_tightly(device, rotation):
    rng, choice = scenes.seeded(1), {"rotation": rotation}
    boxes, scores = rotated.rows(rng, 80, choice).double(), scenes.scores(rng, 80)
    found = check(device, "merge_boxes", boxes, scores, 0.2, box="enclosing", **choice)

    def least_inside(factors):
        outer = (found.boxes * torch.tensor(factors))[found.leaders]
        inside = fastanchors.box_iou(boxes, outer, overlap="iof", aligned=True, **choice)
        return inside.new_ones(len(found.boxes)).scatter_reduce(0, found.leaders, inside, "amin")

    assert len(found.boxes) < 60 and (least_inside([1, 1, 1, 1, 1]) > 1 - 1e-9).all()
    assert (least_inside([1, 1, 0.99, 1, 1]) < 1 - 1e-9).all()
    assert (least_inside([1, 1, 1, 0.99, 1]) < 1 - 1e-9).all()


@VOTES
@pytest.mark.parametrize("kind", scenes.SCENES, ids=scenes.name_of)
def test_scenes(device, kind, vote):
    check_exactly(device, "merge_boxes", *scene(200, kind), 0.4, score="mean", vote_threshold=vote)


@pytest.mark.parametrize("box", get_args(BoxRule)[:2])
@pytest.mark.parametrize("choice", rotated.CHOICES, ids=rotated.name_of)
def test_overlaps(device, choice, box):
    rng = scenes.seeded(2)
    given = rotated.rows(rng, 200, choice), scenes.scores(rng, 200), 0.3
    score = "overlap_mean" if box == "mean" else "area_mean"
    check_exactly(device, "merge_boxes", *given, box=box, score=score, **choice)


@pytest.mark.parametrize("score", get_args(ScoreRule))
def test_tubes_and_groups(device, score):
    options = {"idxs": torch.arange(300) % 2 * 2**40, "plus_one": True, "score": score, "beta": 0.7}
    check_exactly(device, "merge_boxes", *scene(300, frames=2), 0.2, box="enclosing", **options)


@VOTES
def test_given_leaders(device, vote):
    indices = torch.tensor([7, -1, 3, 7, 60, 0, 1], dtype=torch.int32)
    boxes, scores = scene(60)
    boxes[0], scores[1] = math.nan, math.nan
    options = {"indices": indices, "vote_threshold": vote, "score": "mean"}
    found = check_exactly(device, "merge_boxes", boxes, scores, 0.1, **options)
    assert (found.indices.tolist(), found.counts) == ([7, -1, 3, 7, -1, 0, 1], 5)


@pytest.mark.parametrize("cap", [None, 3, 70])
def test_a_batch(device, cap):
    boxes, scores = (x.unflatten(0, (3, 60)) for x in scene(180))
    scores[1] = math.nan
    options = {"extras": boxes.repeat(1, 1, 2)[..., :7], "max_output": cap}
    found = check_layouts(device, "merge_boxes", boxes, scores, 0.3, **options)
    assert found.counts[1] == 0 and found.boxes.shape == (3, cap or found.counts.max(), 4)
    assert torch.equal(found.extras[..., :4], found.boxes)
    assert (found.leaders[0] < 0).any() == (cap == 3)


def test_dtypes(device):
    boxes, scores = scene(40)
    check_dtypes(device, "merge_boxes", boxes, scores, 0.3)
    found = check(device, "merge_boxes", boxes, scores, 0.3, extras=boxes.double())
    assert found.boxes.dtype == torch.float64


@pytest.mark.parametrize("shape", [(0,), (0, 5), (2, 0)])
@pytest.mark.parametrize("cap", [None, 3])
def test_nothing_to_do(device, shape, cap):
    check(device, "merge_boxes", torch.zeros(*shape, 4), torch.zeros(shape), 0.5, max_output=cap)


def test_work_follows_the_neighbours():
    corner = torch.cartesian_prod(torch.arange(140.0), torch.arange(140.0)) * 7
    given = torch.cat([corner, corner + 10], 1), scene(len(corner))[1], 0.2
    _, counts = counted(fastanchors.merge_boxes, *given, overlap="ios")
    assert counts["overlaps"] < 200 * len(corner)


@VOTES
def test_a_bad_row_spoils_no_gradient(vote):
    boxes, scores = scene(30)
    boxes[0], scores[1] = math.nan, math.nan
    given = map_tensors(torch.Tensor.requires_grad_, (boxes, scores))
    found = fastanchors.merge_boxes(*given, 0.3, score="overlap_mean", vote_threshold=vote)
    gradients = torch.autograd.grad(found.boxes.sum() + found.scores.sum(), given)
    assert all(x.isfinite().all() and x.any() for x in gradients)


@pytest.mark.parametrize(
    "wrong",
    [
        {"box": "union"},
        {"score": None},
        {"beta": 0},
        {"iou_threshold": 45},
        {"vote_threshold": -1},
        {"extras": torch.zeros(3)},
        {"extras": torch.zeros(3, 2, dtype=torch.int64)},
        {"indices": torch.zeros(2)},
        {"indices": [0]},
        {"max_output": 1, "indices": torch.tensor([0])},
    ],
    ids=lambda wrong: next(iter(wrong)),
)
def test_wrong_choices_are_named(wrong):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(wrong))} must"):
        fastanchors.merge_boxes(*scene(3), **{"iou_threshold": 0.5} | wrong)
