"""Small inputs that detectors get wrong, with the right values written out.

Each holds for the reference too. A suppression case goes through every op that suppresses.
"""

import functools
import math

import pytest
import torch

import fastanchors
from fastanchors import AnchorGrid, BoxCoding

from ..support.parity import check, run

A = [0, 0, 10, 10]
NAN = math.nan
TWICE = [[0, 0, 300, 300], [2, 2, 302, 302]]
NEIGHBOURS = [[0, 0, 4, 4], [1, 0, 5, 4]]

SUPPRESSION = {
    "area overflows float16": (TWICE, [0], {"dtypes": (torch.float16, torch.float16)}),
    "different dtypes": (TWICE, [0], {"dtypes": (torch.float32, torch.float16)}),
    "classes in half precision": (
        [[960, 960, 1000, 1000]] * 2,
        [0],
        {"labels": [20, 20], "dtypes": (torch.bfloat16, torch.bfloat16)},
    ),
    "classes and negative coordinates": ([A, [-11, -11, -1, -1]], [0, 1], {"labels": [0, 1]}),
    "logits as scores": ([A, A], [1], {"scores": [-3, -1]}),
    "equal scores": (
        [[20 * i, 0, 20 * i + 10, 10] for i in range(1001)],
        list(range(1001)),
        {"scores": [0.5] * 1001},
    ),
    "IoU equal to the threshold": ([[0, 0, 10, 1], [0, 0, 6, 1]], [0, 1], {"threshold": 0.6}),
    "threshold 0": ([[0, 0, 1, 1], [1, 0, 2, 1], [5, 5, 6, 6]], [0, 1, 2], {"threshold": 0}),
    "without +1": (NEIGHBOURS, [0, 1], {"threshold": 0.65}),
    "with +1": (NEIGHBOURS, [0], {"threshold": 0.65, "plus_one": True}),
    "a removed box removes nothing": ([A, [3, 0, 13, 10], [6, 0, 16, 10]], [0, 2], {}),
    "centre outside the suppressor": ([A, [0, 0, 24, 10]], [0], {"threshold": 0.4}),
    "empty boxes": ([[5, 5, 5, 5], [50, 50, 50, 50]], [0, 1], {}),
    "inverted boxes": ([[10, 10, 0, 0], A, [10, 10, 0, 0]], [0, 1, 2], {"threshold": 0}),
    "one NaN coordinate": ([A, A, [50, 50, NAN, 60]], [0], {"labels": [0, 0, 1]}),
    "NaN score": ([A, A], [0], {"scores": [0.9, NAN]}),
    "nothing to do": ([], [], {}),
}


def kept_by_every_op(
    call,
    boxes,
    scores=None,
    labels=None,
    threshold=0.5,
    plus_one=False,
    dtypes=(torch.float32,) * 2,
):
    boxes = torch.tensor(boxes, dtype=dtypes[0]).view(-1, 4)
    scores = torch.tensor(scores or [0.9, 0.8, 0.7][: len(boxes)], dtype=dtypes[1])
    idxs = torch.tensor(labels or [0] * len(boxes), dtype=torch.int64)
    options = {"iou_threshold": threshold, "plus_one": plus_one}
    if labels is None:
        yield call("nms", boxes, scores, **options)
    yield call("batched_nms", boxes, scores, idxs, **options)
    yield call("nms_padded", boxes[None], scores[None], idxs=idxs[None], **options)[0][0]
    table = scores.new_full((1, len(boxes), 21), NAN).scatter(
        2, idxs[None, :, None], scores[None, :, None]
    )
    decoded = BoxCoding.decoded()
    yield call(
        "detections", table, boxes[None], None, decoded, activation="none", **options
    ).indices[0]


@pytest.mark.parametrize("kind", SUPPRESSION)
def test_suppression(device, kind):
    boxes, right, options = SUPPRESSION[kind]
    with torch.autocast(device.type, torch.bfloat16):
        for kept in kept_by_every_op(functools.partial(check, device), boxes, **options):
            assert (kept.tolist(), kept.dtype) == (right, torch.int64)


@pytest.mark.parametrize("threshold", [45, -0.1, NAN])
@pytest.mark.parametrize("name", ["nms", "batched_nms", "nms_padded", "proposals"])
def test_threshold_out_of_range(device, name, threshold):
    boxes, scores = torch.ones(1, 2, 4), torch.ones(1, 2)
    arguments = {
        "nms": (boxes[0], scores[0]),
        "batched_nms": (boxes[0], scores[0], scores[0]),
        "nms_padded": (boxes, scores),
        "proposals": ([scores], boxes, None, BoxCoding.decoded(), (9, 9)),
    }[name]
    with pytest.raises(ValueError, match=rf"iou_threshold must be in \[0, 1\], got {threshold}"):
        run(device, name, *arguments, iou_threshold=threshold)


def best_box(device, scores, deltas, anchors):
    options = {"activation": "none", "iou_threshold": 0.5, "max_output": 1}
    result = check(
        device, "detections", scores, deltas, anchors, BoxCoding.torchvision(), **options
    )
    return result.boxes[0, 0].tolist()


def test_anchors_are_not_in_the_features_dtype(device):
    grid = AnchorGrid([[[-4, -4, 4, 4]]], [4])
    assert check(device, "grid_anchors", grid, [(1, 512)])[257].tolist() == [1024, -4, 1032, 4]
    features = torch.zeros(1, 5, 1, 512, dtype=torch.bfloat16)
    features[0, 0, 0, 257] = 1
    assert best_box(device, features[:, :1], features[:, 1:], grid) == [1024, -4, 1032, 4]


@pytest.mark.parametrize(
    ("anchor", "deltas", "right"),
    [
        ([1026, 1026, 1030, 1030], [0, 0, 0, 0], [1026, 1026, 1030, 1030]),
        ([0, 0, 16, 16], [0, 0, 200, 200], pytest.approx([-492, -492, 508, 508], rel=2e-7)),
    ],
    ids=["anchors are not narrowed", "exp does not overflow"],
)
def test_decoding(device, anchor, deltas, right):
    anchors, deltas = torch.tensor([anchor]).float(), torch.tensor([deltas]).bfloat16()
    assert (
        check(device, "decode_boxes", deltas, anchors, BoxCoding.torchvision())[0].tolist() == right
    )
    assert best_box(device, torch.ones(1, 1), deltas[None], anchors) == right


def test_nothing_to_decode(device):
    boxes = check(device, "decode_boxes", torch.ones(0, 4), torch.ones(0, 4), BoxCoding.ssd())
    assert (boxes.shape, boxes.dtype) == ((0, 4), torch.float32)


def test_an_image_and_a_class_without_candidates(device):
    scores, boxes = torch.tensor([[[0.0, 0]], [[0, 1]]]), torch.ones(2, 1, 4)
    options = {"activation": "none", "iou_threshold": 0.5, "score_threshold": 0.5}
    result = check(device, "detections", scores, boxes, None, BoxCoding.decoded(), **options)
    assert (result.labels.tolist(), result.counts.tolist()) == ([[-1], [1]], [0, 1])


def test_the_stride_is_not_inferred_by_division(device):
    last = check(device, "grid_anchors", AnchorGrid([[[-4, -4, 4, 4]]], [8]), [(68, 120)])[-1]
    assert ((last[:2] + last[2:]) / 2).tolist() == [952, 536]


def test_a_batch_axis(device):
    boxes = torch.tensor([[A, A], [A, [50, 50, 60, 60]]]).float()
    indices, counts = check(device, "nms_padded", boxes, torch.tensor([[0.9, 0.8]] * 2), 0.5)
    assert (indices.tolist(), counts.tolist()) == ([[0, -1], [0, 1]], [1, 2])


def test_export_after_a_score_mask():
    class Masked(torch.nn.Module):
        def forward(self, boxes, scores, idxs):
            mask = scores > 0.3
            return fastanchors.batched_nms(boxes[mask], scores[mask], idxs[mask], 0.5)

    boxes, idxs = torch.tensor([A] * 4).float(), torch.tensor([0, 0, 0, 1])
    exported = torch.export.export(Masked(), (boxes, torch.ones(4), idxs)).module()
    compiled = torch.compile(Masked(), fullgraph=True, backend="aot_eager")
    for scores, right in [([0.1, 0.8, 0.9, 0.5], [1, 2]), ([0.1] * 4, [])]:
        for program in (exported, compiled):
            assert program(boxes, torch.tensor(scores), idxs).tolist() == right
