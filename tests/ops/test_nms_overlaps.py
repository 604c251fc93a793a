"""NMS by each overlap and by both rules, against brute force, on both sides of each size at which a
kernel changes its ways."""

import functools
from contextlib import nullcontext

import numpy as np
import pytest
import torch

import fastanchors

from .. import emulator
from ..support import backends, costly, rotated, scenes
from ..support.counts import counted, counting
from ..support.parity import assert_identical, check_dtypes, check_exactly, check_layouts, run

EACH_CHOICE = pytest.mark.parametrize("choice", rotated.CHOICES, ids=rotated.name_of)
BOTH_RULES = pytest.mark.parametrize("greedy", [True, False], ids=["greedy", "all better"])
POLYGON, GAUSSIAN = rotated.ROTATED[0], rotated.ROTATED[3]
_brute = {}


def detected(seed, count, choice, scene=scenes.clustered, frames=1):
    rng = scenes.seeded(seed)
    return rotated.rows(rng, count, choice, scene, frames), scenes.scores(rng, count)


def brute_force(boxes, scores, threshold, greedy=True, idxs=None, **options):
    """From all of ``box_iou``'s matrix, which knows no threshold, a band at a time."""
    order = scores.argsort(descending=True, stable=True)
    order = order[boxes[order].isfinite().all(1)]
    rows, removed = boxes[order], np.zeros(len(order), bool)
    groups = np.zeros(len(order)) if idxs is None else idxs[order].numpy()
    with backends.use(backends.CPU_BACKENDS[-2]):
        for first in range(0, len(rows), 256):
            band = first + np.flatnonzero(~removed[first : first + 256] | (not greedy))
            matrix = (fastanchors.box_iou(rows[band], rows[first:], **options) > threshold).numpy()
            for row, above in zip(band, matrix):
                if not (greedy and removed[row]):
                    later = row + 1 + np.flatnonzero(above[row + 1 - first :])
                    removed[later[groups[later] == groups[row]]] = True
    return order[~removed]


@pytest.fixture
def check(device, backend, request):
    """Checks a call, and that it takes the ways named for the CPU and for CUDA."""
    calls = iter(range(999))
    settings = repr({k: v for k, v in request.node.callspec.params.items() if k != "backend"})

    def check(boxes, scores, threshold, cpu=(), cuda=(), max_output=None, **options):
        key = request.node.originalname, settings, next(calls)
        if key not in _brute:
            _brute[key] = brute_force(boxes, scores, threshold, **options)
        watch = {backends.EMULATOR: emulator.counting, backends.CUDA: nullcontext}
        name = "batched_nms" if "idxs" in options else "nms"
        with watch.get(backend, counting)() as seen:
            kept = run(
                device,
                name,
                boxes,
                scores,
                iou_threshold=threshold,
                max_output=max_output,
                **options,
            )
        assert_identical(kept, _brute[key][:max_output])
        if backend == backends.EMULATOR:
            assert seen.paths >= set(cuda)
        elif backend != backends.CUDA:
            assert set(seen) >= set(cpu)
        return kept

    return check


@EACH_CHOICE
def test_every_scene(check, choice):
    for seed, scene in enumerate(scenes.SCENES):
        inputs = detected(seed, 300, choice, scene)
        for turn, threshold in enumerate([0, 0.1, 0.45, 0.8]):
            check(*inputs, threshold, greedy=(seed + turn) % 3 > 0, **choice)


@BOTH_RULES
@EACH_CHOICE
def test_equals_the_reference(device, choice, greedy):
    boxes, scores = detected(1, 60, choice, scenes.broken)
    options = {"idxs": torch.arange(60).view(2, 30) % 2, "top_k": 25, "max_output": 22}
    batch = boxes.double().view(2, 30, -1), scores.view(2, 30)
    check_exactly(device, "nms_padded", *batch, 0.3, greedy=greedy, **options, **choice)


@BOTH_RULES
@pytest.mark.parametrize("choice", rotated.UPRIGHT, ids=rotated.name_of)
def test_tubes_and_plus_one(check, choice, greedy):
    for count, scene in ((100, scenes.subpixel), (400, scenes.clustered), (400, scenes.broken)):
        inputs = detected(2, count, choice, scene, frames=3)
        check(*inputs, 0.25, greedy=greedy, frames=3, plus_one=True, **choice)


@pytest.mark.parametrize("choice", rotated.CHOICES[1:], ids=rotated.name_of)
def test_few_boxes_a_grid_and_its_layers(check, choice):
    check(*detected(3, 160, choice), 0.4, cpu=["greedy: all pairs"], **choice)
    check(*detected(3, 161, choice), 0.4, cpu=["greedy: grid"], **choice)
    boxes, scores = detected(4, 4096, choice, scenes.mixed_sizes)
    check(boxes[1:], scores[1:], 0.15, cpu=["greedy: grid"], **choice)
    check(boxes, scores, 0.15, cpu=["index: layers by size"], cuda=["another window"], **choice)


@EACH_CHOICE
def test_all_better_with_and_without_cudas_index(check, choice):
    boxes, scores = detected(5, 4097, choice)
    check(boxes[1:], scores[1:], 0.5, cpu=["all better: grid"], greedy=False, **choice)
    check(boxes, scores, 0.5, cuda=["index"], greedy=False, **choice)


def behind_a_crowd(choice, count):
    """The best boxes are long lines side by side, which fill a grid's vicinities."""
    rng = scenes.seeded(6)
    lines = torch.arange(float(count))[:, None] * torch.tensor([0, 1, 0, 1]) / 4096
    lines += torch.tensor([1e3, 0, 1001, 2**-16])
    lines[::2] = lines[::2, [1, 0, 3, 2]]
    if "rotation" in choice:
        lines = rotated.turned(rng, lines, choice["rotation"]) * torch.tensor([1, 1, 1, 1, 0])
    boxes = [rotated.rows(rng, 150, choice, scene) for scene in scenes.SCENES[:9]]
    scores = scenes.scores(rng, count) + 1, scenes.scores(rng, 9 * 150)
    return torch.cat([lines, *boxes]), torch.cat(scores)


@BOTH_RULES
@pytest.mark.parametrize("choice", rotated.CHOICES[1:], ids=rotated.name_of)
def test_a_tree_takes_over(check, choice, greedy):
    way = "greedy: tree" if greedy else "all better: tree"
    threshold = 0 if choice["overlap"] == "diou" else 0.15  # or its vicinities are short
    check(*behind_a_crowd(choice, 6000), threshold, cpu=[way], greedy=greedy, **choice)


@pytest.mark.parametrize("choice", rotated.CHOICES[1:], ids=rotated.name_of)
def test_groups_by_cudas_index(check, choice):
    boxes, scores = detected(7, 19_000, choice)
    options = {"idxs": torch.arange(19_000) % 2, "max_output": 2500}  # all in one round
    check(boxes, scores, 0.1, cuda=["index of several levels"], **options, **choice)


@BOTH_RULES
@pytest.mark.parametrize("choice", [rotated.UPRIGHT[1], GAUSSIAN], ids=rotated.name_of)
def test_a_cap_gives_a_prefix(device, choice, greedy):
    call = functools.partial(run, device, "batched_nms", greedy=greedy, **choice)
    inputs = *detected(8, 2500, choice), torch.arange(2500) % 2, 0.1
    kept = call(*inputs)
    for cap in (0, 1, 40, len(kept) - 1, len(kept) + 1):
        assert_identical(call(*inputs, max_output=cap), kept[:cap])


@pytest.mark.large
@pytest.mark.parametrize(
    ("choice", "greedy"), [({"overlap": "ios"}, True), ({}, False), (POLYGON, True)]
)
def test_enough_boxes_for_shards(device, choice, greedy):
    """Copies of one scene of whole numbers, too far apart to touch."""
    boxes, scores = detected(9, 400, choice, scenes.lattice)
    expected = brute_force(boxes, scores, 0.3, greedy, **choice)
    steps = torch.arange(23.0) * 64
    shifts = torch.cartesian_prod(steps, steps)
    shifts = torch.cat([shifts, torch.zeros(529, 3) if "rotation" in choice else shifts], 1)
    inputs = (shifts[:, None] + boxes).flatten(0, 1), scores.repeat(529)
    expected = (expected[:, None] + 400 * torch.arange(529)).flatten()
    assert_identical(run(device, "nms", *inputs, 0.3, greedy=greedy, **choice), expected)
    idxs = torch.arange(529 * 400) // 400 % 7
    kept = run(device, "batched_nms", *inputs, idxs, 0.3, greedy=greedy, **choice)
    assert_identical(kept, expected)


def test_layouts_and_dtypes(device):
    boxes, scores = detected(10, 24, POLYGON)
    check_layouts(device, "nms", boxes, scores, 0.3, **POLYGON)
    check_dtypes(device, "nms", boxes, scores, 0.3, **POLYGON)


def test_small_cases(device):
    def kept(rows, threshold, **options):
        scores = torch.tensor([0.9, 0.8, 0.7])[: len(rows)]
        boxes = torch.tensor(rows, dtype=torch.float32)
        return check_exactly(device, "nms", boxes, scores, threshold, **options).tolist()

    whole, fragment = [0, 0, 100, 20], [70, 0, 100, 20]
    assert kept([whole, fragment], 0.5, overlap="ios") == [0]
    assert kept([whole, fragment], 0.5, overlap="iof") == [0, 1]
    assert kept([fragment, whole], 0.5, overlap="iof") == [0]
    chain = [[0, 0, 10, 10], [3, 0, 13, 10], [6, 0, 16, 10]]
    assert kept(chain, 0.5, greedy=False) == [0]
    assert kept(chain, 0.52, overlap="diou") == [0, 1, 2]
    assert kept([[0, 0, 20, 4, 45], [5, 5, 20, 4, 45]], 0, **POLYGON) == [0, 1]
    assert kept([[0, 0, 9, 4, 7], [0, 0, 9, 4, 7]], fastanchors.just_below(1), **POLYGON) == [0]
    assert kept([[0, 0, 9, 4, torch.nan], [0, 0, 9, 4, 0], [0, 0, 0, 4, 0]], 0, **GAUSSIAN) == [
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("name", "rotation"), [("d2_rotated_nms", "ccw_degrees"), ("mmcv_rotated_nms", "cw_radians")]
)
def test_equals_detectron2_and_mmcv(device, golden, name, rotation):
    case = golden(name)
    inputs = case["in_boxes"], case["in_scores"]
    for place, threshold in enumerate(case.params["args"]["iou_threshold"]):
        kept = run(device, "nms", *inputs, threshold, rotation=rotation)
        assert_identical(kept, case[f"out_keep_{place}"])
    if "in_idxs" in case:
        kept = run(device, "batched_nms", *inputs, case["in_idxs"], 0.5, rotation=rotation)
        assert_identical(kept, case["out_batched_keep"])


def test_equals_ultralytics(device, golden):
    case = golden("yolo_obb")
    rows = case["in_pred"][0].T
    inputs = rows[:, [0, 1, 2, 3, 7]], *rows[:, 4:7].max(1)
    options = {"overlap": "probiou", "rotation": "cw_radians", "score_threshold": 0.1}
    for place, threshold in enumerate(case.params["args"]["iou_thres"]):
        kept = run(device, "batched_nms", *inputs, threshold, greedy=False, **options)
        assert_identical(kept, case[f"out_keep_{place}"])


def one_crowd(rng, count):
    return scenes.boxes(rng, count, scenes.repeated) + scenes.normal(rng, count, 4), 0.5, {}


@BOTH_RULES
@pytest.mark.parametrize("choice", [POLYGON, GAUSSIAN], ids=rotated.name_of)
@pytest.mark.parametrize(
    "scene", [costly.zero_rows, costly.seven_decades, one_crowd], ids=scenes.name_of
)
def test_ten_times_the_boxes_take_at_most_twenty_times_the_work(scene, choice, greedy):
    def work(count):
        rng = scenes.seeded(11)
        corners, threshold, _ = scene(rng, count)
        inputs = rotated.turned(rng, corners, choice["rotation"]), scenes.scores(rng, count)
        if scene is one_crowd:  # or more boxes would bring more angles to keep
            inputs[0][:, 4] = 1
        totals = counted(fastanchors.nms, *inputs, threshold, greedy=greedy, **choice)[1]
        return totals["overlaps"] + totals["bounds"]

    assert 0 < work(50_000) <= 20 * work(5000)
