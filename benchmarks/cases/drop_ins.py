"""The drop-ins, beside torchvision or the same steps in plain torch."""

from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor
from torchvision.models.detection._utils import BoxCoder
from torchvision.ops.poolers import LevelMapper

from fastanchors import AnchorGrid, BoxCoding, reference
from fastanchors.compat import detect_and_track, detectron, retinaface, ssd
from fastanchors.compat import torchvision as accelerated

from .. import scenes
from ..agreement import rows, same_indices, same_rows
from ..case import TORCHVISION, Call, Settings, Work
from ..peers import plain
from ..peers import torchvision as stock
from .shapes import beside, boxes_of, deltas_of, priors_of

_VARIANCES = (0.1, 0.2)


def ssd_prior_box(settings: Settings, module: bool) -> Work:
    config = {**scenes.SSD300, "min_dim": 300, "clip": True}
    ours: Call = ssd.SSDAnchors(version="COCO") if module else ssd.PriorBox(config)
    return beside(ours, partial(plain.ssd_priors, config), "8,732 priors", "Python loop")


def retinaface_prior_box(settings: Settings, image: tuple[int, int]) -> Work:
    sizes, steps = [[16, 32], [64, 128], [256, 512]], [8, 16, 32]
    config = {"min_sizes": sizes, "steps": steps, "clip": False}
    theirs = partial(reference.grid_anchors, AnchorGrid.retinaface(image, sizes, steps))
    return beside(lambda: retinaface.PriorBox(config, image)(), theirs, f"{len(theirs()):,} priors")


def anchor_generator(settings: Settings, image: tuple[int, int], batch: int) -> Work:
    theirs = partial(stock.pyramid_anchors, scenes.Pyramid.rpn(image), batch, settings.device)
    return beside(theirs(accelerated.AnchorGenerator), theirs(), "", TORCHVISION)


def default_box_generator(settings: Settings, batch: int) -> Work:
    theirs = partial(stock.default_boxes, batch, settings.device, True)
    return beside(theirs(accelerated.DefaultBoxGenerator), theirs(), "", TORCHVISION)


def box_function(settings: Settings, name: str, count: int) -> Work:
    """The drop-ins that map rows to rows, by their name in ``BOX_FUNCTIONS``."""
    boxes, others = boxes_of(settings, count), boxes_of(settings, count, salt=1)
    priors, deltas = priors_of(settings, count), deltas_of(settings, count, 4)
    points, truths = deltas_of(settings, count, 10), others / 1344
    coder, our_coder = BoxCoder(stock.UNIT_WEIGHTS), accelerated.BoxCoder(stock.UNIT_WEIGHTS)
    one = boxes.new_tensor([0, 0, 1, 1])
    ops = torchvision.ops
    pairs: dict[str, tuple[Call, Call]] = {
        "ssd.decode": (
            lambda: ssd.decode(deltas, priors, _VARIANCES),
            lambda: plain.ssd_decode(deltas, priors),
        ),
        "ssd.encode": (
            lambda: ssd.encode(truths, priors, _VARIANCES),
            lambda: plain.ssd_encode(truths, priors),
        ),
        "ssd.point_form": (
            lambda: ssd.point_form(priors),
            lambda: scenes.corners(priors[:, :2], priors[:, 2:]),
        ),
        "ssd.jaccard": (
            lambda: ssd.jaccard(others[:12], boxes),
            lambda: ops.box_iou(others[:12], boxes),
        ),
        "retinaface.decode_landm": (
            lambda: retinaface.decode_landm(points, priors, _VARIANCES),
            lambda: plain.ssd_points(points, priors),
        ),
        "detectron.bbox_transform": (
            lambda: detectron.bbox_transform(boxes, deltas),
            lambda: coder.decode_single(deltas, boxes + one) - one,
        ),
        "detectron.bbox_transform_inv": (
            lambda: detectron.bbox_transform_inv(boxes, others),
            lambda: coder.encode_single(others + one, boxes + one),
        ),
        "detectron.clip_tiled_boxes": (
            lambda: detectron.clip_tiled_boxes(boxes, (601, 1001)),
            lambda: ops.clip_boxes_to_image(boxes, (600, 1000)),
        ),
        "detectron.map_rois_to_fpn_levels": (
            lambda: detectron.map_rois_to_fpn_levels(boxes, 2, 5),
            lambda: LevelMapper(2, 5)([boxes + one]) + 2,
        ),
        "torchvision.BoxCoder.decode": (
            lambda: our_coder.decode(deltas, [boxes]),
            lambda: coder.decode(deltas, [boxes]),
        ),
        "torchvision.BoxCoder.encode": (
            lambda: our_coder.encode([others], [boxes]),
            lambda: coder.encode([others], [boxes]),
        ),
    }
    return beside(*pairs[name], f"{count:,} rows")


BOX_FUNCTIONS = (
    *("ssd.decode", "ssd.encode", "ssd.point_form", "ssd.jaccard", "retinaface.decode_landm"),
    *("detectron.bbox_transform", "detectron.bbox_transform_inv", "detectron.clip_tiled_boxes"),
    "detectron.map_rois_to_fpn_levels",
    *("torchvision.BoxCoder.decode", "torchvision.BoxCoder.encode"),
)
NMS_FUNCTIONS = ("ssd.nms", "retinaface.py_cpu_nms", "detectron.nms")


def nms_function(settings: Settings, name: str, count: int, array: bool = False) -> Work:
    scene = scenes.jittered_boxes(count, settings.generator())
    boxes, scores = (tensor.to(settings.device) for tensor in scene)
    dets, one = torch.cat([boxes, scores[:, None]], 1), boxes.new_tensor([0, 0, 1, 1])
    given: Any = dets.cpu().numpy() if array else dets

    def best_200() -> Tensor:
        values, best = scores.topk(min(200, count))
        return best[torchvision.ops.nms(boxes[best], values, 0.5)]

    def plus_one() -> Tensor:
        return torchvision.ops.nms(dets[:, :4] + one, dets[:, 4], 0.5)

    def agreement(ours: Tensor | list[int] | tuple[Tensor, int], theirs: Tensor) -> float:
        kept = ours[0][: ours[1]] if isinstance(ours, tuple) else torch.as_tensor(ours)
        return same_indices(kept, torch.as_tensor(theirs))

    pairs: dict[str, tuple[Call, Call]] = {
        "ssd.nms": (lambda: ssd.nms(boxes, scores), best_200),
        "retinaface.py_cpu_nms": (
            lambda: retinaface.py_cpu_nms(given, 0.5),
            lambda: plus_one().tolist(),
        ),
        "detectron.nms": (lambda: detectron.nms(given, 0.5), lambda: plus_one().sort().values),
    }
    ours, theirs = pairs[name]
    return beside(ours, theirs, f"{count:,} -> {len(theirs()):,}", TORCHVISION, agreement)


def ssd_detect(settings: Settings, batch: int, classes: int) -> Work:
    head = scenes.ssd_head(batch, classes, settings.generator())
    priors = reference.ssd_priors(**scenes.SSD300).to(settings.device)
    inputs = head.deltas.to(priors), head.logits.softmax(2).to(priors), priors
    ours = partial(ssd.Detect(classes, 0, 200, 0.01, 0.45), *inputs)
    scene = f"{int((inputs[1][..., 1:] > 0.01).sum()):,} -> {int((ours()[..., 0] > 0).sum()):,}"
    return beside(ours, partial(plain.ssd_detect, *inputs), scene)


def ssd_match(settings: Settings, objects: int) -> Work:
    priors = priors_of(settings, 8732)
    truths = boxes_of(settings, objects, salt=1) / 1344
    labels = torch.arange(objects, device=settings.device)
    deltas, classes = priors.new_empty(1, len(priors), 4), labels.new_empty(1, len(priors))

    def ours() -> tuple[Tensor, Tensor]:
        ssd.match(0.5, truths, priors, _VARIANCES, labels, deltas, classes, 0)
        return deltas[0], classes[0]

    return beside(ours, partial(plain.ssd_match, truths, labels, priors), f"{objects} objects")


def generate_proposals(settings: Settings, image: tuple[int, int], frames: int) -> Work:
    """Detect-and-Track's layer at stride 16, beside the reference's plain torch."""
    pyramid = scenes.Pyramid([(64, 128, 256)], 16, image)
    head = scenes.rpn_head(pyramid, 1, settings.generator(), frames)
    head = scenes.Head(*(tensor.to(settings.device) for tensor in head))
    (scores,), (deltas,) = pyramid.as_maps(head.logits.sigmoid()), pyramid.as_maps(head.deltas)
    grid = AnchorGrid(pyramid.grid(frames).cells, [16])
    cell = torch.tensor(grid.cells[0])
    layer = detect_and_track.GenerateProposals(
        cell, 1 / 16, pre_nms_top_n=1000, post_nms_top_n=300, nms_thresh=0.7, min_size=0
    )
    info = scores.new_tensor([[*image, 1]])
    coding = BoxCoding.detect_and_track()

    def theirs() -> list[Tensor]:
        found = reference.proposals(
            scores, deltas, grid, coding, image, center_inside=True, max_output=300
        )
        return [rows(each.boxes, each.scores) for each in found.per_image()]

    def agreement(ours: tuple[Tensor, Tensor], found: list[Tensor]) -> float:
        return same_rows([rows(ours[0][:, 1:], ours[1][:, 0])], found)

    scene = f"{scores.numel():,} -> {len(theirs()[0])}"
    return beside(partial(layer, scores, deltas, info), theirs, scene, agreement=agreement)


def collect_and_distribute(settings: Settings, count: int) -> Work:
    boxes, one = boxes_of(settings, 5 * count), torch.tensor([0, 0, 1, 1], device=settings.device)
    rois = torch.nn.functional.pad(boxes, (1, 0)).chunk(5)
    probs = torch.randperm(5 * count, generator=settings.generator()).to(boxes)[:, None].chunk(5)

    def ours() -> list[Tensor]:
        levels, restore = detectron.distribute(detectron.collect(rois, probs, count), 2, 5)
        return [*levels, restore]

    def theirs() -> list[Tensor]:
        best = torch.cat(rois)[torch.cat(probs)[:, 0].topk(count).indices]
        levels = LevelMapper(2, 5)([best[:, 1:] + one])
        members = [(levels == level).nonzero()[:, 0] for level in range(4)]
        return [*(best[each] for each in members), torch.cat(members).argsort()]

    return beside(ours, theirs, f"{5 * count:,} -> {count:,}")


def box_results(settings: Settings, regions: int, classes: int) -> Work:
    proposals, head = scenes.box_head(regions, 1, classes, settings.generator())
    boxes = BoxCoder(stock.SSD_WEIGHTS).decode_single(head.deltas[0], proposals[0])
    boxes, scores = boxes.to(settings.device), head.logits[0].softmax(1).to(settings.device)
    one = boxes.new_tensor([0, 0, 1, 1])

    def theirs() -> tuple[Tensor, Tensor]:
        region, label = (scores[:, 1:] > 0.05).nonzero().unbind(1)
        chosen, values = boxes.view(regions, -1, 4)[region, label + 1], scores[region, label + 1]
        kept = torchvision.ops.batched_nms(chosen + one, values, label, 0.3)[:100]
        return values[kept], chosen[kept]

    return beside(
        partial(detectron.box_results_with_nms_and_limit, scores, boxes),
        theirs,
        f"{int((scores[:, 1:] > 0.05).sum()):,} -> {len(theirs()[0])}",
        TORCHVISION,
        lambda *both: same_rows(*([rows(found[1], found[0])] for found in both)),
    )
