"""Inputs past each size at which the CUDA kernels change their ways, against the CPU's results.

The sizes: 1,024 keys in a sort tile, 255 in a share of a longer list and 8,192 in one merge; 2k
plus 16,384 in a selection's list, or 1,024 for a class; 2,048 candidates in a window of NMS, and
16,384 more for its spatial index; 1,024 boxes for that of matching. In the emulator a test also
sees which paths its call took.
"""

from contextlib import nullcontext

import pytest
import torch

from fastanchors import AnchorGrid, BoxCoding

from .. import emulator
from ..support import backends, codings, problems, scenes
from ..support.cuda_calls import CALL_IDS, EVERY_CALL, head, on_cpu, pyramid, scored_boxes
from ..support.layouts import channels_last, map_tensors
from ..support.parity import assert_identical, run

PRECISIONS = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


@pytest.fixture
def check(device, backend):
    def check(name, arguments, dtype=None, takes=(), multiprocessors=0):
        if dtype:
            arguments = map_tensors(
                lambda x: x.to(dtype) if x.is_floating_point() else x, arguments
            )
        emulated = backend == backends.EMULATOR
        with emulator.counting(multiprocessors) if emulated else nullcontext() as counters:
            result = run(device, name, **arguments)
        assert_identical(result, on_cpu(name, arguments))
        if counters and counters.launches:
            assert counters.paths >= set(takes)
        return result

    return check


def nested_crowds(rng, shape):
    """Crowds within crowds of nearly equal scores, with outliers that keep every range wide."""
    count = rng.integers(0, 7, shape)
    spread = rng.uniform(-1, 1, shape) * 2.0 ** (-8 * count)
    return 1.1 + spread * (rng.random(shape) < 0.3)


@pytest.mark.parametrize(("name", "make"), EVERY_CALL, ids=CALL_IDS)
def test_each_op(check, name, make):
    check(name, make(0))


@pytest.mark.parametrize("count", [127, 128, 129, 256, 257, 512, 513, 1024, 1025, 2048, 2049])
def test_nms_at_the_edges_of_tiles(check, count):
    check("nms", scored_boxes(count, count))


@PRECISIONS
@pytest.mark.parametrize("scene", [scenes.clustered, scenes.broken], ids=scenes.name_of)
def test_nms_over_windows(check, scene, dtype):
    kept = check("nms", scored_boxes(1, 8300, scene, scenes.extreme), dtype, ["another window"])
    assert 500 < len(kept) < 6000


def test_nms_that_keeps_more_than_a_window(check):
    assert len(check("nms", scored_boxes(2, 9000, scenes.scattered))) > 5000


def test_a_chain_of_decisions_through_windows(check):
    kept = check("nms", scored_boxes(3, 4700, scenes.chain, scenes.descending))
    assert kept.tolist() == list(range(0, 4700, 2))


@pytest.mark.parametrize(
    "scene", [s for s in scenes.SCENES if s != scenes.repeated], ids=scenes.name_of
)
def test_nms_by_the_index(check, scene):
    """The best boxes lie apart, so that enough are kept whatever the scene."""
    number = scenes.SCENES.index(scene)
    threshold = (0, 0.1, 0.3)[number % 3]
    call = scored_boxes(15, 19_000, scene, iou_threshold=threshold, plus_one=number % 2 == 1)
    call["boxes"][:300] = torch.arange(300.0)[:, None] * 40 + torch.tensor([0, 0, 20, 20])
    call["scores"][:300] += 2
    call["max_output"] = 3000
    check("nms", call, takes=["index of several levels"])


@PRECISIONS
def test_tubes_and_groups_by_the_index(check, dtype):
    """The second image is too sparse for an index."""
    rng = scenes.seeded(16)
    boxes = scenes.boxes(rng, 2 * 19_000, frames=2).view(2, -1, 8)
    boxes[:, ::5, 4:] = 0
    scores = scenes.scores(rng, 2, 19_000)
    scores[1, 3000:] = torch.nan
    groups = scenes.tensor(rng.integers(2, size=(2, 19_000)) << 40, torch.int64)
    call = {"boxes": boxes, "scores": scores, "idxs": groups, "iou_threshold": 0.1}
    check("nms_padded", call | {"max_output": 2500}, dtype, ["index"])


@pytest.mark.parametrize("top_k", [None, 37_000])
def test_a_cap_that_fills_late_takes_batches_and_rounds(check, top_k):
    """The best boxes are copies of three. In the second image they are few."""
    call = scored_boxes(17, 2 * 40_000, order=scenes.tied, top_k=top_k, max_output=60)
    boxes, scores = call["boxes"].view(2, -1, 4), call["scores"].view(2, -1)
    for image, copies in enumerate((36_980, 100)):
        best = scores[image].sort(descending=True, stable=True).indices[:copies]
        boxes[image, best] = boxes[image, :3].clone()[best % 3]
    call |= {"boxes": boxes, "scores": scores}
    _, counts = check("nms_padded", call, takes=["another batch", "another round"])
    assert (counts == 60).tolist() == [top_k is None, True]


@pytest.mark.parametrize("top_k", [None, 20_000])
def test_full_groups_leave_later_rounds(check, top_k):
    call = head(18, (60,), images=1, classes=4, max_per_group=3, top_k=top_k)
    call["scores"][0][:, 3::4] -= 1
    counts = check("detections", call, takes=["another round"]).counts
    assert counts == (9 if top_k else 12)


def test_tubes_and_groups_over_windows(check):
    rng = scenes.seeded(4)
    boxes = scenes.boxes(rng, 2 * 4600, frames=2).view(2, 4600, 8)
    call = {"boxes": boxes, "scores": scenes.scores(rng, 2, 4600), "iou_threshold": 0.1}
    check("nms_padded", call | {"idxs": scenes.tensor(rng.integers(2, size=(2, 4600)), torch.int8)})


@PRECISIONS
def test_two_rounds_of_merging_then_a_cap(check, dtype):
    call = scored_boxes(5, 33_000, order=scenes.tied)
    assert len(check("nms", call | {"iou_threshold": 1}, dtype, ["more merges"])) == 33_000
    assert len(check("nms", call | {"max_output": 200}, dtype)) == 200


@pytest.mark.parametrize("order", [*scenes.ORDERS, nested_crowds], ids=scenes.name_of)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_selection_from_more_than_a_list_holds(check, order, dtype):
    scores = scenes.scores(scenes.seeded(6), 2, 24_000, order=order, dtype=dtype)
    for k in (40, 7000):
        call = {"scores": [scores[:, :23_000], scores[:, 23_000:]], "k": k}
        check("topk_per_level", call, takes=["guess"] if k == 40 else [])
    # A threshold rules out a guess.
    call = scored_boxes(6, 24_000, top_k=40, score_threshold=-1e30) | {"scores": scores[0]}
    overflows = (scores[0].double() > -1e30).sum() > 17_000
    check("nms", call, takes=["another scan"] if overflows else [])


@pytest.mark.parametrize("misleading", [2, -2], ids=["too few pass", "too many"])
def test_a_sample_that_misleads(check, misleading):
    """In the first image, every sampled score is the best or the worst."""
    scores = scenes.scores(scenes.seeded(21), 2, 60_000)
    sampled = torch.arange(768) * 0x9E3779B9 % 2**32 * 60_000 >> 32
    scores[0, sampled] += misleading
    takes = ["wrong guess", "another scan"]
    check("topk_per_level", {"scores": [scores], "k": 1000}, takes=takes)


@PRECISIONS
@pytest.mark.parametrize("order", [scenes.distinct, scenes.constant], ids=scenes.name_of)
def test_lists_that_blocks_rank_together(check, order, dtype):
    """The more blocks there are, the smaller their shares."""
    for count, card in ((1025, 32), (1275, 3), (1276, 3), (3000, 9)):
        call = scored_boxes(22, count, order=order, iou_threshold=1)
        check("nms", call, dtype, ["ranks in shares"], card)


@pytest.mark.parametrize("scope", problems.SCOPES)
@pytest.mark.parametrize("best_class", [False, True])
@pytest.mark.parametrize("tied", [False, True])
def test_selection_that_one_count_does_not_settle(check, scope, best_class, tied):
    call = head(7, (80, 8), images=1, classes=2, top_k=300, top_k_per=scope, best_class=best_class)
    rng = scenes.seeded(7)
    for level, scores in enumerate(call["scores"]):
        # The best few spread over every scale, and the k-th lies in a crowd below them.
        crowd = rng.random(scores.shape) * (0 if tied else 2.0**-44)
        outliers = 2.0 ** rng.integers(-40, 9, scores.shape) * rng.choice([-1, 1], scores.shape)
        values = 0.7 + crowd + outliers * (rng.random(scores.shape) < 0.01)
        call["scores"][level] = scenes.tensor(values, torch.float64)
    call |= {"iou_threshold": None, "score_threshold": -1e30}  # which rules out a guess
    crowded = scope != "class" or not best_class or tied
    assert check("detections", call, takes=["another count"] if crowded else []).counts >= 300


@pytest.mark.parametrize("top_k_per", problems.SCOPES)
@pytest.mark.parametrize("nms_per", problems.SCOPES)
@pytest.mark.parametrize("order", [scenes.distinct, scenes.constant], ids=scenes.name_of)
def test_every_pair_of_scopes_on_crowded_maps(check, top_k_per, nms_per, order):
    scopes = {"top_k_per": top_k_per, "nms_per": nms_per}
    call = head(8, (36, 18), order=order, top_k=150, max_output=400, **scopes)
    check("detections", call)
    check("detections", call | {"score_threshold": 0.1})


@pytest.mark.parametrize(
    "options",
    [
        {"activation": "sigmoid", "score_threshold": 0.51},
        {"activation": "softmax", "background": 0, "score_threshold": 0.01},
        {"activation": "softmax", "best_class": True, "top_k_per": "class"},
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_activations_on_crowded_maps(check, options, dtype):
    call = head(9, (48, 8), top_k=100, **options)
    call["scores"][0] = channels_last(call["scores"][0])
    check("detections", call, dtype)
    check("detections", call | {"factors": [s[:, :3].flip(2) for s in call["scores"]]}, dtype)


@pytest.mark.parametrize(
    "options",
    [
        {"nms_per": "image", "classes": [1]},
        {"nms_per": "level", "score_threshold": 0.5},
        {"nms_per": "class", "max_per_group": 1500},
        {"nms_per": "class", "top_k": 9000, "max_output": 3000},
        {"nms_per": "class", "best_class": True, "classes": [0]},
    ],
    ids=str,
)
def test_more_than_a_window_in_the_engines_segments(check, options):
    call = head(10, (40, 4), images=1, classes=2) | options
    if options.get("best_class"):
        call["scores"][0][:, ::2] += 0.9
    assert check("detections", call).counts > 500


def test_more_segments_than_a_block_has_threads(check):
    call = head(11, (2,), images=9, classes=70, score_threshold=0.5, iou_threshold=0.2)
    check("detections", call)
    check("detections", call | {"top_k": 90, "max_output": 40})
    check("detections", call | {"top_k": 2, "top_k_per": "class"}, takes=["lists by block"])


@pytest.mark.parametrize("classes", [15, 17, 91, 513, 1204])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {"activation": "softmax", "background": 0, "top_k": 50},
        {"activation": "sigmoid", "best_class": True, "background": 3},
        {"activation": "sigmoid", "classes": [14], "score_threshold": 0.6},
    ],
    ids=str,
)
def test_rows_that_lanes_share(check, classes, dtype, options):
    call = head(19, (3, 2), classes=classes, order=scenes.tied) | options
    call["scores"][0] = channels_last(call["scores"][0])
    check("detections", call, dtype)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_scores_that_start_anywhere_within_16_bytes(check, dtype):
    scores = scenes.scores(scenes.seeded(20), 9, 301, dtype=dtype)
    for size in (1, 7, 301):
        check("topk_per_level", {"scores": [scores[:, :size]], "k": 301})


def test_a_table_that_takes_several_launches(check):
    cells = codings.anchors(scenes.seeded(12), "corners", 1100).numpy()
    check("grid_anchors", {"grid": AnchorGrid([cells], [8]), "feature_sizes": [(2, 3)]})


def test_more_items_than_a_small_cards_grid_has_threads(check):
    sides = [730, 30]
    maps = [(side, side) for side in sides]
    anchors = check("grid_anchors", {"grid": pyramid(sides), "feature_sizes": maps})
    deltas = scenes.normal(scenes.seeded(13), 200_000, 4)
    call = {"deltas": deltas, "anchors": anchors[-200_000:], "coding": BoxCoding.torchvision()}
    check("decode_boxes", call)


@pytest.mark.parametrize("force", ["none", "low_quality", "best_anchor", "all_best_anchors"])
@pytest.mark.parametrize("scene", [scenes.broken, scenes.lattice], ids=scenes.name_of)
@pytest.mark.parametrize("count", [600, 1100])
def test_matching_many_boxes(check, force, scene, count):
    boxes = scenes.boxes(scenes.seeded(14), 800 + 2 * count, scene)
    anchors = torch.cat([boxes[:800], boxes[1:3].repeat(50, 1) + torch.arange(100)[:, None] / 64])
    call = {"anchors": anchors, "boxes": boxes[800:].view(2, count, 4), "force": force}
    call |= {"high_threshold": 0.6, "low_threshold": 0.3, "min_force_iou": 0.2 * (count == 600)}
    takes = ["index", "anchors together"] + ["anchors apart"] * (scene == scenes.lattice)
    check("match_anchors", call, takes=takes if count > 1024 else [])


@PRECISIONS
@pytest.mark.parametrize("count", [512, 513, 1500])
def test_soft_nms_over_windows(check, count, dtype):
    check("soft_nms", scored_boxes(count, count, method="gaussian", score_threshold=0.2), dtype)


def test_soft_nms_in_a_crowd(check):
    call = scored_boxes(1, 600, scenes.concentric, method="gaussian", sigma=9.0, max_output=40)
    check("soft_nms", call | {"idxs": torch.arange(600) % 2}, takes=["soft-NMS crowd"])


def test_soft_nms_on_many_sorted_boxes(check):
    call = scored_boxes(2, 17_000, order=scenes.descending, method="linear", max_output=200)
    check("soft_nms", call, takes=["soft-NMS by words", "soft-NMS window overflows"])


@pytest.mark.parametrize("vote", [None, 0.3])
def test_merging_by_the_index_and_in_a_crowd(check, vote):
    call = scored_boxes(3, 2100, score="overlap_mean", vote_threshold=vote, max_output=150)
    call["boxes"][:1800:3] = call["boxes"][call["scores"].argmax()].clone()
    check("merge_boxes", call, takes=["index", "merging a crowd"])
