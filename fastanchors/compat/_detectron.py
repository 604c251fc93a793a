"""What the drop-ins for Detectron and its fork Detect-and-Track share.

A row of ``4 * T`` corners is a tube of T frames, and a side is ``x2 - x1 + 1`` throughout.
"""

import functools
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

import fastanchors
from fastanchors import AnchorGrid, BoxCoding
from fastanchors._rois import roi_rows

from ._arrays import Array, as_rows, as_tensor, like

UNIT_WEIGHTS = (1.0, 1.0, 1.0, 1.0)

_DECODED = BoxCoding.decoded()


def generate_anchors(
    stride: float = 16,
    sizes: Sequence[float] = (32, 64, 128, 256, 512),
    aspect_ratios: Sequence[float] = (0.5, 1, 2),
    time_dim: int = 1,
    style: Literal["replicate", "combinations", "permutations"] = "replicate",
) -> Array:
    """One cell's anchors: a float64 NumPy array ``[A, 4 * time_dim]``."""
    cell = AnchorGrid.detectron(stride, sizes, aspect_ratios, time_dim, style).cells[0]
    return torch.tensor(cell, dtype=torch.float64, device="cpu").numpy()


def decode(
    convention: Callable[..., BoxCoding], boxes: Array, deltas: Array, weights: Sequence[float]
) -> Array:
    values = as_rows(deltas, "deltas")
    anchors = as_rows(boxes, "boxes").to(values.device, _working_dtype(values))
    coding = _coding(convention, *map(float, weights))
    return like(fastanchors.decode_boxes(values, anchors, coding), deltas)


def encode(boxes: Array, gt_boxes: Array, weights: Sequence[float]) -> Array:
    anchors, targets = as_rows(boxes, "boxes"), as_rows(gt_boxes, "gt_boxes")
    if anchors.shape[1] > 4:
        anchors = anchors.double()
    coding = _coding(BoxCoding.detectron, *map(float, weights))
    return like(fastanchors.encode_boxes(targets.to(anchors.device), anchors, coding), boxes)


def clip_tiled_boxes(boxes: Array, im_shape: Sequence[float]) -> Array:
    """A copy of ``[n, 4 * k]`` corners, limited to ``[0, width - 1] x [0, height - 1]``."""
    rows = as_rows(boxes, "boxes")
    last_pixel = [float(im_shape[1]) - 1, float(im_shape[0]) - 1] * 2
    limits = torch.tensor(last_pixel, dtype=_working_dtype(rows), device=rows.device)
    return like(torch.minimum(rows, limits.repeat(rows.shape[1] // 4)).clamp_(min=0), boxes)


def nms(dets: Array, thresh: float) -> Array:
    """The int64 numbers of the rows kept among ``[n, 4 * T + 1]``, whose last column is the score.

    A box goes when its IoU reaches ``thresh``, and boxes come in ascending order. A tube goes when
    its mean IoU is above ``thresh``, and tubes come best first.
    """
    rows = as_rows(dets, "dets", extra_columns=1)
    frames = rows.shape[1] // 4
    threshold, cap = _suppression(thresh, frames, _working_dtype(rows))
    boxes, scores = rows.narrow(1, 0, 4 * frames), rows.select(1, -1)
    kept = fastanchors.nms(boxes, scores, threshold, max_output=cap, plus_one=True)
    return like(kept.sort().values if frames == 1 else kept, dets)


def map_rois_to_fpn_levels(
    rois: Array, k_min: int, k_max: int, canonical_scale: float = 224, canonical_level: int = 4
) -> Array:
    """Each box's or tube's pyramid level, as a float. A negative or NaN area raises ValueError."""
    boxes = as_rows(rois, "rois")
    levels = _levels(boxes, k_min, k_max, canonical_scale, canonical_level)
    return like(levels.to(_working_dtype(boxes)), rois)


def box_results_with_nms_and_limit(
    scores: Array,
    boxes: Array,
    *,
    score_thresh: float = 0.05,
    nms_thresh: float = 0.3,
    detections_per_im: int = 100,
) -> tuple[Array, Array, list[Array]]:
    """One image's detections from probabilities ``[n, C]`` and boxes ``[n, C * 4 * T]``.

    Class 0 is the background. Every score that equals the last one within ``detections_per_im``
    stays, and a limit of 0 or less is none.

    Returns:
        Scores and boxes, class after class in the order of :func:`nms`; and each class's rows of
        (box, score), with ``[]`` for the background.
    """
    probabilities, tubes = as_tensor(scores, "scores"), as_rows(boxes, "boxes")
    classes = probabilities.shape[1] if probabilities.dim() == 2 else 0
    if classes == 0 or tubes.shape[1] % (4 * classes):
        raise ValueError(
            f"scores must be [n, C] and boxes [n, C * 4 * T], got {list(probabilities.shape)} and "
            f"{list(tubes.shape)}"
        )
    frames = tubes.shape[1] // (4 * classes)
    threshold, cap = _suppression(nms_thresh, frames, _working_dtype(probabilities, tubes))
    found = fastanchors.detections(
        probabilities.unsqueeze(0),
        tubes.to(probabilities.device).unsqueeze(0),
        None,
        _DECODED,
        activation="none",
        background=0,
        score_threshold=score_thresh,
        plus_one=True,
        iou_threshold=threshold,
        max_per_group=cap,
        frames=frames,
    )
    ranked = found.scores[0]
    count = len(ranked)
    if 0 < detections_per_im < count:
        count = int((ranked >= ranked[detections_per_im - 1]).sum())
    labels = found.labels[0, :count]
    keys = labels * len(tubes) + found.indices[0, :count] if frames == 1 else labels
    rows = torch.cat([found.boxes[0], ranked.unsqueeze(1)], 1)
    rows = like(rows.index_select(0, keys.argsort(stable=True)), scores)
    ends = labels.bincount(minlength=classes).cumsum(0).tolist()
    return rows[:, -1], rows[:, :-1], [[], *[rows[start:end] for start, end in pairwise(ends)]]


def collect(rois: Sequence[Array], probs: Sequence[Array], post_nms_top_n: int) -> Array:
    """The best rows of all levels, counted over the whole batch, best first."""
    lengths = [len(level) for level in rois], [len(level) for level in probs]
    if not lengths[0] or lengths[0] != lengths[1]:
        raise ValueError(
            f"rois and probs must have the same rows in each level, got {lengths[0]} and "
            f"{lengths[1]}"
        )
    rows = torch.cat([as_rows(level, "rois", extra_columns=1) for level in rois])
    scores = torch.cat([as_tensor(level, "probs").reshape(len(level)) for level in probs])
    _, best = fastanchors.topk_per_level(scores.unsqueeze(0), post_nms_top_n)
    return like(rows.index_select(0, best[best >= 0]), rois[0])


def distribute(
    rois: Array, k_min: int, k_max: int, canonical_scale: float = 224, canonical_level: int = 4
) -> tuple[list[Array], Array]:
    """Splits ``[R, 1 + 4 * T]`` rows by pyramid level, keeping their order.

    Returns:
        The rows of each level from ``k_min`` to ``k_max``, and int32 indices that turn those,
        joined, back into ``rois``.
    """
    rows = as_rows(rois, "rois", extra_columns=1)
    levels = _levels(rows[:, 1:], k_min, k_max, canonical_scale, canonical_level)
    order = levels.argsort(stable=True)
    places = torch.arange(len(rows), dtype=torch.int32, device=rows.device)
    restore = torch.empty_like(places).scatter_(0, order, places)
    counts = levels.bincount(minlength=int(k_max) + 1).tolist()[int(k_min) :]
    per_level = rows.index_select(0, order).split(counts)
    return [like(level, rois) for level in per_level], like(restore, rois)


class ProposalLayer(nn.Module):
    """One level's proposals. A subclass gives the coding and the size test."""

    def __init__(
        self,
        anchors: Array,
        spatial_scale: float,
        coding: BoxCoding,
        pre_nms_top_n: int,
        post_nms_top_n: int,
        nms_thresh: float,
        min_size: float,
    ) -> None:
        super().__init__()
        if not spatial_scale > 0:
            raise ValueError(f"spatial_scale must be above 0, got {spatial_scale}")
        self.grid = AnchorGrid([as_rows(anchors, "anchors").tolist()], [1 / spatial_scale])
        self.coding = coding
        self.pre_nms_top_n = pre_nms_top_n
        self.post_nms_top_n = post_nms_top_n
        self.nms_thresh = nms_thresh
        self.min_size = min_size

    def size_test(self, im_info: Tensor) -> tuple[Tensor, float]:
        """The engine's ``image_sizes`` and ``min_size``."""
        raise NotImplementedError

    def forward(self, scores: Array, deltas: Array, im_info: Array) -> tuple[Array, Array]:
        """Top-k, decoding, clipping, the size and centre tests, NMS and the cut, for each image.

        A limit of 0 or less is none. An ``nms_thresh`` of 0 or less skips NMS and the cut.

        Args:
            scores: ``[N, A, H, W]``.
            deltas: ``[N, A * T * 4, H, W]``.
            im_info: ``[N, 3]``: each image's height, width and scale.

        Returns:
            Rois ``[R, 1 + 4 * T]``, the image's number first, and scores ``[R, 1]``; image after
            image, best first.
        """
        objectness, shifts = as_tensor(scores, "scores"), as_tensor(deltas, "deltas")
        info = as_tensor(im_info, "im_info").to(objectness.device)
        if info.dim() != 2 or info.shape[1] != 3:
            raise ValueError(
                f"im_info must be rows of (height, width, scale), got {list(info.shape)}"
            )
        image_sizes, min_size = self.size_test(info)
        threshold = cap = None
        if not self.nms_thresh <= 0:
            dtype = _working_dtype(objectness, shifts)
            threshold, _ = _suppression(self.nms_thresh, self.grid.frames, dtype)
            cap = self.post_nms_top_n if self.post_nms_top_n > 0 else None
        found = fastanchors.proposals(
            objectness,
            shifts,
            self.grid,
            self.coding,
            image_sizes,
            top_k=self.pre_nms_top_n if self.pre_nms_top_n > 0 else None,
            min_size=min_size,
            center_inside=True,
            iou_threshold=threshold,
            max_per_level=cap,
            max_output=None,
        )
        rois, probs = roi_rows(found)
        return like(rois, scores), like(probs.unsqueeze(1), scores)


@functools.lru_cache(maxsize=16)
def _coding(convention: Callable[..., BoxCoding], *weights: float) -> BoxCoding:
    return convention(weights)


def _working_dtype(*inputs: Tensor) -> torch.dtype:
    return torch.float64 if torch.float64 in [value.dtype for value in inputs] else torch.float32


def _suppression(thresh: float, frames: int, dtype: torch.dtype) -> tuple[float, int | None]:
    """A strict IoU threshold and a cap per group that give the originals' comparison."""
    if not 0 <= thresh <= 1:
        raise ValueError(f"the NMS threshold must be in [0, 1], got {thresh}")
    if frames > 1:
        return thresh, None
    strict = fastanchors.just_below(thresh, dtype)
    # Every IoU reaches 0, so the best box then removes all others.
    return (strict, None) if strict >= 0 else (0.0, 1)


def _levels(boxes: Tensor, k_min: int, k_max: int, scale: float, level: int) -> Tensor:
    exact = boxes.to(_working_dtype(boxes))
    areas = (exact[:, 2::4] - exact[:, 0::4] + 1) * (exact[:, 3::4] - exact[:, 1::4] + 1)
    if len(areas) and not areas.sum(1).min() >= 0:
        row = int((~(areas.sum(1) >= 0)).nonzero()[0])
        raise ValueError(f"rois must have no negative or NaN area, got {boxes[row].tolist()}")
    return fastanchors.assign_levels(
        boxes, k_min, k_max, canonical_scale=scale, canonical_level=level, plus_one=True
    )
