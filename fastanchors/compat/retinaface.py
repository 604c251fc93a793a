"""biubug6/Pytorch_Retinaface's priors, decoding and NMS."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

import fastanchors
from fastanchors import AnchorGrid, _arguments

from . import _shared
from ._arrays import Array, as_array, as_tensor
from ._shared import decode

__all__ = ["PriorBox", "decode", "decode_landm", "py_cpu_nms"]

# The original's scripts make a PriorBox for every frame.
_remembered_grid = functools.lru_cache(maxsize=64)(AnchorGrid.retinaface)


class PriorBox:
    """The priors of one image size: ``[P, 4]`` (cx, cy, w, h), from a call or from ``forward()``.

    ``cfg`` holds ``min_sizes``, ``steps`` and ``clip``. ``image_size`` is (height, width).
    ``phase`` has no effect, as in the original.
    """

    def __init__(
        self, cfg: Mapping[str, Any], image_size: Sequence[int] | None = None, phase: str = "train"
    ) -> None:
        if image_size is None or not hasattr(image_size, "__len__") or len(image_size) < 2:
            raise TypeError(f"image_size must be (height, width), got {image_size!r}")
        _arguments.refuse_channels_first(image_size, "image_size")
        self.min_sizes = cfg["min_sizes"]
        self.steps = cfg["steps"]
        self.clip = cfg["clip"]
        self.image_size = image_size

    @property
    def feature_maps(self) -> list[list[int]]:
        sizes = self._grid().flat_sizes()
        return [sizes[start : start + 2] for start in range(0, len(sizes), 2)]

    def forward(self) -> Tensor:
        return fastanchors.grid_anchors(self._grid(), device=_shared.default_device())

    def __call__(self) -> Tensor:
        return self.forward()

    def _grid(self) -> AnchorGrid:
        return _remembered_grid(
            (float(self.image_size[0]), float(self.image_size[1])),
            tuple([tuple(map(float, sizes)) for sizes in self.min_sizes]),
            tuple(map(float, self.steps)),
            bool(self.clip),
        )


def decode_landm(pre: Tensor, priors: Tensor, variances: Sequence[float]) -> Tensor:
    """Landmarks from ``[P, 10]`` or ``[N, P, 10]`` deltas. Differentiable."""
    return fastanchors.decode_points(pre, priors, _shared.ssd_coding(variances))


def py_cpu_nms(dets: Array, thresh: float) -> list[int]:
    """NMS with +1 sizes on rows that start (x1, y1, x2, y2, score): kept rows, best first."""
    rows = as_array(dets, "dets")
    if rows.shape == (0,):
        return []
    if rows.ndim != 2 or rows.shape[1] < 5:
        raise ValueError(f"dets must be rows of (x1, y1, x2, y2, score), got {list(rows.shape)}")
    boxes, scores = as_tensor(rows[:, :4]), as_tensor(rows[:, 4])
    return fastanchors.nms(boxes, scores, thresh, plus_one=True).tolist()
