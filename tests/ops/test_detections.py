import dataclasses
import math

import numpy as np
import pytest
import torch

import fastanchors
from fastanchors import AnchorGrid, BoxCoding

from ..support import codings, problems, scenes
from ..support.codings import CODINGS
from ..support.layouts import channels_last
from ..support.parity import (
    assert_identical,
    check,
    check_dtypes,
    check_exactly,
    check_layouts,
    run,
)
from ..support.problems import SCOPES, as_levels

MAPS, SLOTS, COUNT = [(7, 9), (4, 5)], [3, 2], 229
RANKINGS = {
    "none": {"activation": "none"},
    "sigmoid": {"activation": "sigmoid"},
    "softmax": {"activation": "softmax", "background": 0},
    "product": {"activation": "sigmoid", "factor_mode": "product"},
    "sqrt": {"activation": "sigmoid", "factor_mode": "sqrt"},
    "plain_product": {"activation": "none", "factor_mode": "product"},
    "plain_sqrt": {"activation": "none", "factor_mode": "sqrt"},
    "softmax_product": {"activation": "softmax", "factor_mode": "product"},
}


def head(seed, coding=CODINGS["torchvision"], classes=4, sets=1, frames=1, images=2):
    """The arguments of a call on rows that hold both levels."""
    rng = scenes.seeded(seed)
    grid = problems.any_grid(rng, coding.anchor_form, MAPS, SLOTS, frames)
    return {
        "scores": scenes.normal(rng, images, COUNT, classes, mean=-2, scale=2),
        "deltas": scenes.normal(rng, images, COUNT, sets * frames * 4 * coding.bins),
        "anchors": dataclasses.replace(grid, clip=False, feature_sizes=MAPS),
        "coding": coding,
        "activation": "sigmoid",
        "score_threshold": 0.5,
        "iou_threshold": 0.3,
    }


def selection(scores, ranking, factors=None):
    """The arguments of a call that only selects among ``[N, P, C]`` scores."""
    call = {"scores": scores, "deltas": torch.zeros(4).expand(*scores.shape[:2], 4)}
    if "factor_mode" in RANKINGS[ranking]:
        call["factors"] = scores[..., :1].flip(1) if factors is None else factors
    fixed = {"anchors": None, "coding": BoxCoding.decoded(), "iou_threshold": None}
    return call | fixed | RANKINGS[ranking]


@pytest.mark.parametrize("seed", range(120))
def test_random_calls(device, seed):
    check_exactly(device, "detections", **problems.engine_call(scenes.seeded(1, seed), side=7))


@pytest.mark.large
@pytest.mark.parametrize("seed", range(20))
def test_random_calls_on_larger_maps(device, seed):
    check_exactly(device, "detections", **problems.large_engine_call(scenes.seeded(2, seed)))


@pytest.mark.parametrize(
    "option",
    [
        {"activation": "none"},
        {"activation": "softmax"},
        {"iou_threshold": None},
        {"background": 0},
        {"background": -1},
        {"factors": torch.linspace(0, 4, 2 * COUNT).view(2, COUNT)},
        {"factors": torch.linspace(-2, 2, 2 * COUNT).view(2, COUNT, 1), "factor_mode": "sqrt"},
        {"best_class": True},
        {"classes": [3, 1, 3]},
        {"classes": []},
        {"score_threshold": 0.8},
        *[{"top_k": 9, "top_k_per": scope} for scope in SCOPES],
        {"scale_to_image": True},
        {"clip": True},
        {"min_size": 7},
        {"center_inside": True},
        {"plus_one": True},
        {"nms_per": "level"},
        {"nms_per": "image"},
        *[{"max_per_group": 5, "nms_per": scope} for scope in SCOPES],
        {"max_output": 10},
        {"max_output": 400},
    ],
    ids="-".join,
)
def test_each_option_takes_effect(device, option):
    call = head(3) | {"image_sizes": [(70, 90), (100, 60)]}
    result = check(device, "detections", **call | option)
    assert not torch.equal(result.boxes, run(device, "detections", **call).boxes)


@pytest.mark.parametrize("name", CODINGS)
def test_boxes_equal_those_of_the_anchor_and_decode_ops(device, name):
    call = head(4, CODINGS[name], classes=2, sets=2, frames=2, images=1)
    result = check(device, "detections", **call)
    anchors = run(device, "grid_anchors", call["anchors"])
    decoded = run(device, "decode_boxes", call["deltas"][0], anchors, call["coding"])
    assert_identical(result.boxes, decoded.view(COUNT, 2, 8)[result.indices, result.labels])
    assert_identical(run(device, "detections", **call | {"anchors": anchors}), result)


@pytest.mark.parametrize("ranking", RANKINGS)
@pytest.mark.parametrize("best_class", [False, True])
def test_every_way_to_hold_a_head(device, ranking, best_class):
    call = head(5, classes=19) | RANKINGS[ranking]
    call |= {"best_class": best_class, "score_threshold": 0.1, "top_k": 30, "top_k_per": "level"}
    call["scores"] = call["scores"].round(decimals=1)
    if "factor_mode" in call:
        call["factors"] = call["scores"][..., :1].flip(1) + 3
    expected = check_exactly(device, "detections", **call)
    names = [name for name in ("scores", "deltas", "factors") if name in call]
    table = run(device, "grid_anchors", call["anchors"])
    for form in ("rows", "maps", "split"):
        levels = {name: as_levels(call[name], MAPS, SLOTS, form) for name in names}
        last = {name: [*map(channels_last, levels[name])] for name in names}
        for change in (levels, last, levels | {"anchors": table}, {"scores": levels["scores"]}):
            assert_identical(run(device, "detections", **call | change), expected, form)


@pytest.mark.parametrize("form", ["joined", "maps"])
@pytest.mark.parametrize("activation", ["sigmoid", "softmax"])
def test_strides_and_dtypes(device, form, activation):
    call = head(6, images=1) | {"activation": activation, "max_output": 15}
    scores, deltas = (as_levels(call.pop(key), MAPS, SLOTS, form) for key in ("scores", "deltas"))
    check_layouts(device, "detections", scores, deltas, **call)
    check_dtypes(device, "detections", scores, deltas, **call)


@pytest.mark.parametrize("ranking", RANKINGS)
@pytest.mark.parametrize("size", [(1, 1), (1, 37), (37, 1)], ids=str)
def test_maps_of_one_row_or_column(device, ranking, size):
    """The stride of an axis with one element may be anything."""
    scores, deltas = (scenes.normal(scenes.seeded(21), 1, 2, k, *size) for k in (3, 4))
    call = selection(scores, ranking, scores[:, :, :1] + 2) | {"deltas": deltas}
    check_layouts(device, "detections", **call, top_k=9)


def test_one_class_map_shared_by_a_cells_anchors(device):
    call = head(7)
    maps = as_levels(call["scores"], MAPS, SLOTS, "split")
    check(device, "detections", **call | {"scores": [x[:, :1].expand(x.shape) for x in maps]})


@pytest.mark.parametrize("ranking", RANKINGS)
@pytest.mark.parametrize("order", scenes.ORDERS, ids=scenes.name_of)
def test_selection_with_every_order_of_scores(device, ranking, order):
    scores = scenes.scores(scenes.seeded(8), 1, 1100, 5, order=order) * 8 - 4
    call = selection(scores, ranking)
    check_exactly(device, "detections", **call, top_k=60)
    check_exactly(device, "detections", **call, top_k=9, top_k_per="class", score_threshold=0.2)
    check_exactly(device, "detections", **call, best_class=True, max_output=40)


@pytest.mark.large
@pytest.mark.parametrize("ranking", ["none", "sigmoid", "softmax", "sqrt"])
@pytest.mark.parametrize("order", [scenes.tied, scenes.one_blob], ids=scenes.name_of)
def test_one_image_that_threads_share(device, ranking, order):
    scores = scenes.scores(scenes.seeded(22), 1, 33001, 20, order=order) * 8 - 4
    call = selection(scores, ranking)
    for name in {"scores", "deltas", "factors"} & set(call):
        call[name] = as_levels(call[name], [(91, 110), (1, 2971)], [3, 1], "split")
    check_exactly(device, "detections", **call, top_k=300, top_k_per="level")
    check_exactly(device, "detections", **call, top_k=300, best_class=True, score_threshold=0.01)


@pytest.mark.large
def test_shared_scores_are_each_read_once_in_any_layout(device):
    """Every score above the threshold is returned, and the middle one is among them."""
    scores = scenes.scores(scenes.seeded(23), 1, 91 * 121 * 3, 21)
    scores.view(-1)[scores.numel() // 2 - 1 : scores.numel() // 2 + 2] = 1
    call = selection(scores, "none")
    for name in ("scores", "deltas"):
        call[name] = as_levels(call[name], [(91, 121)], [3], "split")
    check_layouts(device, "detections", **call, score_threshold=0.99)


@pytest.mark.parametrize("ranking", RANKINGS)
@pytest.mark.parametrize("logit", [-100.0, -87.5, -3.0, 0.0, 2.0, 9.0, 16.0])
def test_scores_next_to_the_threshold(device, ranking, logit):
    """The threshold is each time a score itself, with others a few roundings from it."""
    rng = scenes.seeded(9)
    scores = torch.full((1, 300, 3), -200.0)
    scores[..., 0] = 0
    scores[..., 1] = logit + scenes.normal(rng, 300, scale=1e-6) * max(1, math.exp(logit - 2))
    if ranking.startswith("plain"):
        scores /= 32  # Beside a factor, class values are probabilities.
    factors = scenes.tensor(rng.choice([1, 1.0000001, 30], (1, 300, 1)))
    call = selection(scores, ranking, factors) | {"classes": [1]}
    everything = check_exactly(device, "detections", **call).scores[0]
    for threshold in everything[20::130].tolist() or [0]:
        result = check_exactly(device, "detections", **call, score_threshold=threshold)
        assert_identical(result.scores[0], everything[everything > threshold])


@pytest.mark.parametrize("threshold", [-1, 0, 1e-45, fastanchors.just_below(1), 1, 2])
def test_thresholds_at_the_ends_of_the_sigmoid(device, threshold):
    logits = torch.tensor([-math.inf, -200, -103.5, -88.5, -50, 0, 16.5, 17.5, 200, math.inf])
    for ranking in ("sigmoid", "product"):
        call = selection(logits.view(1, -1, 1), ranking, torch.full((1, 10), 200.0))
        check_exactly(device, "detections", **call, score_threshold=threshold)


@pytest.mark.parametrize("classes", [1, 40])
@pytest.mark.parametrize(("ranking", "factor"), [("plain_product", 0.25), ("plain_sqrt", 0.0625)])
def test_a_factor_must_itself_pass_the_threshold(device, ranking, factor, classes):
    """Only a class value above 1 shows it."""
    factors = torch.tensor([[factor / 2, factor, factor * 1.001, math.nan, 1]])
    call = selection(torch.full((1, 5, classes), 9.0), ranking, factors) | {"classes": [0]}
    assert check(device, "detections", **call, score_threshold=0.25).indices.tolist() == [[4, 2]]
    assert check(device, "detections", **call).indices.tolist() == [[4, 2, 1, 0]]


def test_a_lone_sigmoid_ranks_by_logit(device):
    result = check(device, "detections", **selection(torch.tensor([[[30.0], [40]]]), "sigmoid"))
    assert (result.scores.tolist(), result.indices.tolist()) == ([[1, 1]], [[1, 0]])


def test_best_class_skips_nan_and_background_and_precedes_the_filter(device):
    scores = torch.tensor([[[9, math.nan, 2, 2], [9, 3, 1, 0], [9, *[math.nan] * 3], [0, 0, 1, 4]]])
    call = selection(scores, "none") | {"background": 0, "best_class": True, "classes": [1, 2]}
    result = check(device, "detections", **call)
    assert (result.indices.tolist(), result.labels.tolist()) == ([[1, 0]], [[1, 2]])


def test_a_thousand_classes(device):
    scores = scenes.normal(scenes.seeded(10), 1, 20, 1203, scale=3)
    for scope in ("image", "class"):
        call = selection(scores, "softmax") | {"score_threshold": 0.01, "top_k_per": scope}
        check(device, "detections", **call, top_k=50, classes=range(0, 1203, 2))


@pytest.mark.parametrize("top_k", [None, 4300])
@pytest.mark.parametrize("max_output", [None, 20])
def test_more_candidates_than_one_block(device, top_k, max_output):
    """The best box removes nearly all, so the last ones in order decide the result."""
    rng = scenes.seeded(11)
    boxes = scenes.boxes(rng, 4400, scenes.scattered)[None]
    boxes[0, :4250] = boxes[0, 0]
    call = selection(scenes.scores(rng, 1, 4400, 1, order=scenes.descending), "none")
    call |= {"deltas": boxes, "iou_threshold": 0.5, "top_k": top_k, "max_output": max_output}
    assert check(device, "detections", **call).indices.max() > 4096


@pytest.mark.parametrize("nms_per", SCOPES)
@pytest.mark.parametrize("max_per_group", [None, 12])
def test_a_cap_gives_a_prefix_though_the_best_boxes_are_dropped(device, nms_per, max_per_group):
    call = head(12, images=1) | {"score_threshold": None, "min_size": 2, "nms_per": nms_per}
    call["deltas"][call["scores"].amax(-1) > -1] = torch.tensor([0, 0, -50.0, 0])
    full = check(device, "detections", **call, max_per_group=max_per_group)
    for cap in (0, 1, 5, int(full.counts)):
        result = run(device, "detections", **call, max_per_group=max_per_group, max_output=cap)
        assert_identical(result[:4], [column[:, :cap] for column in full[:4]])


def test_a_bad_row_changes_no_good_one(device):
    call = head(13) | {"image_sizes": (80, 80), "clip": True}
    absent = call["scores"].clone()
    absent[:, ::3] = -20
    expected = check(device, "detections", **call | {"scores": absent})
    call["scores"][:, ::9] = math.nan
    call["deltas"][:, 3::9, 0] = math.inf
    call["deltas"][:, 6::9, 3] = math.nan
    assert_identical(check(device, "detections", **call), expected)


def test_per_class_deltas_without_a_last_background(device):
    call = head(14, sets=4) | {"background": -1}
    expected = check(device, "detections", **call)
    assert_identical(
        run(device, "detections", **call | {"deltas": call["deltas"][..., :12]}), expected
    )


def test_anchors_per_image(device):
    anchors = codings.anchors(scenes.seeded(15), "corners", 2, COUNT)
    check(device, "detections", **head(15) | {"anchors": anchors})


def test_size_rules_at_their_edges(device):
    boxes = torch.tensor([[0, 0, 8, 8], [0, 0, 7.99, 8], [10, 0, 30, 9], [10, 0, 29.9, 9]])
    call = selection(torch.ones(2, 4, 1), "none") | {"deltas": boxes.expand(2, 4, 4)}
    call |= {"image_sizes": [(50, 20, 1), (50, 21, 1.125)], "min_size": 8, "center_inside": True}
    assert check(device, "detections", **call).indices.tolist() == [[0, 3], [2, 3]]


@pytest.mark.parametrize("cap", [None, 3])
def test_nothing_to_return(device, cap):
    for images, change in [(0, {}), (2, {"top_k": 0}), (2, {"max_per_group": 0})]:
        result = check(device, "detections", **head(16, images=images), **change, max_output=cap)
        assert result.boxes.shape == (images, cap or 0, 4)
    result = check(
        device, "detections", **selection(torch.ones(2, 0, 3), "softmax"), max_output=cap
    )
    assert result.counts.tolist() == [0, 0]


def test_sixteen_levels(device):
    rng = scenes.seeded(17)
    grid = AnchorGrid([[[-9, -9, 9, 9]]] * 16, range(1, 17))
    scores = [scenes.normal(rng, 2, 2, 2, 3) for _ in range(16)]
    deltas = [scenes.normal(rng, 2, 4, 2, 3) for _ in range(16)]
    options = {"top_k": 5, "top_k_per": "level", "nms_per": "level", "iou_threshold": 0.5}
    check(
        device, "detections", scores, deltas, grid, CODINGS["caffe"], activation="none", **options
    )


def test_per_image_drops_the_padding(device):
    call = head(18)
    call["scores"][1] = -20
    result = run(device, "detections", **call, max_output=500)
    full, empty = result.per_image()
    assert_identical(full, [column[0] for column in run(device, "detections", **call)[:4]])
    assert [list(column.shape) for column in empty] == [[0, 4], [0], [0], [0]]


def test_arguments_as_users_have_them():
    call = head(19)
    plain = {"image_sizes": [(70, 90)] * 2, "classes": [1, 2], "top_k": 40, "min_size": 4.0}
    expected = fastanchors.detections(**call, **plain, clip=True, background=0)
    result = fastanchors.detections(
        **call | {"scores": (call["scores"],), "score_threshold": np.float16(0.5)},
        image_sizes=np.array([[70.0, 90.0]] * 2),
        classes=torch.tensor([2, 1]),
        top_k=np.uint8(40),
        min_size=4,
        clip=np.True_,
        background=np.int64(0),
        feature_sizes=np.array(MAPS),
    )
    assert_identical(result, expected)


def test_autocast_changes_nothing(device):
    call = head(20)
    call |= {"scores": call["scores"].bfloat16(), "deltas": call["deltas"].bfloat16()}
    expected = check(device, "detections", **call)
    with torch.autocast(device.type, torch.bfloat16):
        assert_identical(run(device, "detections", **call), expected)


@pytest.mark.parametrize("iou_threshold", [None, 0.5])
def test_a_box_that_clipping_makes_infinite_is_dropped(device, iou_threshold):
    """The values in a tensor of sizes go unchecked, as that would wait for the GPU."""
    call = selection(torch.ones(2, 3, 1), "none") | {"iou_threshold": iou_threshold, "clip": True}
    call["image_sizes"] = torch.tensor([[9, -math.inf], [9, 9]])
    assert check_exactly(device, "detections", **call).counts.tolist() == [0, 3]


@pytest.mark.parametrize("images", [1, 2, 3])
def test_fractional_sizes_and_scales_as_numbers_and_as_tensors(device, images):
    rng = scenes.seeded(24)
    call = selection(scenes.scores(rng, images, 60, 1), "none") | {"clip": True, "min_size": 9}
    call["deltas"] = scenes.boxes(rng, images * 60, scenes.scattered).view(images, 60, 4)
    table = [[70.5 - 9 * image, 80.25, 1 + image / 2] for image in range(images)]
    for sizes in (table, table[-1], [row[:2] for row in table]):
        found = check_exactly(device, "detections", **call, image_sizes=sizes)
        assert 0 < found.counts.min() < 60
        for dtype in (torch.float32, torch.float64):
            info = torch.tensor(sizes, dtype=dtype)
            assert_identical(run(device, "detections", **call, image_sizes=info), found)
