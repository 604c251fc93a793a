"""Dense steps under ``torch.compile``, with static shapes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection._utils import BoxCoder

from ..case import Contender, Inputs, Unavailable
from .torchvision import UNIT_WEIGHTS

NAME = "torch.compile"


def decode(inputs: Inputs) -> Contender:
    """torchvision's ``BoxCoder`` on each input's deltas and anchors."""
    return contender(BoxCoder(UNIT_WEIGHTS).decode_single, inputs)


def match(inputs: Inputs, high: float, low: float) -> Contender:
    """torchvision's rule on each input's anchors and boxes, in steps that all fuse."""

    def run(columns: Tensor, boxes: Tensor) -> Tensor:
        x1, y1, x2, y2 = columns
        left, top, right, bottom = boxes.T[..., None]
        width = (x2.minimum(right) - x1.maximum(left)).clamp(min=0)
        shared = width * (y2.minimum(bottom) - y1.maximum(top)).clamp(min=0)
        ious = shared / ((right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - shared)
        best, owner = ious.max(0)
        forced = (ious == ious.amax(1, keepdim=True)).any(0)
        return torch.where(forced | (best >= high), owner, torch.where(best < low, -1, -2))

    columns = inputs[0][0].T.contiguous()
    return contender(run, [(columns, boxes) for _, boxes in inputs])


def contender(function: Callable[..., Any], inputs: Inputs) -> Contender:
    """Compiled already, so that no timing includes the compiler."""
    torch.compiler.reset()
    built = Contender.over(torch.compile(function, dynamic=False, fullgraph=True), inputs)
    try:
        built.first()
    except torch._dynamo.exc.BackendCompilerFailed as error:
        raise Unavailable(str(error).splitlines()[0]) from error
    return built
