"""Every peer's single-class NMS behind one interface."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import torch
import torchvision
from torch import Tensor

from ..case import TORCHVISION, Contender, Settings
from . import onnxruntime, openvino, require


@dataclass(frozen=True)
class Suppressor:
    """A peer's NMS, apart from the conversions to its own formats and back."""

    arguments: Callable[[Tensor, Tensor], tuple[Any, ...]]
    run: Callable[..., Any]
    indices: Callable[[Any], Tensor]

    def contender(self, scenes: Sequence[Sequence[Tensor]]) -> Contender:
        """On each scene's boxes and scores in turn. Neither conversion is timed."""
        inputs = [self.arguments(*scene) for scene in scenes]
        return Contender.cycling(self.run, inputs, self.indices)

    def __call__(self, boxes: Tensor, scores: Tensor) -> Tensor:
        return self.indices(self.run(*self.arguments(boxes, scores)))


def suppressors(
    count: int, threshold: float, settings: Settings, quadratic: bool = True
) -> dict[str, Callable[[], Suppressor]]:
    """Each peer's set-up for ``count`` boxes; without ``quadratic``, only those with a tree."""
    pairwise = {TORCHVISION: lambda: _torchvision(threshold)}
    if settings.device != "cpu":
        return pairwise if quadratic else {}
    pairwise |= {
        openvino.NAME: lambda: _runtime(openvino, count, threshold, settings.threads),
        onnxruntime.NAME: lambda: _runtime(onnxruntime, count, threshold, settings.threads),
        "powerboxes": lambda: _on_arrays(require("powerboxes").nms, threshold, np.float64),
    }
    trees = {
        "powerboxes R-tree": lambda: _on_arrays(
            require("powerboxes").rtree_nms, threshold, np.float64
        ),
        "lsnms": lambda: _on_arrays(require("lsnms").nms, threshold, np.float32),
    }
    return pairwise | trees if quadratic else trees


def _torchvision(threshold: float) -> Suppressor:
    return Suppressor(lambda b, s: (b, s, threshold), torchvision.ops.nms, lambda kept: kept)


def _runtime(runtime: ModuleType, count: int, threshold: float, threads: int) -> Suppressor:
    return Suppressor(
        lambda boxes, scores: (boxes[None].numpy(), scores[None, None].numpy()),
        runtime.suppressor((1, 1, count), threshold, 0.0, threads),
        lambda kept: _indices(kept[kept[:, 2] >= 0, 2]),
    )


def _on_arrays(function: Callable[..., Any], threshold: float, score_type: type) -> Suppressor:
    def arguments(boxes: Tensor, scores: Tensor) -> tuple[Any, ...]:
        return boxes.numpy(), scores.numpy().astype(score_type), threshold, 0.0

    return Suppressor(arguments, function, _indices)


def _indices(kept: Any) -> Tensor:
    return torch.from_numpy(np.array(kept, np.int64))
