"""The assigners against their references. tests/compat holds them to the frameworks."""

import math

import pytest
import torch

import fastanchors
from fastanchors import BACKGROUND

from ..support import memory, scenes
from ..support.assignments import RULES, scene
from ..support.layouts import map_tensors, needing_grad
from ..support.parity import assert_identical, check_exactly, run

each_rule = pytest.mark.parametrize("rule", RULES)


def checked(device, given, rule, **options):
    name, arguments = given.call(rule, **options)
    return check_exactly(device, name, **arguments)


def result(device, given, rule, **options):
    name, arguments = given.call(rule, **options)
    return run(device, name, **arguments)


@each_rule
def test_a_batch(device, rule):
    matches, targets = checked(device, scene(scenes.seeded(1)), rule)
    assert len(matches.unique()) > 6
    assert torch.equal(targets == 0, matches == BACKGROUND) or rule in ("yolox", "rtmdet")


@each_rule
def test_a_crowd_on_more_than_one_section_in_double(device, rule):
    given = scene(scenes.seeded(2), (), 40, (200, 300))
    checked(device, given._replace(boxes=given.boxes.double()), rule)


@each_rule
def test_anchors_in_any_order_with_ties(device, rule):
    rng = scenes.seeded(3)
    given = scene(rng, (), 10, (48, 64), per_cell=2)
    order = torch.from_numpy(rng.permutation(len(given.points)))
    predicted, logits = (given.predicted[order] / 8).round() * 8, given.logits[order] * 0
    boxes = (given.boxes[[0, 1, 2, 3, 4] * 2] / 4).round() * 4
    tied = given._replace(
        points=given.points[order], predicted=predicted, logits=logits, boxes=boxes
    )
    matches, _ = checked(device, tied, rule)
    assert 0 <= matches.max() < 5  # the later twin of an object loses every clash


@each_rule
def test_padding_and_an_empty_image(device, rule):
    given = scene(scenes.seeded(4), objects=6)
    given.boxes[1] = 0
    given.boxes[0, 4], given.boxes[0, 5] = 0, math.nan
    matches, targets = checked(device, given, rule)
    assert (matches[1] == BACKGROUND).all() and not targets[1].any()
    alone = given._replace(
        predicted=given.predicted[0],
        logits=given.logits[0],
        boxes=given.boxes[0, :4],
        labels=given.labels[0, :4],
    )
    assert_identical((matches[0], targets[0]), result(device, alone, rule))


@each_rule
@pytest.mark.parametrize("batch", [(), (0,), (2,)])
def test_no_objects(device, rule, batch):
    given = scene(scenes.seeded(5), batch, 0, (16, 16))
    matches, _ = checked(device, given, rule)
    assert matches.shape == (*batch, 6) and (matches == BACKGROUND).all()


@pytest.mark.parametrize("rule", ["ultralytics", "rtmdet"])
def test_labels_of_any_dtype_and_scores_as_the_head_has_them(device, rule):
    given = scene(scenes.seeded(6), (1,), size=(64, 64))
    given.labels[0, :2] = torch.tensor([-1, 3])
    given = given._replace(logits=given.logits.half().float())
    expected = checked(device, given, rule)
    assert not torch.isin(expected[0], torch.tensor([0, 1])).any()
    planar = given.logits.half().mT.contiguous().mT
    other = given._replace(logits=planar, labels=given.labels.float())
    assert_identical(result(device, other, rule), expected)


@pytest.mark.parametrize("rule", RULES[:5])
def test_a_bad_prediction_is_never_taken(device, rule):
    given = scene(scenes.seeded(7), ())
    taken = (result(device, given, rule)[0] >= 0).nonzero()[:, 0]
    given.predicted[taken[::2], 1], given.logits[taken[1::2]] = math.inf, math.nan
    matches, targets = checked(device, given, rule)
    assert (matches[taken] == BACKGROUND).all() and targets.isfinite().all() and targets.any()


def test_a_level_smaller_than_k_gives_all_its_anchors(device):
    anchors = torch.tensor([[0.0, 0, 8, 8], [8, 0, 16, 8], [0, 8, 8, 16], [8, 8, 16, 16]])
    matches, ious = check_exactly(device, "match_atss", anchors, anchors[:1], [4], top_k=9)
    assert matches.tolist() == [0, -1, -1, -1] and ious.tolist() == [1, 0, 0, 0]


def test_levels_whose_strides_do_not_double(device):
    matches, _ = checked(device, scene(scenes.seeded(12), strides=(4, 32, 8, 64)), "atss")
    assert len(matches.unique()) > 6


@pytest.mark.parametrize(
    ("rule", "options", "count"),
    [
        ("ultralytics", {}, 0),
        ("ultralytics", {"min_size": 16}, 4),
        ("tood", {}, 0),
        ("yolox", {}, 2),  # ten IoUs of a quarter
        ("rtmdet", {}, 0),
        ("atss", {}, 0),
        ("fcos", {}, 0),
    ],
)
def test_an_object_of_two_pixels_between_the_points(device, rule, options, count):
    given = scene(scenes.seeded(8), (), 1, (32, 32), (8,))
    box = torch.tensor([[15.0, 15, 17, 17]])
    given = given._replace(boxes=box, predicted=(box + torch.tensor([-1, -1, 1, 1])).expand(16, 4))
    assert (checked(device, given, rule, **options)[0] == 0).sum() == count


@pytest.mark.parametrize("rule", ["ultralytics", "one-to-one", "oriented", "tood"])
def test_each_object_has_limits_of_its_own(device, rule):
    given = scene(scenes.seeded(13), (2,), 30, (96, 128))
    limits = torch.tensor(scenes.seeded(14).choice([0.0, 16, 32], (2, 30, 2))).float()
    limits[0, :2], limits[0, 2:4, 0] = torch.tensor([math.nan, 0]), math.inf
    name, plain = given.call(rule, min_size=4)
    arguments = plain | {"points": given.points, "limits": limits}
    matches, _ = check_exactly(device, name, **arguments)
    least = limits[..., 1].gather(1, matches.clamp(min=0))
    assert (given.points[:, 2] >= least)[matches >= 0].all() and (least[matches >= 0] > 8).any()
    unwidened = arguments | {"limits": limits * torch.tensor([0, 1])}
    assert not torch.equal(matches, check_exactly(device, name, **unwidened)[0])


def test_an_object_may_win_more_anchors_than_it_picks(device):
    """Pairs of objects clash over each anchor, and lose it to a third that overlaps best."""
    points = torch.stack([torch.arange(40.0), torch.zeros(40)], 1)
    whole = torch.tensor([[-1.0, -9, 40, 9]])
    boxes = torch.cat([whole, (whole * 1.1).expand(80, 4)])
    labels = torch.cat([torch.zeros(1), torch.arange(80) // 2])
    head = points, whole.expand(40, 4), torch.eye(40) * 0.5 + 0.1, boxes, labels
    matches, _ = check_exactly(device, "match_task_aligned", *head, activation="none", top_k=1)
    assert matches.tolist() == [0] * 40


@each_rule
def test_targets_are_constants(rule):
    name, arguments = scene(scenes.seeded(9)).call(rule)
    assert not getattr(fastanchors, name)(**map_tensors(needing_grad, arguments))[1].requires_grad


@each_rule
def test_it_compiles_as_one_graph(rule):
    name, arguments = scene(scenes.seeded(9)).call(rule)
    function = getattr(fastanchors, name)
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend="eager")
    assert_identical(compiled(**arguments), function(**arguments))


@pytest.mark.parametrize(
    ("rule", "options", "message"),
    [
        ("tood", {"top_k": 33}, r"top_k must be in \[1, 32\]"),
        ("tood", {"activation": "softmax"}, "activation must be one of"),
        ("tood", {"labels": torch.zeros(2, 8, 1)}, r"labels must have shape \[2, 8\]"),
        ("tood", {"scores": torch.zeros(2, 3, 252)}, r"scores must have shape \[2, 252, "),
        ("yolox", {"points": torch.zeros(252, 2)}, r"points must have shape \[P, 4\]"),
        ("yolox", {"radius": -1}, "radius must be in"),
        ("atss", {"level_sizes": [12, 16]}, "level_sizes must add up to the 252 anchors"),
        ("fcos", {"boxes": torch.zeros(3, 5)}, r"boxes must have shape \[G, 4\]"),
    ],
)
def test_refusals(rule, options, message):
    with pytest.raises(ValueError, match=message):
        result(torch.device("cpu"), scene(scenes.seeded(10)), rule, **options)


def _crowd_peaks():
    given = scene(scenes.seeded(11), (16,), 2000, (640, 640), classes=2, per_cell=3)
    assert given.logits.shape == (16, 25_200, 2)
    peaks = {}
    for rule in ("ultralytics", "rtmdet", "atss", "fcos"):
        name, arguments = given.call(rule)
        function = getattr(fastanchors, name)
        peaks[rule] = memory.peak_of(lambda: function(**arguments)) - 16 * 25_200 * 12  # noqa: B023
    return peaks


def test_a_crowd_needs_under_50_mb():
    assert max(memory.in_child(_crowd_peaks).values()) < 50e6
