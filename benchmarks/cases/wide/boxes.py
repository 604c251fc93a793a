"""Anchors, coding, top-k, NMS, matching and the fused call on upright boxes, and their drop-ins."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from ...case import Case, Settings, Work
from .. import anchors, drop_ins, engine, nms, shapes, ways, yolo
from .rows import OTHER_DTYPES, Draw, every_way, row, through


def cases(near: Draw) -> Iterator[Case]:
    for small, usual in _every_function(near):
        yield from every_way(small, usual)
    yield from _op_variants(near)
    yield from _engine_variants(near)
    yield from _drop_ins(near)


def _every_function(near: Draw) -> Iterator[tuple[Case, Case]]:
    """Each function on a small input and on a usual one."""
    sizes: list[tuple[str, Callable[..., Work], dict[str, Any], dict[str, Any]]] = [
        ("decode_boxes", shapes.decode, {"count": near(10)}, {"count": near(9000)}),
        ("decode_points", shapes.decode_points, {"count": near(10)}, {"count": near(17000)}),
        ("encode_boxes", shapes.encode, {"count": near(10)}, {"count": near(9000)}),
        ("topk_per_level", shapes.top_k, {"side": 2, "k": 5}, {"side": near(250), "k": 1000}),
        ("nms", shapes.nms, {"count": near(10)}, {"count": near(2000)}),
        ("batched_nms", nms.batched_nms, {"count": near(10)}, {"count": near(3000)}),
        (
            "nms_padded",
            shapes.nms_padded,
            {"count": near(10), "batch": 1},
            {"count": near(1000), "batch": 8},
        ),
        ("assign_levels", shapes.assign_levels, {"count": near(10)}, {"count": near(1000)}),
        (
            "match_anchors",
            shapes.match_anchors,
            {"count": near(10), "objects": 2},
            {"count": near(9000), "objects": near(12)},
        ),
        ("grid_anchors", _grid_anchors, {"image": near.image(64)}, {"image": near.image(800)}),
        (
            "proposals",
            engine.rpn,
            {"image": near.image(96), "top_k": 10},
            {"image": near.image(700)},
        ),
        (
            "detections, RetinaNet",
            engine.retinanet,
            {"image": near.image(96), "classes": 1},
            {"image": near.image(500), "classes": near(80)},
        ),
    ]
    for name, build, small, usual in sizes:
        yield row(name, build, **small), row(name, build, **usual)


def _op_variants(near: Draw) -> Iterator[Case]:
    priors = row("ssd_priors", anchors.ssd_priors)
    yield priors
    yield through("op", ways.raw_op, priors)
    yield through("compiled", ways.compiled, priors)
    yield row("grid_anchors", _grid_anchors, image=near.image(2500))

    def decode(count: int, **options: Any) -> Case:
        return row("decode_boxes", shapes.decode, count=near(count), **options)

    yield from (decode(2_000_000), decode(9000, batch=32), decode(9000, frames=3))
    yield from (decode(1000, classes=91), decode(1000, classes=1200), decode(9000, transposed=True))
    yield from (decode(count, backward=True) for count in (10, 9000, 250_000))
    yield from (decode(1000, classes=91, backward=True), decode(9000, batch=32, backward=True))
    yield row("decode_points", shapes.decode_points, count=near(17000), batch=32)
    for count in (10, 17000):
        yield row("decode_points", shapes.decode_points, count=near(count), backward=True)
    yield row("encode_boxes", shapes.encode, count=near(2_000_000))
    yield row("encode_boxes", shapes.encode, count=near(9000), dtype=torch.float64)

    def top_k(side: int, k: int, **options: Any) -> Case:
        return row("topk_per_level", shapes.top_k, side=near(side), k=k, **options)

    yield from (top_k(800, 1000), top_k(250, 1), top_k(250, 20000), top_k(30, 1000))
    yield from (top_k(100, 1000, batch=32), top_k(250, 1000, layout=torch.channels_last))
    for dtype in OTHER_DTYPES:
        yield from (decode(9000, dtype=dtype), top_k(250, 1000, dtype=dtype))
        yield row("nms", shapes.nms, count=near(2000), dtype=dtype)
    for count, frames in ((100, 1), (20000, 1), (100, 3), (2000, 3), (1000, 16)):
        yield row("nms", shapes.nms, count=near(count), frames=frames)
    for count, classes in ((300, 80), (3000, 1), (3000, 1200), (30000, 80), (30000, 1200)):
        yield row("batched_nms", nms.batched_nms, count=near(count), classes=classes)
    for count in (100, 3000):
        yield row("nms_padded", shapes.nms_padded, count=near(count), batch=32)
    yield row("assign_levels", shapes.assign_levels, count=near(100_000))
    yield row("assign_levels", shapes.assign_levels, count=near(1000), frames=3)

    def match(count: int, objects: int, **options: Any) -> Case:
        build = shapes.match_anchors
        return row("match_anchors", build, count=near(count), objects=near(objects), **options)

    yield from (match(2000, 12), match(250_000, 1), match(250_000, 12), match(9000, 1000))
    yield from (match(9000, 12, batch=32), match(9000, 12, frames=3))


def _engine_variants(near: Draw) -> Iterator[Case]:
    def rpn(side: int, **options: Any) -> Case:
        return row("proposals", engine.rpn, image=near.image(side), **options)

    def retinanet(side: int, **options: Any) -> Case:
        return row("detections, RetinaNet", engine.retinanet, image=near.image(side), **options)

    yield from (rpn(2200), rpn(250, batch=32), rpn(700, top_k=10000), rpn(500, frames=3))
    yield rpn(700, layout=torch.channels_last)
    yield from (retinanet(500, classes=1), retinanet(300, classes=1200))
    yield retinanet(200, batch=32, classes=near(20))
    for layout in (torch.contiguous_format, torch.channels_last):
        yield retinanet(500, layout=layout)
    for batch, classes in ((1, 2), (1, 21), (32, 21), (1, 1200)):
        yield row("detections, SSD300", engine.ssd, batch=batch, classes=classes)
    for dtype in OTHER_DTYPES:
        yield from (rpn(700, dtype=dtype), retinanet(500, dtype=dtype))
        yield row("detections, SSD300", engine.ssd, dtype=dtype)
    for regions, classes, batch in ((10, 2, 1), (1000, 91, 1), (1000, 1200, 1), (300, 91, 32)):
        options = {"regions": near(regions), "classes": classes, "batch": batch}
        yield row("detections, box head", engine.box_head, **options)


def _drop_ins(near: Draw) -> Iterator[Case]:
    for name in drop_ins.BOX_FUNCTIONS:
        for count in (10, 9000):
            yield row(name, drop_ins.box_function, name, count=near(count))
    for name in drop_ins.NMS_FUNCTIONS:
        for count in (10, 3000):
            yield row(name, drop_ins.nms_function, name, count=near(count))
    for name in ("retinaface.py_cpu_nms", "detectron.nms"):
        for count in (10, 3000):
            yield row(name, drop_ins.nms_function, name, count=near(count), array=True)
    yield row("ssd.PriorBox", drop_ins.ssd_prior_box, False)
    yield row("ssd.SSDAnchors", drop_ins.ssd_prior_box, True)
    yield row("retinaface.PriorBox", drop_ins.retinaface_prior_box, image=near.image(640))
    for batch in (1, 32):
        generator, image = drop_ins.anchor_generator, near.image(500)
        yield row("torchvision.AnchorGenerator", generator, image=image, batch=batch)
        yield row("torchvision.DefaultBoxGenerator", drop_ins.default_box_generator, batch=batch)
    for batch, classes in ((1, 2), (1, 21), (8, 81)):
        yield row("ssd.Detect", drop_ins.ssd_detect, batch=batch, classes=classes)
    for objects in (1, 30):
        yield row("ssd.match", drop_ins.ssd_match, objects=near(objects))
    for frames in (1, 3):
        layer, image = drop_ins.generate_proposals, near.image(600)
        yield row("detect_and_track.GenerateProposals", layer, image=image, frames=frames)
    for count in (10, 1000):
        yield row("detectron.collect, distribute", drop_ins.collect_and_distribute, count=count)
        results = drop_ins.box_results
        yield row("detectron.box_results", results, regions=near(count), classes=81)
    for version in (5, 8):
        for confidence, batch, classes in ((0.25, 1, 1), (0.25, 16, 80), (0.001, 1, 300)):
            options = {"confidence": confidence, "batch": batch, "classes": classes}
            name = f"yolov{version}.non_max_suppression"
            yield row(name, yolo.yolo, version, multi_label=confidence < 0.1, **options)


def _grid_anchors(settings: Settings, image: tuple[int, int]) -> Work:
    return anchors.pyramid_anchors(settings, image)
