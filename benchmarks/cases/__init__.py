"""The suites: which cases there are, and each one's target."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

import torch

from .. import frameworks, scenes
from ..case import FLOOR, TORCHVISION, Case, Settings, Target, Work, case
from ..models import Family
from ..peers import compiled, openvino, select_first
from . import (
    anchors,
    assigners,
    coder,
    engine,
    growth,
    mask_rcnn,
    masks,
    matching,
    merging,
    multibox,
    nms,
    overlaps,
    roi_align,
    rotated,
    threads,
    topk,
    trained,
    wide,
    yolo,
)


def _aim(row: Case, *targets: Target, gpu_limit: float | None = None) -> Case:
    """Without this, a case's target is to be no slower than the strongest peer."""

    def build(settings: Settings) -> Work:
        return replace(row.build(settings), targets=targets, gpu_limit=gpu_limit)

    return Case(row.name, build)


def _masks() -> Iterator[Case]:
    yield _aim(case("paste 100 masks", masks.pasting, False), Target(1 / 1.2, FLOOR))
    yield _aim(case("paste 100 masks, bool", masks.pasting, True), Target(1 / 2, FLOOR))
    yield _aim(case("100 prototype masks", masks.prototypes), Target(3))


def _cpu_targets() -> Iterator[Case]:
    fast = Target(25, TORCHVISION)
    yield _aim(case("priors, SSD300", anchors.ssd_priors), Target(40, TORCHVISION))
    yield _aim(case("anchors, FPN 800x1344", anchors.pyramid_anchors), fast)
    for count in (8_732, 268_569):
        yield _aim(case(f"decode {count:,}", coder.decode, count), Target(4, compiled.NAME))
    yield _aim(case("top-k", topk.top_k), Target(8))
    yield _aim(case("NMS 100", nms.nms, 100), Target(6, TORCHVISION))
    for count, ratio in ((1_000, 5), (5_000, 5), (10_000, 5), (30_000, 15), (100_000, 15)):
        yield _aim(case(f"NMS {count:,}", nms.nms, count), Target(ratio))
    for count, soft, merged in ((1_000, 5, 10), (10_000, 15, 50)):
        yield _aim(case(f"soft-NMS {count:,}", merging.soft_nms, count), Target(soft))
        yield _aim(case(f"merge {count:,}", merging.merge_tiles, count), Target(merged))
    yield case("soft-NMS 10,000, capped", merging.soft_nms, 10_000, 100)
    for top_k in (1000, 2000):
        row = case(f"RPN, {top_k:,} a level", engine.rpn, top_k)
        yield _aim(row, Target(25, select_first.NAME), Target(25, openvino.NAME))
    yield _aim(case("tube RPN, T = 3", engine.tube_rpn, 3), Target(1 / 3, engine.ON_BOXES))
    yield _aim(case("SSD300 detections", engine.ssd), Target(4, select_first.NAME))
    near_floor = Target(1 / 1.15, FLOOR)
    yield _aim(case("RetinaNet detections", engine.retinanet), near_floor)
    maps = case("RetinaNet, NCHW maps", engine.retinanet, layout=torch.contiguous_format)
    yield _aim(maps, fast)
    yield _aim(case("detections, 2x2 map", engine.tiny), Target(1 / 2.8, engine.NMS_OF_EIGHT))
    for objects in (12, 200):
        yield _aim(case(f"match {objects} boxes", matching.match, objects), Target(50, TORCHVISION))
    for name, faces in (("SSD", False), ("RetinaFace", True)):
        yield _aim(case(f"MultiBoxLoss, {name}", multibox.loss, faces), Target(5))
    pooling = Target(5, TORCHVISION)
    yield _aim(case("RoIAlign 1,000", roi_align.forward, 1000), pooling)
    last = case("RoIAlign 1,000, channels-last", roi_align.forward, 1000, 7, torch.channels_last)
    yield _aim(last, Target(7, TORCHVISION))
    yield _aim(case("RoIAlign 512, backward", roi_align.backward, 512), pooling)
    second_stage = case("Mask R-CNN: pooling, detections, pasting", mask_rcnn.second_stage)
    yield _aim(second_stage, Target(3.5))
    yield case("RoIAlign 100, 14x14", roi_align.forward, 100, 14)
    yield case("RoIAlign 10", roi_align.forward, 10)
    yield from _masks()
    yield from overlaps.cases()
    for version, target in ((5, Target(10, yolo.STEPS)), (8, Target(10, openvino.NAME))):
        evaluation = case(f"YOLOv{version} at 0.001", yolo.yolo, version, 0.001, multi_label=True)
        yield _aim(evaluation, target)
        inference = case(f"YOLOv{version} at 0.25", yolo.yolo, version, 0.25, multi_label=False)
        yield _aim(inference, Target(1 / 2, yolo.WHOLE_PASS if version == 5 else FLOOR))
    for run, name in (("eval", "RetinaFace crowd"), ("demo", "RetinaFace crowd, capped")):
        yield case(f"{name}, op by op", trained.retinaface, run, one_call=False)
        yield case(f"{name}, one call", trained.retinaface, run, one_call=True)
    yield case("NanoDet, 4 photos", trained.nanodet, "uncapped")
    yield case("NanoDet, 4 photos, capped", trained.nanodet, "eval")
    yield case("RPN, batch 8", engine.rpn, batch=8)
    yield case("SSD300 detections, batch 8", engine.ssd, batch=8)
    yield case("batched NMS 100,000", nms.batched_nms, 100_000)
    yield from rotated.cases()


def _cuda_targets() -> Iterator[Case]:
    fast = Target(10, TORCHVISION)
    rpn = case("RPN, batch 2", engine.rpn, batch=2)
    yield _aim(rpn, Target(20, TORCHVISION), gpu_limit=75e-6)
    yield _aim(case("SSD300 detections, batch 8", engine.ssd, batch=8), fast)
    yield _aim(case("RetinaNet detections, batch 8", engine.retinanet, batch=8), fast)
    for count in (1_000, 10_000, 100_000):
        yield _aim(case(f"NMS {count:,}", nms.nms, count), Target(5, TORCHVISION))
        yield _aim(case(f"batched NMS {count:,}", nms.batched_nms, count), Target(3, TORCHVISION))
    for count in (1_000, 10_000, 100_000):
        yield case(f"soft-NMS {count:,}", merging.soft_nms, count)
        yield case(f"merge {count:,}", merging.merge_tiles, count)
    yield case("soft-NMS 10,000, capped", merging.soft_nms, 10_000, 100)
    yield case("NMS 1,000,000", growth.growth, "NMS")
    yield _aim(case("YOLOv8 at 0.001", yolo.yolo, 8, 0.001, True), Target(10, yolo.STEPS))
    bandwidth = Target(0.8, FLOOR, gpu=True)
    yield _aim(case("anchors, beyond L2", anchors.pyramid_anchors, (6400, 10752)), bandwidth)
    yield _aim(case("decode, beyond L2", coder.decode, 8_000_000), bandwidth)
    yield case("top-k", topk.top_k)
    yield _aim(case("RoIAlign 1,000", roi_align.forward, 1000), Target(2, TORCHVISION))
    yield case("RoIAlign 512, backward", roi_align.backward, 512)
    yield from _masks()
    yield from overlaps.cases()
    for objects in (12, 200):
        yield case(f"match {objects} boxes", matching.match, objects)
    yield from rotated.cases()
    for row in assigners.cases():
        yield _aim(row, Target(1 if "loss" in row.name else 10))


def _targets(settings: Settings) -> Iterator[Case]:
    if settings.device != "cpu":
        return _cuda_targets()
    return chain(_cpu_targets(), assigners.cases())


def _hard_inputs() -> Iterator[Case]:
    for count in (1_000, 10_000):
        for copies in (2, 100):
            yield case(f"NMS {count:,}, {copies} copies", nms.nms, count, copies)
        yield case(f"NMS {count:,}, IoU 0.3", nms.nms, count, threshold=0.3)
        for kind in scenes.UNKIND_BOXES:
            yield case(f"NMS {count:,}, {kind}", nms.nms, count, kind=kind)
    for kind in scenes.UNKIND_BOXES[1:]:  # the peers order equal scores in other ways
        yield case(f"soft-NMS 5,000, {kind}", merging.soft_nms, 5_000, kind=kind)
        yield case(f"merge 5,000, {kind}", merging.merge_tiles, 5_000, kind)
    for kind in scenes.UNKIND_SCORES:
        yield case(f"top-k, {kind}", topk.top_k, kind)
    for kind in scenes.UNKIND_HEADS:
        yield case(f"RPN, {kind}", engine.rpn, kind=kind)
        yield case(f"SSD300, {kind}", engine.ssd, kind=kind)
        yield case(f"RetinaNet, {kind}", engine.retinanet, kind=kind)


def _threads(settings: Settings) -> Iterator[Case]:
    return map(threads.on_two_threads, _cpu_targets() if settings.device == "cpu" else ())


SUITES: dict[str, Callable[[Settings], Iterable[Case | Family]]] = {
    "targets": _targets,
    "threads": _threads,
    "growth": growth.cases,
    "hard": lambda settings: (replace(row, brief=True) for row in _hard_inputs()),
    "models": lambda settings: frameworks.families(),
    "wide": wide.cases,
}


def suite_cases(suite: str, settings: Settings) -> list[Case | Family]:
    return list(SUITES[suite](settings))
