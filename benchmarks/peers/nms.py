"""Every peer's single-class NMS behind one interface."""

import math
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
        return Contender.over(self.run, inputs, self.indices)

    def __call__(self, boxes: Tensor, scores: Tensor) -> Tensor:
        return self.indices(self.run(*self.arguments(boxes, scores)))


def suppressors(
    count: int, threshold: float, settings: Settings, cap: int | None = None
) -> dict[str, Callable[[], Suppressor]]:
    """The set-ups of the peers that finish ``count`` boxes within seconds, torchvision's first.

    Those that can stop after ``cap`` kept boxes do so.
    """
    limits = threshold, settings.threads, cap
    peers: dict[str, tuple[float, Callable[[], Suppressor]]] = {
        TORCHVISION: (100_000, lambda: _torchvision(threshold))
    }
    if settings.device == "cpu":
        peers |= {
            openvino.NAME: (100_000, lambda: on_runtime(openvino, *limits)),
            onnxruntime.NAME: (30_000, lambda: on_runtime(onnxruntime, *limits)),
            "powerboxes": (30_000, lambda: _powerboxes("nms", threshold)),
            "powerboxes R-tree": (math.inf, lambda: _powerboxes("rtree_nms", threshold)),
            "lsnms": (100_000, lambda: _lsnms(threshold)),
        }
    return {name: set_up for name, (most, set_up) in peers.items() if count <= most}


def on_runtime(runtime: ModuleType, threshold: float, threads: int, cap: int | None) -> Suppressor:
    return Suppressor(
        lambda boxes, scores: (boxes[None].numpy(), scores[None, None].numpy()),
        runtime.suppressor(threshold, 0.0, threads, cap),
        lambda kept: _indices(kept[kept[:, 2] >= 0, 2]),
    )


def _torchvision(threshold: float) -> Suppressor:
    return Suppressor(lambda b, s: (b, s, threshold), torchvision.ops.nms, lambda kept: kept)


def _powerboxes(name: str, threshold: float) -> Suppressor:
    return on_arrays(getattr(require("powerboxes"), name), threshold, np.float64)


def _lsnms(threshold: float) -> Suppressor:
    suppressor = on_arrays(require("lsnms").nms, threshold, np.float32)
    suppressor(torch.tensor([[0.0, 0, 1, 1], [0, 0, 2, 2]]), torch.ones(2))  # compiles it
    return suppressor


def on_arrays(function: Callable[..., Any], threshold: float, score_type: type) -> Suppressor:
    def arguments(boxes: Tensor, scores: Tensor) -> tuple[Any, ...]:
        return boxes.numpy(), scores.numpy().astype(score_type), threshold, 0.0

    return Suppressor(arguments, function, _indices)


def _indices(kept: Any) -> Tensor:
    return torch.from_numpy(np.array(kept, np.int64))
