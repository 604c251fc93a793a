"""The frameworks' assigners and the losses around them, stock beside accelerated, at 640x640."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torchvision.models.detection import FCOS

import fastanchors
from fastanchors import reference

from .. import scenes
from ..agreement import same_matches, same_values
from ..case import STOCK, Agreement, Case, Contender, Settings, Target, Unavailable, Work, case
from ..frameworks import _mmcv
from ..peers import plain

_SIDE, _STRIDES, _CLASSES = 640, (8, 16, 32), 80
_SIDES = (12, 160)  # of the objects
_CONFIGS = {
    "SimOTA": "yolox/yolox_tiny_8xb8-300e",
    "soft labels": "rtmdet/rtmdet_tiny_8xb32-300e",
    "ATSS": "atss/atss_r50_fpn_1x",
    "MaxIoU": "faster_rcnn/faster-rcnn_r50_fpn_1x",
}


class _Scene(NamedTuple):
    boxes: Tensor
    labels: Tensor
    logits: Tensor  # [N, C, P]
    distances: Tensor  # [N, 4, P], in strides


def _points(device: str, side: int = _SIDE) -> Tensor:
    grid = fastanchors.AnchorGrid([[(0, 0, s, s)] for s in _STRIDES], _STRIDES)
    cells = fastanchors.grid_anchors(grid, [side // stride for stride in _STRIDES], device=device)
    return torch.cat([(cells[:, :2] + cells[:, 2:]) / 2, cells[:, 2:] - cells[:, :2]], 1)


def _stream(
    settings: Settings,
    images: int,
    objects: int,
    side: int = _SIDE,
    sides: tuple[int, int] = _SIDES,
) -> list[_Scene]:
    anchors = len(_points("cpu", side))

    def scene(generator: torch.Generator) -> list[Tensor]:
        boxes = scenes.objects(images * objects, (side, side), sides, generator)
        return [
            boxes.view(images, objects, 4),
            torch.randint(_CLASSES, (images, objects), generator=generator),
            torch.randn(images, _CLASSES, anchors, generator=generator) - 5,
            0.5 + 4 * torch.rand(images, 4, anchors, generator=generator),
        ]

    # A batch of 16 is larger than any cache, so a short stream will do.
    short = replace(settings, inputs=min(settings.inputs, max(32 // images, 3)))
    return [_Scene(*each) for each in scenes.stream(scene, short)]


def _predicted(scene: _Scene, points: Tensor) -> Tensor:
    reach = scene.distances.mT * points[:, 2:3]
    return torch.cat([points[:, :2] - reach[..., :2], points[:, :2] + reach[..., 2:]], -1)


def _maps(rows: Tensor) -> list[Tensor]:
    sides = [_SIDE // stride for stride in _STRIDES]
    levels = rows.split([side * side for side in sides], -1)
    return [level.unflatten(-1, (side, side)).contiguous() for level, side in zip(levels, sides)]


def _beside_stock(
    model: nn.Module,
    run: Callable[..., Tensor],
    inputs: Sequence[Sequence[Any]],
    scene: str,
    agreement: Agreement,
    ratio: float,
) -> Work:
    ours = fastanchors.accelerate(copy.deepcopy(model))
    return Work(
        Contender.over(partial(run, ours), inputs),
        scene,
        agreement,
        peers={STOCK: lambda: Contender.over(partial(run, model), inputs)},
        targets=[Target(ratio)],
    )


def _yolo(settings: Settings, name: str = "yolo11n") -> Any:
    try:
        from ..frameworks._ultralytics import YOLO
    except ImportError as error:
        raise Unavailable(str(error)) from error
    from ultralytics.cfg import get_cfg

    yolo = YOLO(f"{name}.yaml").to(settings.device)
    yolo.model.args = get_cfg()
    yolo.model.criterion = yolo.model.init_criterion()
    return yolo


def _turned(corners: Tensor) -> Tensor:
    low, high = corners.chunk(2, -1)
    return torch.cat([(low + high) / 2, high - low, low[..., :1] % 3 - 1], -1)


def task_aligned(settings: Settings, images: int, objects: int, oriented: bool = False) -> Work:
    def run(yolo: Any, *arguments: Tensor) -> Tensor:
        *_, matched, numbers = yolo.model.criterion.assigner(*arguments)
        return numbers + matched

    points, inputs = _points(settings.device), []
    for scene in _stream(settings, images, objects):
        labels = scene.labels[..., None].float()
        predicted, boxes = _predicted(scene, points), scene.boxes
        if oriented:
            predicted, boxes = _turned(predicted), _turned(boxes)
        head = scene.logits.mT.contiguous().sigmoid(), predicted, points[:, :2]
        inputs.append((*head, labels, boxes, torch.ones_like(labels), points[:, 2]))
    scale = f"{images} images, {objects} objects each"
    yolo = _yolo(settings, "yolo11n-obb" if oriented else "yolo11n")
    return _beside_stock(yolo, run, inputs, scale, same_matches, 30)


def yolo_loss(settings: Settings, images: int, objects: int) -> Work:
    @torch.enable_grad()
    def run(yolo: Any, outputs: dict[str, Tensor], batch: dict[str, Tensor]) -> Tensor:
        leaves = {name: output.detach().requires_grad_() for name, output in outputs.items()}
        losses = yolo.model.loss(batch, leaves | {"feats": levels})[0]
        losses.sum().backward()
        return losses.detach()

    bins, inputs = torch.arange(16, device=settings.device)[:, None], []
    for scene in _stream(settings, images, objects):
        levels = _maps(scene.distances)
        low, high = scene.boxes.flatten(0, 1).div(_SIDE).chunk(2, 1)
        batch = {
            "batch_idx": torch.arange(images).repeat_interleave(objects).to(low),
            "cls": scene.labels.flatten().float(),
            "bboxes": torch.cat([(low + high) / 2, high - low], 1),
        }
        distributions = -(bins - scene.distances[:, :, None]).abs().flatten(1, 2)
        inputs.append(({"boxes": distributions, "scores": scene.logits}, batch))
    scale = f"{images} images, {objects} objects each"
    return _beside_stock(_yolo(settings), run, inputs, scale, same_values, 3)


def function(
    settings: Settings,
    name: str,
    objects: int,
    images: int = 1,
    side: int = _SIDE,
    sides: tuple[int, int] = _SIDES,
    dtype: torch.dtype = torch.float32,
    **options: Any,
) -> Work:
    """One of the four functions, beside the reference's matrices of anchors by objects."""
    points, inputs = _points(settings.device, side), []
    centers, strides = points[:, :2].contiguous(), points[:, 2:3]
    for scene in _stream(settings, images, objects, side, sides):
        predicted, boxes = _predicted(scene, points), scene.boxes
        if "rotation" in options:
            predicted, boxes = _turned(predicted), _turned(boxes)
        head = predicted, scene.logits.mT.to(dtype), boxes, scene.labels
        arguments: dict[str, Sequence[Any]] = {
            "match_task_aligned": (centers, *head),
            "match_simota": (points, *head),
            "match_atss": (
                scenes.corners(centers, 8 * strides),
                scene.boxes,
                [(side // stride) ** 2 for stride in _STRIDES],
            ),
            "match_fcos": (points, torch.cat([strides, 12 * strides], 1), scene.boxes),
        }
        inputs.append(arguments[name])
    if name in ("match_task_aligned", "match_simota"):
        options["activation"] = "sigmoid"

    def contender(module: Any) -> Contender:
        call = partial(getattr(module, name), **options)
        return Contender.over(call, inputs, lambda matched: matched[0] + 1)

    return Work(
        contender(fastanchors),
        f"{images} x {len(points):,} anchors, {objects} objects each",
        same_matches,
        peers={plain.NAME: lambda: contender(reference)},
    )


def fcos_loss(settings: Settings, images: int, objects: int) -> Work:
    backbone: Any = nn.Identity()
    backbone.out_channels = 32
    points, inputs = _points(settings.device), []
    anchors = [scenes.corners(points[:, :2], points[:, 2:])] * images
    sizes = [(_SIDE // stride) ** 2 for stride in _STRIDES]
    for scene in _stream(settings, images, objects):
        logits, distances = scene.logits.mT.contiguous(), scene.distances.mT.contiguous()
        head = {"cls_logits": logits, "bbox_regression": distances, "bbox_ctrness": logits[..., :1]}
        inputs.append(
            ([{"boxes": b, "labels": c} for b, c in zip(scene.boxes, scene.labels)], head)
        )

    def run(model: Any, *arguments: Any) -> Tensor:
        return torch.stack(list(model.compute_loss(*arguments, anchors, sizes).values()))

    scale = f"{images} images, {objects} objects each"
    return _beside_stock(FCOS(backbone, _CLASSES), run, inputs, scale, same_values, 1)


def _mmdetection_head(settings: Settings, name: str) -> Any:
    try:
        _mmcv.load()
        import mmdet
    except ImportError as error:
        raise Unavailable(str(error)) from error
    from mmdet.registry import MODELS
    from mmengine import Config

    file = Path(mmdet.__file__).parent / ".mim" / "configs" / f"{_CONFIGS[name]}_coco.py"
    config = Config.fromfile(file).model
    head, training = config.get("rpn_head") or config.bbox_head, config.train_cfg
    return MODELS.build(head | {"train_cfg": training.get("rpn", training)}).to(settings.device)


def _instances(**fields: Tensor) -> Any:
    from mmengine.structures import InstanceData

    return InstanceData(**fields)


def mmdetection(settings: Settings, name: str, objects: int, ratio: float = 1) -> Work:
    head, points, inputs = _mmdetection_head(settings, name), _points(settings.device), []
    generator = head.prior_generator
    maps = [(-(-800 // y), -(-1344 // x)) for x, y in generator.strides]
    levels = generator.grid_priors(maps, device=settings.device)
    anchors = _instances(priors=torch.cat(levels))
    for scene in _stream(settings, 1, objects):
        truth = _instances(bboxes=scene.boxes[0], labels=scene.labels[0])
        if name in ("ATSS", "MaxIoU"):
            sizes = [[len(level) for level in levels]] if name == "ATSS" else []
            inputs.append((anchors, *sizes, truth))
            continue
        logits, boxes = scene.logits[0].T.contiguous(), _predicted(scene, points)[0]
        scores = logits.sigmoid() if name == "SimOTA" else logits
        inputs.append((_instances(priors=points, bboxes=boxes, scores=scores), truth))

    def run(head: Any, *arguments: Any) -> Tensor:
        return head.assigner.assign(*arguments).gt_inds

    scale = f"{len(inputs[0][0]):,} anchors, {objects} objects"
    return _beside_stock(head, run, inputs, scale, same_matches, ratio)


def mmdetection_loss(settings: Settings, name: str, images: int, objects: int) -> Work:
    @torch.enable_grad()
    def run(head: Any, outputs: list[list[Tensor]], truth: list[Any]) -> Tensor:
        leaves = [[level.detach().requires_grad_() for level in output] for output in outputs]
        found = head.loss_by_feat(*leaves, truth, sizes).values()
        losses = torch.stack([torch.stack(x).sum() if isinstance(x, list) else x for x in found])
        losses.sum().backward()
        return losses.detach()

    head, strides, inputs = _mmdetection_head(settings, name), _points(settings.device)[:, 2], []
    sizes = [dict.fromkeys(("img_shape", "pad_shape"), (_SIDE, _SIDE))] * images
    for scene in _stream(settings, images, objects):
        outputs = [scene.logits, scene.distances * strides]
        if name == "SimOTA":
            low, high = scene.distances.chunk(2, 1)
            boxes = torch.cat([(high - low) / 2, (high + low).log()], 1)
            outputs = [scene.logits, boxes, scene.logits[:, :1] + 3]
        truth = [_instances(bboxes=b, labels=c) for b, c in zip(scene.boxes, scene.labels)]
        inputs.append(([_maps(output) for output in outputs], truth))
    scale = f"{images} images, {objects} objects each"
    return _beside_stock(head, run, inputs, scale, same_values, 15)


def cases() -> Iterator[Case]:
    yield case("task-aligned, batch 16", task_aligned, 16, 120)
    yield case("task-aligned, oriented, batch 16", task_aligned, 16, 120, True)
    yield case("SimOTA, 50 objects", mmdetection, "SimOTA", 50, 100)
    yield case("soft labels, 50 objects", mmdetection, "soft labels", 50, 100)
    yield case("ATSS, 50 objects", mmdetection, "ATSS", 50, 50)
    yield case("MaxIoU, 20 objects", mmdetection, "MaxIoU", 20, 100)
    yield case("ultralytics' loss, batch 16", yolo_loss, 16, 150)
    yield case("YOLOX's loss, 50 objects", mmdetection_loss, "SimOTA", 2, 50)
    yield case("RTMDet's loss, 50 objects", mmdetection_loss, "soft labels", 2, 50)
