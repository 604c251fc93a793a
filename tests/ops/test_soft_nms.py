import math

import pytest
import torch

import fastanchors
from fastanchors import just_below

from ..support import rotated, scenes
from ..support.counts import counted
from ..support.layouts import map_tensors
from ..support.parity import (
    assert_close,
    assert_identical,
    check,
    check_dtypes,
    check_exactly,
    check_layouts,
    run,
)

A = [0, 0, 10, 10]
METHODS = pytest.mark.parametrize("method", ["linear", "gaussian"])


def picks(device, boxes, scores, method="gaussian", **options):
    given = torch.tensor(boxes, dtype=torch.float32), torch.tensor(scores)
    indices, decayed = check(device, "soft_nms", *given, method=method, **options)
    return indices.tolist(), pytest.approx(decayed.tolist(), abs=1e-4)


def scene(count, scene=scenes.clustered, order=scenes.distinct, frames=1):
    rng = scenes.seeded(count)
    return scenes.boxes(rng, count, scene, frames), scenes.scores(rng, count, order=order)


@pytest.mark.parametrize("number", range(4))
def test_mmcvs_results(device, golden, number):
    data = golden("mmcv_soft_nms")
    given = dict(data.params["args"][number])
    given |= {"score_threshold": given.pop("min_score"), "plus_one": given.pop("offset")}
    found = check(device, "soft_nms", data["in_boxes"], data["in_scores"], **given)
    assert_close(found, (data[f"out_keep_{number}"], data[f"out_scores_{number}"]))


def test_it_picks_anew(device):
    boxes = [A, [1, 0, 11, 10], [4, 0, 14, 10]]
    assert picks(device, boxes, [0.9, 0.8, 0.7]) == ([0, 2, 1], [0.9, 0.4848, 0.1174])


def test_the_floor_holds_for_every_box(device):
    assert picks(device, [A], [0.2], score_threshold=0.3) == ([], [])
    boxes = [A, [0, 0, 10, 5]]
    assert picks(device, boxes, [1, 0.5], "linear", score_threshold=0.25)[0] == [0]
    assert picks(device, boxes, [1, 0.5], "linear", score_threshold=just_below(0.25))[0] == [0, 1]


def test_linear_decay_starts_above_the_threshold(device):
    given = [[0, 0, 10, 1], [0, 0, 6, 1]], [1, 0.5], "linear"
    assert picks(device, *given, iou_threshold=0.6)[1] == [1, 0.5]
    assert picks(device, *given, iou_threshold=just_below(0.6))[1] == [1, 0.2]


def test_without_a_floor_scores_of_0_stay_in_the_order_of_their_indices(device):
    found = picks(device, [A] * 4, [0.5, -1, 0.75, 1], "linear", score_threshold=None)
    assert found == ([3, 0, 2], [1, 0, 0])


def test_bad_rows_lower_nothing(device):
    boxes = [A, [0, 0, 10, math.inf], A, [5, 5, 5, 5], [9, 9, 1, 1]]
    assert picks(device, boxes, [math.nan, 0.9, 0.8, 0.7, 0.6]) == ([2, 3, 4], [0.8, 0.7, 0.6])
    assert picks(device, boxes, [math.nan, 0.9, 0.8, 0.7, 0.6], top_k=2)[0] == [2]


@METHODS
@pytest.mark.parametrize("kind", scenes.SCENES, ids=scenes.name_of)
def test_scenes(device, kind, method):
    check_exactly(device, "soft_nms", *scene(150, kind), method=method)


@pytest.mark.parametrize("order", scenes.ORDERS, ids=scenes.name_of)
def test_orders(device, order):
    check_exactly(
        device, "soft_nms", *scene(150, order=order), method="gaussian", score_threshold=0
    )


@pytest.mark.parametrize("count", [90, 300])
@pytest.mark.parametrize("choice", rotated.CHOICES, ids=rotated.name_of)
def test_overlaps(device, choice, count):
    rng = scenes.seeded(count)
    given = rotated.rows(rng, count, choice), scenes.scores(rng, count)
    method = "linear" if count < 100 else "gaussian"
    check_exactly(device, "soft_nms", *given, method=method, score_threshold=0.3, **choice)


def test_tubes_and_groups(device):
    boxes, scores = scene(400, frames=3)
    idxs = torch.tensor([-(2**63), 2**40, 5]).repeat(134)[:400]
    idxs[::50] = 7
    check_exactly(device, "soft_nms", boxes, scores, method="gaussian", idxs=idxs, plus_one=True)


def test_boxes_in_layers_by_size(device):
    given = scene(4200, scenes.mixed_sizes)
    scores = 0.99 + given[1] / 100
    options = {"method": "gaussian", "sigma": 0.01, "score_threshold": 0.98, "max_output": 400}
    check_exactly(device, "soft_nms", given[0], scores, **options)


@pytest.mark.parametrize("kind", [scenes.scattered, scenes.repeated], ids=scenes.name_of)
@pytest.mark.parametrize("cap", [0, 1, 12])
def test_a_cap_gives_the_first_picks(device, kind, cap):
    given = scene(900, kind)
    everything = run(device, "soft_nms", *given, method="gaussian")
    capped = run(device, "soft_nms", *given, method="gaussian", max_output=cap)
    assert_identical(capped, [field[:cap] for field in everything])


def test_work_follows_the_neighbours_and_stops_at_the_cap():
    def overlaps(count, **options):
        boxes = torch.arange(count)[:, None] // 100 * torch.tensor([0.0, 7, 0, 7])
        boxes += torch.arange(count)[:, None] % 100 * torch.tensor([7, 0, 7, 0]) + torch.tensor(A)
        given = boxes, scene(count)[1]
        return counted(fastanchors.soft_nms, *given, method="gaussian", **options)[1]["overlaps"]

    assert overlaps(20_000) < 20_000 * 200
    assert overlaps(20_000, max_output=10) < 2000


@pytest.mark.parametrize("cap", [None, 5, 70])
def test_a_batch(device, cap):
    boxes, scores = (x.unflatten(0, (3, 60)) for x in scene(180))
    scores[1] = math.nan
    options = {"method": "linear", "idxs": (scores > 0.5).int(), "top_k": 50, "max_output": cap}
    indices, _, counts = check_layouts(device, "soft_nms_padded", boxes, scores, **options)
    assert counts[1] == 0 and indices.shape == (3, cap or counts.max())


def test_dtypes(device):
    check_dtypes(device, "soft_nms", *scene(40), method="gaussian")


@pytest.mark.parametrize("shape", [(0, 5), (2, 0)])
def test_nothing_to_do(device, shape):
    given = torch.zeros(*shape, 4), torch.zeros(shape)
    for cap in (None, 3):
        check(device, "soft_nms_padded", *given, method="linear", max_output=cap)
    check(device, "soft_nms", torch.zeros(0, 4), torch.zeros(0), method="linear")


def test_a_bad_row_spoils_no_gradient():
    boxes, scores = scene(30)
    boxes[0], scores[1] = math.nan, math.nan
    given = map_tensors(torch.Tensor.requires_grad_, (boxes, scores))
    total = fastanchors.soft_nms(*given, method="gaussian")[1].sum()
    assert all(x.isfinite().all() and x.any() for x in torch.autograd.grad(total, given))


@pytest.mark.parametrize(
    "wrong",
    [
        {"method": "hard"},
        {"method": 1},
        {"sigma": 0},
        {"sigma": math.nan},
        {"iou_threshold": 45},
        {"score_threshold": -0.1},
        {"score_threshold": math.nan},
        {"top_k": -1},
        {"max_output": -1},
        {"idxs": torch.zeros(2)},
    ],
    ids=str,
)
def test_wrong_choices_are_named(wrong):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(wrong))} must"):
        fastanchors.soft_nms(*scene(3), **{"method": "linear"} | wrong)
