"""biubug6/Pytorch_Retinaface's priors, box utilities, loss and NMS."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import fastanchors
from fastanchors import AnchorGrid

from . import _internals, _multibox
from ._arrays import Array, as_array, as_tensor
from ._box_utils import (
    box_rows,
    center_size,
    decode,
    default_device,
    encode,
    intersect,
    jaccard,
    log_sum_exp,
    nms,
    point_form,
    ssd_coding,
)

__all__ = [
    "MultiBoxLoss",
    "PriorBox",
    "center_size",
    "decode",
    "decode_landm",
    "encode",
    "encode_landm",
    "intersect",
    "jaccard",
    "log_sum_exp",
    "match",
    "matrix_iof",
    "matrix_iou",
    "nms",
    "point_form",
    "py_cpu_nms",
]

# A face whose best IoU is below this gets no prior against the threshold.
_HARD_FACE = 0.2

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
        _internals.refuse_channels_first(image_size, "image_size")
        self.min_sizes = cfg["min_sizes"]
        self.steps = cfg["steps"]
        self.clip = cfg["clip"]
        self.image_size = image_size

    @property
    def feature_maps(self) -> list[list[int]]:
        """Each level's height and width, in cells."""
        sizes = self._grid().flat_sizes()
        return [sizes[start : start + 2] for start in range(0, len(sizes), 2)]

    def forward(self) -> Tensor:
        """The priors, on torch's default device."""
        height, width = self.image_size[0], self.image_size[1]
        if not (isinstance(height, torch.SymInt) or isinstance(width, torch.SymInt)):
            return fastanchors.grid_anchors(self._grid(), device=default_device())
        # A grid holds plain numbers, so an export with dynamic sizes places them in pixels first.
        steps = _internals.integers(self.steps, "steps")
        maps = [((height + step - 1) // step, (width + step - 1) // step) for step in steps]
        grid = AnchorGrid.retinaface(1, self.min_sizes, steps)
        pixels = fastanchors.grid_anchors(grid, maps, dtype=torch.float64, device=default_device())
        sides = torch.stack([pixels.new_full((), side) for side in (width, height) * 2])
        priors = (pixels / sides).float()
        return priors.clamp(0, 1) if self.clip else priors

    def __call__(self) -> Tensor:
        return self.forward()

    def _grid(self) -> AnchorGrid:
        return _remembered_grid(
            (float(self.image_size[0]), float(self.image_size[1])),
            tuple([tuple(map(float, sizes)) for sizes in self.min_sizes]),
            tuple(map(float, self.steps)),
            bool(self.clip),
        )


class MultiBoxLoss(_multibox.Loss):
    """RetinaFace's loss. An image takes ``neg_pos`` hard negatives for each positive."""

    def forward(
        self, predictions: Sequence[Tensor], priors: Tensor, targets: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The box, class and landmark losses, each divided by its number of positives.

        Args:
            predictions: deltas ``[N, P, 4]``, logits ``[N, P, 2]`` and landmarks ``[N, P, 10]``.
            priors: ``[P, 4]``.
            targets: for each image, ``[G, 15]`` rows of corners, five points and a label, which is
                1 for a face with landmarks and -1 for one without.
        """
        loc_data, conf_data, landm_data = predictions
        priors = priors.detach().to(loc_data.device)
        objects = _multibox.padded_objects(targets, 15, *predictions, priors=priors)
        owners, matched, _ = _match(self.threshold, objects[..., :4], priors)
        matched &= objects[..., 14].ne(0).gather(1, owners)
        positives = _multibox.Positives.of(owners.where(matched, -1), priors, objects)
        marked = (positives.objects[:, 14] > 0).nonzero().squeeze(1)
        points = encode_landm(
            positives.objects[marked, 4:14], positives.priors[marked], self.variance
        )
        return (
            self._box_loss(loc_data, positives),
            self._class_loss(conf_data, positives, torch.ones_like(positives.places)),
            _multibox.regression_loss(landm_data, positives.places[marked], points),
        )


def match(
    threshold: float,
    truths: Tensor,
    priors: Tensor,
    variances: Sequence[float],
    labels: Tensor,
    landms: Tensor,
    loc_t: Tensor,
    conf_t: Tensor,
    landm_t: Tensor,
    idx: int,
) -> None:
    """Writes one image's targets into row ``idx`` of ``loc_t``, ``conf_t`` and ``landm_t``.

    It is SSD's rule, but a face whose best IoU is below 0.2 protects no prior from ``threshold``.
    The class is the label itself. An image with no better face gets zeros.
    """
    truths = _multibox.finite(box_rows(truths, "truths"), "truths")
    if not len(truths) == len(labels) == len(landms):
        raise ValueError(
            f"labels and landms must have one entry per truth ({len(truths)}), got {len(labels)} "
            f"and {len(landms)}"
        )
    owners, matched, has_face = _match(threshold, truths.detach(), priors.detach())
    if not has_face:
        loc_t[idx], conf_t[idx], landm_t[idx] = 0, 0, 0
        return
    loc_t[idx] = encode(truths.index_select(0, owners), priors, variances)
    conf_t[idx] = labels.index_select(0, owners) * matched
    landm_t[idx] = encode_landm(landms.index_select(0, owners), priors, variances)


def _match(threshold: float, truths: Tensor, priors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each prior's face, whether it counts, and whether the image has a face that is not hard.

    A hard face does take its best prior from another face, so the two answers need a call each.
    """
    corners = point_form(priors)
    owners, ious = fastanchors.match_anchors(corners, truths, 0.0, force="best_anchor")
    matches, _ = fastanchors.match_anchors(
        corners, truths, threshold, force="best_anchor", min_force_iou=_HARD_FACE
    )
    has_face = ious.amax(-1, keepdim=True) >= _HARD_FACE
    return owners.clamp_(min=0), (matches >= 0) & has_face, has_face


def encode_landm(matched: Tensor, priors: Tensor, variances: Sequence[float]) -> Tensor:
    """The deltas that lead from ``priors`` to ``[P, 10]`` landmarks."""
    points = matched.shape[-1] // 2
    scale = ssd_coding(variances).variances[0] * priors[..., 2:]
    return (matched - priors[..., :2].tile(points)) / scale.tile(points)


def matrix_iou(a: Array, b: Array) -> Array:
    """The IoU of every pair of NumPy corners."""
    shared = _shared_areas(a, b)
    return shared / (_areas(a)[:, None] + _areas(b) - shared)


def matrix_iof(a: Array, b: Array) -> Array:
    """The shared area of every pair of NumPy corners, over ``a``'s area or else 1."""
    return _shared_areas(a, b) / np.maximum(_areas(a), 1)[:, None]


def _areas(boxes: Array) -> Array:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def _shared_areas(a: Array, b: Array) -> Array:
    width, height = [
        np.maximum(
            np.minimum.outer(a[:, i + 2], b[:, i + 2]) - np.maximum.outer(a[:, i], b[:, i]), 0
        )
        for i in (0, 1)
    ]
    return width * height


def decode_landm(pre: Tensor, priors: Tensor, variances: Sequence[float]) -> Tensor:
    """Landmarks from ``[P, 10]`` or ``[N, P, 10]`` deltas. Differentiable."""
    return fastanchors.decode_points(pre, priors, ssd_coding(variances))


def py_cpu_nms(dets: Array, thresh: float) -> list[int]:
    """NMS with +1 sizes on rows that start (x1, y1, x2, y2, score): kept rows, best first."""
    rows = as_array(dets, "dets")
    if rows.shape == (0,):
        return []
    if rows.ndim != 2 or rows.shape[1] < 5:
        raise ValueError(f"dets must be rows of (x1, y1, x2, y2, score), got {list(rows.shape)}")
    boxes, scores = as_tensor(rows[:, :4]), as_tensor(rows[:, 4])
    return fastanchors.nms(boxes, scores, thresh, plus_one=True).tolist()
