"""Each op's ONNX form against its kernels, in both runtimes and at other sizes than the example's.

An export takes seconds, so a test makes one model of several calls.
"""

import pytest
import torch

import fastanchors as fa
from fastanchors import AnchorGrid, BoxCoding

from ..support import masks, rotated, runtimes, scenes
from ..support.runtimes import check, free

pytestmark = runtimes.QUIET

GRID = AnchorGrid([[[-8, -8, 8, 8], [-12, -6, 12, 6]], [[-16, -16, 16, 16]]], [8, 16])


def batch(images, count, scene, order):
    rng = scenes.seeded(images, count)
    boxes = scenes.boxes(rng, images * count, scene).view(images, count, 4)
    groups = scenes.tensor(rng.choice([-7, 0, 90], (images, count)), torch.int64)
    return boxes, scenes.scores(rng, images, count, order=order), groups


def on_the_threshold():
    """Pairs whose IoU is 0.5 or just above, and an inverted twin of the best box."""
    pairs = [[0, 0, 2, 1], [0, 0, 1, 1], [0, 5, 2 - 2**-22, 6], [0, 5, 1, 6], [2, 1, 0, 0]]
    return torch.tensor([pairs]), torch.ones(1, 5), torch.zeros(1, 5, dtype=torch.int64)


BATCHES = [
    batch(2, 50, scenes.clustered, scenes.distinct),
    on_the_threshold(),
    batch(3, 700, scenes.lattice, scenes.tied),
    batch(2, 200, scenes.broken, scenes.extreme),
    batch(2, 90, scenes.repeated, scenes.signed_zeros),
    batch(2, 90, scenes.chain, scenes.mostly_nan),
    batch(2, 9, scenes.clustered, lambda rng, shape: rng.random(shape) * torch.nan),
    batch(1, 1, scenes.clustered, scenes.constant),
    batch(1, 0, scenes.clustered, scenes.constant),
]


def test_nms_and_top_k():
    def program(boxes, scores, groups):
        return (
            fa.nms(boxes[0], scores[0], 0.5),
            fa.batched_nms(boxes[0], scores[0], groups[0], 0.0, top_k=40, max_output=25),
            fa.nms_padded(
                boxes.round(), scores, 0.25, idxs=groups, score_threshold=0.25, plus_one=True
            ),
            fa.topk_per_level([scores, groups.float()], 30),
        )

    assert program(*on_the_threshold())[0].tolist() == [0, 1, 2, 4]
    crowd = batch(1, 9000, scenes.crowded, scenes.periodic)
    check(program, *BATCHES, crowd, dynamic=[free(0, 1)] * 3, tolerance=0)


@pytest.mark.slow
def test_other_overlaps_and_tubes():
    def program(boxes, scores, groups):
        tubes = torch.cat([boxes, boxes.flip(1)], 2)
        return (
            fa.nms_padded(boxes, scores, 0.5, idxs=groups, overlap="diou", max_output=30),
            fa.nms_padded(boxes, scores, 0.5, idxs=groups, overlap="iof", greedy=False),
            fa.nms(tubes[0], scores[0], 0.25, frames=2, plus_one=True),
            fa.box_iou(boxes, boxes[0, :9], overlap="diou"),
        )

    check(program, *BATCHES, dynamic=[free(0, 1)] * 3)


@pytest.mark.slow
def test_rotated_overlaps():
    def program(boxes, scores, groups):
        yolo = {"rotation": "cw_radians", "overlap": "probiou"}
        return (
            fa.nms_padded(boxes, scores, 0.3, idxs=groups, rotation="ccw_degrees"),
            fa.nms_padded(boxes, scores, 0.5, **yolo, max_output=40),
            fa.nms_padded(boxes, scores, 0.5, **yolo, greedy=False),
            fa.box_iou(boxes, boxes[:, :9], rotation="ccw_degrees"),
        )

    rng = scenes.seeded(0)
    calls = [(rotated.turned(rng, boxes, "cw_degrees"), *rest) for boxes, *rest in BATCHES]
    check(program, *calls, dynamic=[free(0, 1)] * 3)


@pytest.mark.slow
def test_fixed_sizes():
    """OpenVINO fuses more steps when it knows their shapes."""

    def program(turned, boxes, small):
        return (
            fa.box_iou(turned, turned[:9], rotation="cw_degrees"),
            fa.paste_masks(small, boxes, (57, 40), rule="torchvision"),
            fa.match_anchors(turned, turned[:9], 0.5, rotation="cw_degrees"),
            fa.assign_levels(boxes * 20),
        )

    rng = scenes.seeded(0)
    turned = rotated.turned(rng, BATCHES[0][0][0], "cw_degrees")
    inputs = turned, masks.boxes_around(rng, 5, (57, 40)), scenes.scores(rng, 5, 10, 12)
    check(program, inputs)


@pytest.mark.slow
def test_soft_nms():
    def program(boxes, scores, groups):
        return (
            fa.soft_nms(boxes[0], scores[0], method="linear", iou_threshold=0.5, top_k=60),
            fa.soft_nms_padded(boxes, scores, method="gaussian", idxs=groups, max_output=30),
        )

    model = check(program, *BATCHES, dynamic=[free(0, 1)] * 3)
    # OpenVINO can find NaN greater than a number, so a loop asks that only of its count of scores.
    bodies = [node.attribute[0].g for node in model.graph.node if node.op_type == "Loop"]
    assert [sum("Greater" in node.op_type for node in body.node) for body in bodies] == [1, 1]


@pytest.mark.slow
def test_a_loop_ends_on_a_batch_without_images():
    def program(boxes, scores):
        return fa.soft_nms_padded(boxes, scores, method="linear", max_output=5)

    model = runtimes.export(program, BATCHES[0][:2], [free(0, 1)] * 2)
    found = runtimes.load(model, "onnxruntime")(torch.zeros(0, 9, 4), torch.zeros(0, 9))
    assert [list(field.shape) for field in found] == [[0, 5], [0, 5], [0]]


@pytest.mark.slow
def test_merging():
    def program(boxes, scores, groups):
        voting = {"vote_threshold": 0.6, "score": "overlap_mean", "max_output": 20}
        return (
            fa.merge_boxes(boxes, scores, 0.5, extras=boxes[..., :3], idxs=groups, score="mean"),
            fa.merge_boxes(boxes[0], scores[0], 0.3, box="enclosing", **voting),
        )

    # Sums of vast or denormal scores need float64, which OpenVINO lacks.
    calls = *BATCHES[:3], batch(2, 200, scenes.broken, scenes.tied), *BATCHES[5:]
    check(program, *calls, dynamic=[free(0, 1)] * 3)


def head(images, rows, columns, mean=0.0, values=4):
    """An image batch, and two levels. Equal scores are many, and the others are far apart."""
    rng = scenes.seeded(images, rows)
    maps = [(2, 2 * rows, 2 * columns), (1, rows, columns)]
    scores = [scenes.normal(rng, images, 3 * a, h, w, scale=4, mean=mean) for a, h, w in maps]
    return (
        torch.zeros(images, 1, 16 * rows, 16 * columns),
        [level.round() / 4 for level in scores],
        [scenes.normal(rng, images, values * a, h, w, scale=0.3) for a, h, w in maps],
    )


HEADS = [head(3, 5, 7), head(1, 9, 4), head(2, 1, 1), head(2, 3, 2, mean=-99)]
FREE_HEAD = [free(0, 2, 3), [free(0, 2, 3)] * 2, [free(0, 2, 3)] * 2]


@pytest.mark.slow
def test_the_fused_call():
    def program(images, scores, deltas):
        inputs = deltas, GRID, BoxCoding.torchvision(), images.shape[-2:]
        objectness = [level[:, ::3] for level in scores]
        return (
            fa.proposals(objectness, *inputs, top_k=20, min_size=14, max_per_level=9),
            fa.detections(
                scores,
                *inputs,
                activation="sigmoid",
                background=-1,
                score_threshold=0.3,
                top_k=25,
                top_k_per="class",
                center_inside=True,
                iou_threshold=0.4,
            ),
            fa.detections(
                scores,
                *inputs,
                activation="none",
                factors=objectness,
                best_class=True,
                classes=[0, 2],
                iou_threshold=None,
                max_per_group=7,
                max_output=12,
            ),
        )

    _, scores, deltas = spoiled = head(2, 4, 6)
    rng = scenes.seeded(0)
    for level in (*scores, *deltas):
        level.copy_(scenes.spoiled(rng, level, 0.05, [torch.nan, torch.inf, -torch.inf]))
    check(program, *HEADS, spoiled, dynamic=FREE_HEAD)


@pytest.mark.slow
@pytest.mark.parametrize(
    "ending", [fa.LateFactors(0.1), fa.SoftNMS("linear", score_threshold=0.2)], ids=repr
)
def test_an_ending(ending):
    def program(images, scores, deltas):
        return fa.detections(
            *(scores, deltas, GRID, BoxCoding.torchvision()),
            activation="none",
            factors=[level[:, ::3].abs() for level in scores],
            score_threshold=0.3,
            top_k=40,
            top_k_per="level",
            iou_threshold=0.4,
            max_per_group=9,
            max_output=20,
            ending=ending,
        )

    check(program, *HEADS, dynamic=FREE_HEAD)


@pytest.mark.slow
def test_anchors_coding_and_matching():
    def program(images, scores, deltas):
        size, maps = images.shape[-2:], [level.shape[-2:] for level in scores]
        anchors = fa.grid_anchors(GRID, maps)
        rows = torch.cat([x.movedim(1, -1).reshape(x.shape[0], -1, 4) for x in deltas], dim=1)
        boxes = fa.decode_boxes(rows, anchors, BoxCoding.detectron(), image_sizes=size)
        objects = torch.cat([boxes[:, :3].round(), boxes[:, :1].round(), boxes[:, :1] * 0], 1)
        forces = ["none", "low_quality", "best_anchor", "all_best_anchors"]
        return (
            anchors,
            boxes,
            fa.grid_anchors(
                AnchorGrid.yolo([[(9, 7)], [(20, 30)]], [8, 16]), maps, anchor_major=True
            ),
            fa.ssd_priors(size, maps, [8, 16], [16, 32], [32, 64], [[2], []]),
            fa.decode_points(rows, anchors, BoxCoding.torchvision()),
            fa.encode_boxes(boxes, anchors, BoxCoding.torchvision()),
            fa.assign_levels(boxes, canonical_scale=21),
            [fa.match_anchors(anchors, objects, 0.7, 0.3, force=force) for force in forces],
        )

    check(program, *HEADS, dynamic=FREE_HEAD)


@pytest.mark.slow
def test_rotated_anchors_coding_matching_and_the_fused_call():
    grid = AnchorGrid(
        [[[0, 0, 16, 9, 0], [0, 0, 24, 9, 60]], [[0, 0, 30, 20, -30]]], [8, 16], form="rotated"
    )
    coding, rotation = BoxCoding.detectron2_rotated(), "ccw_degrees"

    def program(images, scores, deltas):
        anchors = fa.grid_anchors(grid, [level.shape[-2:] for level in scores])
        rows = torch.cat([x.movedim(1, -1).reshape(x.shape[0], -1, 5) for x in deltas], dim=1)
        boxes = fa.decode_boxes(rows, anchors, coding, image_sizes=images.shape[-2:])
        return (
            boxes,
            fa.encode_boxes(fa.decode_boxes(rows, anchors, coding), anchors, coding),
            fa.match_anchors(anchors, boxes[:, :4], 0.6, 0.3, rotation=rotation),
            fa.detections(
                *(scores, deltas, grid, coding, images.shape[-2:]),
                activation="sigmoid",
                score_threshold=0.3,
                clip=True,
                min_size=8,
                iou_threshold=0.3,
                max_output=25,
            ),
        )

    calls = head(3, 5, 7, values=5), head(1, 9, 4, values=5), head(2, 3, 2, -99, 5)
    check(program, *calls, dynamic=FREE_HEAD)


def regions(images, height, width, count):
    rng = scenes.seeded(images, count)
    maps = [scenes.normal(rng, images, 3, 2, height // step, width // step) for step in (4, 8)]
    boxes = masks.boxes_around(rng, 2 * images * count, (height, width)).view(images, count, 8)
    odd = [[30, 9, 11, 20], [30, 20, 11, 9], [5, 5, 5, 9], [0, torch.nan, 9, 9]]
    boxes[0, 1:5] = torch.tensor(odd).repeat(1, 2)
    return maps, boxes, scenes.tensor(rng.integers(count // 2, count + 1, images), torch.int64)


@pytest.mark.slow
def test_pooling_and_masks():
    def program(clips, tubes, counts):
        maps, boxes = [level[:, :, 0] for level in clips], tubes[..., :4]
        rule, size = fa.LevelRule(20, 3), [4 * side for side in maps[0].shape[2:]]
        rows, numbers = boxes.flatten(0, 1), (tubes[..., 4].flatten() / 9).floor()
        pooled = fa.roi_align(maps, boxes, (3, 2), [4, 8], counts=counts, levels=rule)
        weights = pooled[0, :, :, 0, 0]
        return (
            pooled,
            fa.roi_align(maps[1], rows, 2, 8, images=numbers, sampling_ratio=2, aligned=False),
            fa.roi_align(clips, tubes, 2, [4, 8], levels=rule, sampling_ratio=2, frames=2),
            fa.paste_masks(pooled[0, :, 0], boxes[0], size, rule="torchvision"),
            fa.paste_masks(pooled[0, :, 0], boxes[0], size, rule="mmdetection", threshold=0.1),
            fa.prototype_masks(maps[0][0], weights, boxes[0], size),
        )

    calls = regions(2, 48, 64, 9), regions(1, 72, 40, 5), regions(3, 16, 24, 20)
    check(program, *calls, dynamic=[[free(0, 3, 4)] * 2, free(0, 1), free(0)])
