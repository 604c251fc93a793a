"""What torchvision's Mask R-CNN does after its proposals, without its layers."""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import maskrcnn_resnet50_fpn

import fastanchors

from .. import scenes
from ..agreement import model_rows, same_rows
from ..case import TORCHVISION, Contender, Settings, Work

_PROPOSALS, _CLASSES, _DETECTIONS = 1000, 91, 100


def second_stage(settings: Settings) -> Work:
    stock = maskrcnn_resnet50_fpn(weights_backbone=None).eval()

    def scene(generator: torch.Generator) -> tuple[Any, ...]:
        maps = scenes.Pyramid.rpn().maps[:4]
        return (
            {str(i): torch.rand(1, 256, *size, generator=generator) for i, size in enumerate(maps)},
            scenes.objects(_PROPOSALS, scenes.IMAGE, (16, 480), generator),
            1.2 * torch.randn(_PROPOSALS, _CLASSES, generator=generator),
            torch.randn(_PROPOSALS, 4 * _CLASSES, generator=generator),
            torch.rand(_DETECTIONS, 1, 28, 28, generator=generator),
        )

    inputs = scenes.stream(scene, settings)
    accelerated = fastanchors.accelerate(copy.deepcopy(stock))
    return Work(
        Contender.over(partial(_steps, accelerated), inputs, model_rows),
        f"{_PROPOSALS:,} proposals, {_DETECTIONS} masks",
        same_rows,
        peers={TORCHVISION: lambda: Contender.over(partial(_steps, stock), inputs, model_rows)},
    )


def _steps(
    model: Any,
    features: dict[str, Tensor],
    proposals: Tensor,
    logits: Tensor,
    deltas: Tensor,
    masks: Tensor,
) -> list[dict[str, Tensor]]:
    heads, sizes = model.roi_heads, [scenes.IMAGE]
    heads.box_roi_pool(features, [proposals], sizes)
    boxes, scores, labels = heads.postprocess_detections(logits, deltas, [proposals], sizes)
    heads.mask_roi_pool(features, boxes, sizes)
    found = {"boxes": boxes[0], "labels": labels[0], "scores": scores[0], "masks": masks}
    return model.transform.postprocess([found], sizes, sizes)
