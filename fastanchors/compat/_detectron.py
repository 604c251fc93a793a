"""What the drop-ins for Detectron and its fork Detect-and-Track share.

A side is ``x2 - x1 + 1`` throughout. Tubes of T frames need ``frames=T`` here; Detect-and-Track's
own functions read T from the width, so its drop-in passes that on.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

import fastanchors
from fastanchors import AnchorGrid, BoxCoding, Detections, SoftNMS

from . import _shared
from ._arrays import (
    Array,
    as_array,
    as_rows,
    as_tensor,
    library,
    like,
    places,
    split,
    stable_order,
    take,
)
from ._detectron_merging import SoftMethod, VoteMethod, checked_method, voting
from ._internals import (
    integer,
    is_sequence,
    real,
    refuse_channels_first,
    refuse_shape,
    refuse_tracing,
    roi_rows,
    working_dtype,
)

UNIT_WEIGHTS = (1.0, 1.0, 1.0, 1.0)

_DECODED = BoxCoding.decoded()
_SOFT_FLOOR = 1e-4  # the original has no setting for it


def generate_anchors(
    stride: float = 16,
    sizes: Sequence[float] = (32, 64, 128, 256, 512),
    aspect_ratios: Sequence[float] = (0.5, 1, 2),
    time_dim: int = 1,
    style: Literal["replicate", "combinations", "permutations"] = "replicate",
) -> Array:
    """One cell's anchors: a float64 NumPy array ``[A, 4 * time_dim]``."""
    return np.array(AnchorGrid.detectron(stride, sizes, aspect_ratios, time_dim, style).cells[0])


def decode(
    convention: Callable[..., BoxCoding],
    boxes: Array,
    deltas: Array,
    weights: Sequence[float],
    frames: int,
) -> Array:
    values, anchors = as_tensor(as_rows(deltas, "deltas")), as_tensor(as_rows(boxes, "boxes"))
    anchors = anchors.to(values.device, working_dtype(values))
    coding = _shared.cached_coding(convention, weights)
    return like(fastanchors.decode_boxes(values, anchors, coding, frames=frames), deltas)


def encode(boxes: Array, gt_boxes: Array, weights: Sequence[float], frames: int) -> Array:
    anchors, targets = as_tensor(as_rows(boxes, "boxes")), as_tensor(as_rows(gt_boxes, "gt_boxes"))
    if anchors.shape[1] > 4:
        anchors = anchors.double()
    coding = _shared.cached_coding(BoxCoding.detectron, weights)
    return like(
        fastanchors.encode_boxes(targets.to(anchors.device), anchors, coding, frames=frames), boxes
    )


def clip_tiled_boxes(boxes: Array, im_shape: Sequence[float]) -> Array:
    """Limits ``[n, 4 * k]`` corners to ``[0, width - 1] x [0, height - 1]``, in place."""
    rows = boxes if hasattr(boxes, "shape") else as_array(boxes, "boxes")
    if as_rows(rows, "boxes").shape != rows.shape:
        return rows
    if not is_sequence(im_shape) or len(im_shape) < 2:
        raise TypeError(f"im_shape must start with height and width, got {im_shape!r}")
    refuse_channels_first(im_shape, "im_shape")
    limits = real(im_shape[1], "im_shape") - 1, real(im_shape[0], "im_shape") - 1
    if isinstance(rows, Tensor):
        return rows.clamp_(min=0).clamp_(max=rows.new_tensor(limits * (rows.shape[1] // 2)))
    # One contiguous pass does all but the shorter side's upper limit.
    rows.clip(0, max(limits), out=rows, casting="unsafe")
    shorter = rows[:, limits.index(min(limits)) :: 2]
    np.minimum(shorter, min(limits), out=shorter, casting="unsafe")
    return rows


def nms(dets: Array, thresh: float, *, frames: int = 1) -> Array:
    """The int64 numbers of the rows kept among ``[n, 4 * T + 1]``, whose last column is the score.

    A box goes when its IoU reaches ``thresh``, and boxes come in ascending order. A tube goes when
    its mean IoU is above ``thresh``, and tubes come best first.
    """
    rows = as_rows(dets, "dets", extra_columns=1)
    boxes, scores = as_tensor(rows[:, :-1]), as_tensor(rows[:, -1])
    threshold, cap = _suppression(thresh, frames, working_dtype(boxes))
    kept = like(
        fastanchors.nms(boxes, scores, threshold, max_output=cap, plus_one=True, frames=frames),
        rows,
    )
    return take(kept, kept.argsort()) if frames == 1 else kept


def map_rois_to_fpn_levels(
    rois: Array,
    k_min: int,
    k_max: int,
    canonical_scale: float = 224,
    canonical_level: int = 4,
    *,
    frames: int = 1,
) -> Array:
    """Each box's or tube's pyramid level, as a float. A negative or NaN area raises ValueError."""
    boxes = as_tensor(as_rows(rois, "rois"))
    levels = _levels(boxes, k_min, k_max, canonical_scale, canonical_level, frames)
    return like(levels.to(working_dtype(boxes)), rois)


def box_results_with_nms_and_limit(
    scores: Array,
    boxes: Array,
    *,
    score_thresh: float = 0.05,
    nms_thresh: float = 0.3,
    detections_per_im: int = 100,
    soft_nms_method: SoftMethod | None = None,
    soft_nms_sigma: float = 0.5,
    vote_thresh: float | None = None,
    vote_scoring_method: VoteMethod = "ID",
    frames: int = 1,
) -> tuple[Array, Array, list[Array]]:
    """One image's detections from probabilities ``[n, C]`` and boxes ``[n, C * 4 * T]``.

    Class 0 is the background. Every score that equals the last one within ``detections_per_im``
    stays, and a limit of 0 or less is none. A ``soft_nms_method`` turns on :func:`soft_nms`, and a
    ``vote_thresh`` turns on :func:`box_voting`.

    Returns:
        Scores and boxes, class after class in the order of :func:`nms` or :func:`soft_nms`; and
        each class's rows of (box, score), with ``[]`` for the background.
    """
    probabilities, tubes = as_tensor(as_array(scores, "scores")), as_tensor(as_rows(boxes, "boxes"))
    classes = probabilities.shape[1] if probabilities.dim() == 2 else 0
    if classes == 0 or tubes.shape[1] != 4 * classes * integer(frames, "frames"):
        raise ValueError(
            f"scores must be [n, C] and boxes [n, C * 4 * T] for frames={frames}, got "
            f"{list(probabilities.shape)} and {list(tubes.shape)}"
        )
    refuse_tracing("the number of each class's detections becomes a constant")
    dtype = working_dtype(probabilities, tubes)
    threshold, cap = _suppression(nms_thresh, frames, dtype)
    ending = None
    if soft_nms_method is not None:
        threshold, cap = nms_thresh, None
        floor = fastanchors.just_below(_SOFT_FLOOR, dtype)
        if checked_method(soft_nms_method) == "hard":
            score_thresh = max(score_thresh, floor)
        else:
            ending = SoftNMS(soft_nms_method, soft_nms_sigma, floor)  # type: ignore[arg-type]
    find = partial(
        fastanchors.detections,
        probabilities.unsqueeze(0),
        tubes.to(probabilities.device).unsqueeze(0),
        None,
        _DECODED,
        activation="none",
        background=0,
        score_threshold=score_thresh,
        plus_one=True,
        frames=frames,
    )
    found = find(iou_threshold=threshold, max_per_group=cap, ending=ending)
    if vote_thresh is not None:
        found = _voted(found, find(iou_threshold=None), vote_thresh, vote_scoring_method, frames)
    corners, ranked, labels, regions = [like(field, scores)[0] for field in found[:4]]
    count, limit = len(ranked), integer(detections_per_im, "detections_per_im")
    arrays = library(ranked)
    if 0 < limit < count:
        if vote_thresh is not None:  # the new scores are in no order
            last = ranked[stable_order(-ranked)[limit - 1]]
            order = stable_order(-1 * (ranked >= last))
            corners, ranked, labels, regions = [
                take(x, order) for x in (corners, ranked, labels, regions)
            ]
        else:
            last = ranked[limit - 1]
        count = int((ranked >= last).sum())
    labels, by_region = labels[:count], frames == 1 and soft_nms_method is None
    order = stable_order(labels * len(tubes) + regions[:count] if by_region else labels)
    rows = take(arrays.concatenate([corners, ranked[:, None]], 1), order)
    counts = arrays.bincount(labels, minlength=classes).tolist()[1:]
    # Most classes have no rows, and a view for each would take longer than the NMS.
    none, *tables = split(rows, [0, *filter(None, counts)])
    per_class = [tables.pop(0) if count else none for count in counts]
    joined = arrays.concatenate([rows])  # a copy, since callers rescale either in place
    return joined[:, -1], joined[:, :-1], [[], *per_class]


def collect(rois: Sequence[Array], probs: Sequence[Array], post_nms_top_n: int) -> Array:
    """The best rows of all levels, counted over the whole batch, best first."""
    lengths = list(map(len, rois)), list(map(len, probs))
    if not lengths[0] or lengths[0] != lengths[1]:
        raise ValueError(
            f"rois and probs must have the same rows in each level, got {lengths[0]} and "
            f"{lengths[1]}"
        )
    rows = as_rows(library(rois[0]).concatenate(rois), "rois", extra_columns=1)
    scores = as_array(library(probs[0]).concatenate(probs), "probs")
    if scores.shape[1:] not in ((), (1,)):
        raise ValueError(f"probs must have one value in a row, got shape {list(scores.shape)}")
    _, best = fastanchors.topk_per_level(as_tensor(scores.reshape(1, -1)).detach(), post_nms_top_n)
    best = like(best, rows)
    return take(rows, best[best >= 0])


def distribute(
    rois: Array,
    k_min: int,
    k_max: int,
    canonical_scale: float = 224,
    canonical_level: int = 4,
    *,
    frames: int = 1,
) -> tuple[list[Array], Array]:
    """Splits ``[R, 1 + 4 * T]`` rows by pyramid level, keeping their order.

    Returns:
        The rows of each level from ``k_min`` to ``k_max``, and int32 indices that turn those,
        joined, back into ``rois``.
    """
    refuse_tracing("the number of each level's rows becomes a constant")
    rows = as_rows(rois, "rois", extra_columns=1)
    levels = _levels(as_tensor(rows[:, 1:]), k_min, k_max, canonical_scale, canonical_level, frames)
    levels, arrays = like(levels.byte(), rows), library(rows)  # bytes sort fastest
    order = stable_order(levels)
    restore = arrays.empty_like(order, dtype=arrays.int32)
    restore[order] = places(restore)
    counts = arrays.bincount(levels, minlength=int(k_max) + 1).tolist()[int(k_min) :]
    return split(take(rows, order), counts), restore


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

    def _size_test(self, im_info: Tensor) -> tuple[Tensor, float]:
        """The ``image_sizes`` and ``min_size`` of ``fastanchors.proposals``."""
        raise NotImplementedError

    def forward(self, scores: Array, deltas: Array, im_info: Array) -> tuple[Array, Array]:
        """Each image's proposals, after top-k, decoding, clipping, the box tests and NMS.

        A limit of 0 or less is none. An ``nms_thresh`` of 0 or less skips NMS and
        ``post_nms_top_n``.

        Args:
            scores: ``[N, A, H, W]``.
            deltas: ``[N, A * T * 4, H, W]``.
            im_info: ``[N, 3]``: each image's height, width and scale.

        Returns:
            Rois ``[R, 1 + 4 * T]``, the image's number first, and scores ``[R, 1]``; image after
            image, best first.
        """
        objectness = as_tensor(as_array(scores, "scores"))
        shifts = as_tensor(as_array(deltas, "deltas"))
        info = as_tensor(as_array(im_info, "im_info")).to(objectness.device)
        if info.dim() != 2 or info.shape[1] != 3:
            raise ValueError(
                f"im_info must be rows of (height, width, scale), got {list(info.shape)}"
            )
        if not isinstance(im_info, Tensor):
            for row in im_info:
                refuse_shape(row, "im_info")
        image_sizes, min_size = self._size_test(info)
        threshold = cap = None
        if not self.nms_thresh <= 0:
            dtype = working_dtype(objectness, shifts)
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


def _suppression(thresh: float, frames: int, dtype: torch.dtype) -> tuple[float, int | None]:
    """A strict IoU threshold and a cap per group that give the originals' comparison."""
    thresh = real(thresh, "the NMS threshold")
    if not 0 <= thresh <= 1:
        raise ValueError(f"the NMS threshold must be in [0, 1], got {thresh}")
    if frames > 1:
        return thresh, None
    strict = fastanchors.just_below(thresh, dtype)
    # Every IoU reaches 0, so the best box then removes all others.
    return (strict, None) if thresh > 0 and strict >= 0 else (0.0, 1)


def _voted(
    kept: Detections, voters: Detections, thresh: float, method: VoteMethod, frames: int
) -> Detections:
    boxes, scores = voting(
        (kept.boxes[0], kept.scores[0]),
        (voters.boxes[0], voters.scores[0]),
        thresh,
        method,
        idxs=torch.cat([kept.labels[0], voters.labels[0]]),
        frames=frames,
    )
    return kept._replace(boxes=boxes[None], scores=scores[None])


def _levels(boxes: Tensor, k_min: int, k_max: int, scale: float, level: int, frames: int) -> Tensor:
    """The originals stop at a box that shows training to have diverged, so this does too."""
    if not torch.compiler.is_exporting():
        # With this epsilon every area reaches level 1, but a negative or NaN one.
        valid = fastanchors.assign_levels(boxes, 0, 1, epsilon=1.0, plus_one=True, frames=frames)
        if valid.count_nonzero().item() < boxes.shape[0]:
            row = boxes[valid.argmin()].tolist()
            raise ValueError(f"rois must have no negative or NaN area, got {row}")
    return fastanchors.assign_levels(
        boxes,
        k_min,
        k_max,
        canonical_scale=scale,
        canonical_level=level,
        plus_one=True,
        frames=frames,
    )
