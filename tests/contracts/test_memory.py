"""Size limits, and memory that is linear, steady and given back."""

import contextlib

import pytest
import torch

import fastanchors
from fastanchors import AnchorGrid, BoxCoding

from ..fuzz.calls import valid_call
from ..support import memory, raw, scenes

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")

MB = 2**20
GRID = AnchorGrid([[[-8, -8, 8, 8]]], [8])


def vast(*shape):
    return torch.ones(()).expand(shape)


def engine(scores, deltas, anchors=None, **options):
    coding = BoxCoding.decoded() if anchors is None else BoxCoding.torchvision()
    options = {"activation": "none", "iou_threshold": 0.5} | options
    return fastanchors.detections(scores, deltas, anchors, coding, **options)


def assign(function, columns, classes=1, **options):
    head = vast(1, columns), vast(1, 4), vast(1, classes)
    return function(*head, vast(1, 4), vast(1), activation="none", **options)


TOO_LARGE = {
    "priors": lambda: fastanchors.ssd_priors(9, [2**16], [1], [1], [], [[]]),
    "anchors": lambda: fastanchors.grid_anchors(GRID, [(2**16, 2**15)]),
    "a product that wraps to 0": lambda: fastanchors.grid_anchors(GRID, [2**32]),
    "decoding": lambda: fastanchors.decode_boxes(vast(2**39, 4), vast(2**39, 4), BoxCoding.ssd()),
    "top-k": lambda: fastanchors.topk_per_level([vast(1, 2**30)] * 2, 1),
    "boxes": lambda: fastanchors.nms(vast(2**31, 4), vast(2**31), 0.5),
    "frames": lambda: fastanchors.nms(vast(1, 4 * (2**16 + 1)), vast(1), 0.5, frames=2**16 + 1),
    "images": lambda: fastanchors.nms_padded(vast(2**31, 0, 4), vast(2**31, 0), 0.5),
    "padding": lambda: fastanchors.nms_padded(
        vast(2**10, 1, 4), vast(2**10, 1), 0, max_output=2**31 - 1
    ),
    "candidates": lambda: engine(vast(1, 2**16, 2**15), vast(1, 2**16, 4)),
    "levels": lambda: engine([vast(1, 1)] * 17, [vast(1, 1, 4)] * 17),
    "assignment": lambda: fastanchors.assign_levels(vast(2**41, 4)),
    "matching": lambda: fastanchors.match_anchors(vast(2**31, 4), vast(1, 4), 0.5),
    "soft-NMS": lambda: fastanchors.soft_nms(vast(2**31, 4), vast(2**31), method="linear"),
    "soft-NMS images": lambda: fastanchors.soft_nms_padded(
        vast(2**31, 0, 4), vast(2**31, 0), method="linear"
    ),
    "merging": lambda: fastanchors.merge_boxes(
        vast(2**31, 4), vast(2**31), 0.5, indices=vast(1).long()
    ),
    "leaders": lambda: fastanchors.merge_boxes(
        vast(1, 4), vast(1), 0.5, indices=vast(1).long().expand(2**31)
    ),
    "overlaps": lambda: fastanchors.box_iou(vast(2**31, 4), vast(1, 4)),
    "overlaps' images": lambda: fastanchors.box_iou(vast(2**31, 1, 4), vast(1, 4)),
    "a matrix": lambda: fastanchors.box_iou(vast(2**21, 4), vast(2**20, 4)),
    "regions": lambda: fastanchors.roi_align(vast(1, 1, 1, 1), vast(2**31, 4), 1, 1),
    "a map's side": lambda: fastanchors.roi_align(vast(1, 1, 1, 2**31), vast(1, 4), 1, 1),
    "pooled values": lambda: fastanchors.roi_align(vast(1, 2**9, 1, 1), vast(1, 4), 2**16, 1),
    "pasted pixels": lambda: fastanchors.paste_masks(
        vast(1, 1, 1), vast(1, 4), 2**16, rule="detectron2"
    ),
    "pasted masks": lambda: fastanchors.paste_masks(
        vast(2**41, 1, 1), vast(2**41, 4), 1, rule="detectron2"
    ),
    "prototypes": lambda: fastanchors.prototype_masks(
        vast(2, 2**15, 2**15), vast(1, 2), vast(1, 4), 1
    ),
    "ATSS anchors": lambda: fastanchors.match_atss(vast(2**31, 4), vast(1, 4), [2**31]),
    "FCOS objects": lambda: fastanchors.match_fcos(vast(1, 4), vast(1, 2), vast(2**16, 2**15, 4)),
}
# Limits that are cheap to reach, each with a call of a given size.
REACHABLE = {
    "pooling levels": (
        16,
        lambda n: fastanchors.roi_align([vast(1, 1, 1, 1)] * n, vast(1, 4), 1, [1] * n),
    ),
    "bins": (2**16, lambda n: fastanchors.roi_align(vast(1, 1, 1, 1), vast(1, 4), (1, n), 1)),
    "samples": (
        2**16,
        lambda n: fastanchors.roi_align(vast(1, 1, 1, 1), vast(1, 4), 1, 1, sampling_ratio=n),
    ),
    "an image's side": (
        2**20,
        lambda n: fastanchors.paste_masks(vast(1, 1, 1), vast(1, 4), (1, n), rule="detectron2"),
    ),
    "a mask's side": (
        2**20,
        lambda n: fastanchors.paste_masks(vast(1, 1, n), vast(1, 4), 1, rule="detectron2"),
    ),
    "a prototype's side": (
        2**20,
        lambda n: fastanchors.prototype_masks(vast(1, 1, n), vast(1, 1), vast(1, 4), 1),
    ),
    "ATSS levels": (16, lambda n: fastanchors.match_atss(vast(n, 4), vast(1, 4), [1] * n)),
    "SimOTA's top-k": (32, lambda n: assign(fastanchors.match_simota, 4, top_k=n)),
    "anchors per object": (
        32,
        lambda n: assign(fastanchors.match_task_aligned, 2, max_per_object=n),
    ),
    "classes": (2**24, lambda n: assign(fastanchors.match_task_aligned, 2, n)),
}
# These are within the limits, but not within the cap.
TOO_HUNGRY = {
    "anchors": lambda: fastanchors.grid_anchors(GRID, [2**15]),
    "boxes": lambda: fastanchors.nms(vast(2**28, 4), vast(2**28), 0.5),
    "top-k": lambda: fastanchors.topk_per_level(vast(1, 2**28), 2**28),
    "candidates": lambda: engine(vast(1, 2**14, 2**14), vast(1, 2**14, 4)),
    "matching": lambda: fastanchors.match_anchors(vast(2**28, 4), vast(1, 4), 0.5),
}


def _under_a_cap(hungry, name):
    memory.cap(64 * MB)
    try:
        (TOO_HUNGRY if hungry else TOO_LARGE)[name]()
    finally:
        assert fastanchors.nms(vast(2, 4), vast(2), 0.5).tolist() == [0, 1]


@pytest.mark.parametrize("name", TOO_LARGE)
def test_sizes_beyond_the_limits_are_refused_at_once(name):
    with pytest.raises(ValueError, match=r"at most \d+|in \[0, 2147483647\]|1 to 65536"):
        memory.in_child(_under_a_cap, False, name)


@pytest.mark.parametrize("name", REACHABLE)
def test_a_limit_can_be_reached_but_not_passed(name):
    limit, call = REACHABLE[name]
    call(limit)
    with pytest.raises(ValueError, match=str(limit)):
        call(limit + 1)


@pytest.mark.parametrize("name", TOO_HUNGRY)
def test_running_out_of_memory_raises(name):
    with pytest.raises(
        (MemoryError, RuntimeError), match=r"DefaultCPUAllocator: can't allocate|bad_alloc"
    ):
        memory.in_child(_under_a_cap, True, name)


def _growth_over_many_calls():
    calls = [valid_call(scenes.seeded(seed), name) for name in raw.op_names() for seed in (0, 1)]
    calls += [valid_call(scenes.seeded(0), "decode_boxes").changed(anchor_form="unknown")]
    bound = [(call.op, call.arguments) for call in calls]

    def repeat(count):
        for _ in range(count // len(bound) + 1):
            for op, arguments in bound:
                with contextlib.suppress(ValueError):
                    op(**arguments)
        return memory.resident()

    before = repeat(3000)
    return repeat(100_000) - before


def test_memory_stays_flat_over_100000_calls():
    """A single op that lost 32 bytes a call would exceed this."""
    assert memory.in_child(_growth_over_many_calls) < 160_000


def _huge_call(name, count):
    rng = scenes.seeded(1)
    boxes, scores = scenes.boxes(rng, count, scenes.scattered), scenes.scores(rng, count)
    labels = (scores * 1e5).long() % 80
    call = {
        "nms": lambda: fastanchors.nms(boxes, scores, 0.5),
        "nms at a low threshold": lambda: fastanchors.nms(boxes, scores, 0.1),
        "batched_nms": lambda: fastanchors.batched_nms(boxes, scores, labels, 0.5),
        "topk_per_level": lambda: fastanchors.topk_per_level(scores[None], count // 2),
        "detections": lambda: engine(scores[None], boxes[None]),
        "match_anchors": lambda: fastanchors.match_anchors(
            boxes, boxes[:200], 0.5, force="low_quality"
        ),
    }[name]
    before = memory.resident()
    return memory.peak_of(call), memory.resident() - before


@pytest.mark.parametrize(
    ("name", "bytes_per_box"),
    [
        ("nms", 100),
        ("nms at a low threshold", 100),
        ("batched_nms", 100),
        ("topk_per_level", 100),
        ("match_anchors", 100),
        ("detections", 200),
    ],
)
def test_a_huge_call_takes_linear_memory_and_gives_it_back(name, bytes_per_box):
    count = 600_000
    peak, kept = memory.in_child(_huge_call, name, count)
    assert 4 * count < peak < bytes_per_box * count
    assert kept < MB


def _few_candidates(side, options):
    rng = scenes.seeded(2)
    scores = torch.rand(1, 3, side, side, generator=torch.Generator().manual_seed(2)) * 8 - 8
    scores[0, 1].view(-1)[rng.integers(side * side, size=1000)] += 20
    deltas = torch.zeros(1, 4, side, side, dtype=torch.float16)
    engine(scores[..., :9, :9], deltas[..., :9, :9], GRID, **options)  # Brings the code in.
    return memory.peak_of(lambda: engine(scores, deltas, GRID, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"top_k": 1000},
        {"top_k": 1000, "top_k_per": "level", "activation": "sigmoid", "best_class": True},
        {"score_threshold": 0.5, "activation": "sigmoid"},
        {"score_threshold": 0.99999, "activation": "softmax", "background": 0},
    ],
    ids="-".join,
)
def test_the_engine_takes_memory_for_candidates_and_not_for_anchors(options):
    """Four million anchors and a thousand candidates. One byte an anchor would exceed this."""
    assert memory.in_child(_few_candidates, 2048, options) < 2 * MB
