"""Masks at the image's size."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

import fastanchors

from .. import scenes
from ..agreement import same_values
from ..case import FLOOR, TORCHVISION, Contender, Peers, Settings, Work
from ..peers import require

CROPPED_FIRST = "cropped first, in torch"

_COUNT = 100
_STRIDE = 4


def pasting(
    settings: Settings,
    thresholded: bool = False,
    count: int = _COUNT,
    size: tuple[int, int] = (800, 1216),
    sides: tuple[int, int] = (16, 480),
    mask: int = 28,
) -> Work:
    def scene(generator: torch.Generator) -> tuple[Tensor, Tensor]:
        masks = torch.rand(count, mask, mask, generator=generator)
        return masks, scenes.objects(count, size, sides, generator)

    def torchvision(masks: Tensor, boxes: Tensor) -> Tensor:
        paste = require("torchvision.models.detection.roi_heads").paste_masks_in_image
        pasted: Tensor = paste(masks[:, None], boxes, size)[:, 0]
        return pasted > 0.5 if thresholded else pasted

    inputs = scenes.stream(scene, settings)[:2]  # the results alone are far beyond the caches
    threshold, dtype = (0.5, torch.bool) if thresholded else (None, torch.float32)
    call = partial(
        fastanchors.paste_masks, image_size=size, rule="torchvision", threshold=threshold
    )
    fill = partial(torch.zeros, count, *size, dtype=dtype, device=settings.device)
    peers: Peers = {TORCHVISION: lambda: Contender.over(torchvision, inputs, _sample)}
    return Work(
        Contender.over(call, inputs, _sample, capturable=True),
        _covered(inputs[0][1], size),
        _same_but_for_rounding if thresholded else same_values,
        peers=peers,
        yardsticks={FLOOR: Contender.over(fill, [()] * len(inputs), capturable=True)},
    )


def prototypes(
    settings: Settings,
    count: int = _COUNT,
    size: tuple[int, int] = (640, 640),
    sides: tuple[int, int] = (16, 400),
) -> Work:
    def scene(generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
        maps = torch.randn(32, *[side // _STRIDE for side in size], generator=generator)
        coefficients = torch.randn(count, 32, generator=generator)
        return maps, coefficients, scenes.objects(count, size, sides, generator)

    inputs = scenes.stream(scene, settings)[:4]
    call = partial(fastanchors.prototype_masks, image_size=size, threshold=0.5)
    fill = partial(_clear_flags, (count, *size), settings.device)
    return Work(
        Contender.over(call, inputs, _sample, capturable=True),
        _covered(inputs[0][2], size),
        same_flags,
        peers={CROPPED_FIRST: lambda: Contender.over(_cropped_first, inputs, _sample)},
        yardsticks={FLOOR: Contender.over(fill, [()] * len(inputs), capturable=True)},
    )


def _clear_flags(shape: tuple[int, ...], device: str) -> Tensor:
    """NumPy asks for huge pages, as the op does. Without them, most of the time is page faults."""
    if device != "cpu":
        return torch.zeros(shape, dtype=torch.bool, device=device)
    return torch.from_numpy(np.empty(shape, np.bool_)).zero_()


def _cropped_first(prototypes: Tensor, coefficients: Tensor, boxes: Tensor) -> Tensor:
    """Combines and enlarges only the prototypes' pixels under each box, and one more around."""
    size = [_STRIDE * side for side in prototypes.shape[1:]]
    masks = torch.zeros(len(boxes), *size, dtype=torch.bool, device=boxes.device)
    for mask, weights, box in zip(masks, coefficients, boxes.tolist()):
        x1, y1, x2, y2 = (max(math.ceil(corner), 0) for corner in box)
        top, left = max(y1 // _STRIDE - 1, 0), max(x1 // _STRIDE - 1, 0)
        crop = prototypes[:, top : y2 // _STRIDE + 2, left : x2 // _STRIDE + 2]
        logits = (weights @ crop.flatten(1)).view(1, 1, *crop.shape[1:])
        logits = interpolate(logits, scale_factor=_STRIDE, mode="bilinear")[0, 0]
        y, x = _STRIDE * top, _STRIDE * left
        torch.gt(logits[y1 - y : y2 - y, x1 - x : x2 - x], 0, out=mask[y1:y2, x1:x2])
    return masks


def _sample(masks: Tensor) -> Tensor:
    """Every tenth mask: comparing all would take longer than the timing."""
    return masks[::10].clone()


def _same_but_for_rounding(ours: Tensor, theirs: Tensor) -> float:
    """Less than one pixel in a million is so near the threshold that its last bit decides."""
    return float(int((ours != theirs).count_nonzero()) <= 1e-6 * ours.numel())


def same_flags(ours: Tensor, theirs: Tensor) -> float:
    return int((ours & theirs).count_nonzero()) / max(int((ours | theirs).count_nonzero()), 1)


def _covered(boxes: Tensor, size: tuple[int, int]) -> str:
    share = float((boxes[:, 2:] - boxes[:, :2]).prod(1).mean()) / math.prod(size)
    return f"{len(boxes)} boxes, each {share:.0%} of {size[0]}x{size[1]}"
