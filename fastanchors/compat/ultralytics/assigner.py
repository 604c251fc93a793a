"""``TaskAlignedAssigner`` without its tensors of images by objects by anchors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from ultralytics.utils import metrics, tal

from fastanchors import match_task_aligned
from fastanchors._takeover import (
    Accelerated,
    Part,
    functions,
    original_class,
    own,
    setting,
    take_over,
)

from .._shared import MAX_PICKS, has_kernels, require_classes
from .releases import SameSource, known_release

_METHODS = (
    "forward",
    "_forward",
    "get_pos_mask",
    "get_box_metrics",
    "pair_overlaps",
    "iou_calculation",
    "select_topk_candidates",
    "get_targets",
    "select_candidates_in_gts",
    "select_highest_overlaps",
)


def _matching(stock: type, *called: str) -> Part:
    needs = (
        known_release,
        SameSource(tal, ("TaskAlignedAssigner", "RotatedTaskAlignedAssigner"), "a75762a4ea493a32"),
        SameSource(metrics, ("bbox_iou", "probiou", "_get_covariance_matrix"), "fd18640f37227a0f"),
        own(stock, *_METHODS),
        functions(tal, *called),
        setting(lambda host: host.eps == 1e-9, "eps is not 1e-9"),
        setting(
            lambda host: 0 < host.topk <= MAX_PICKS and host.topk2 <= MAX_PICKS,
            f"topk or topk2 is not from 1 to {MAX_PICKS}",
        ),
    )
    return Part("matching", needs)


class AcceleratedAssigner(Accelerated, tal.TaskAlignedAssigner):
    stock, saved_as_stock = tal.TaskAlignedAssigner, True
    parts = (_matching(stock, "bbox_iou", "xyxy2xywh", "xywh2xyxy"),)

    @torch.no_grad()
    def forward(self, *args: Tensor, **extra: Any) -> tuple[Tensor, ...]:
        """Releases that have ``widen_thin_boxes`` take the anchors' strides as a seventh."""
        widens = hasattr(self, "widen_thin_boxes")
        if extra or len(args) != 6 + widens:
            return super().forward(*args, **extra)
        scores, predicted, points, labels, boxes, present, *strides = args
        if not (boxes.shape[1] and has_kernels(scores) and self.takes(self.parts[0])):
            return super().forward(*args)
        limits = None
        if widens:
            points = torch.cat([points, strides[0].reshape(-1, 1).expand(-1, 2)], 1)
            limits = self._limits(boxes, present)
        return self._assigned(scores, predicted, points, labels, boxes, present, limits)

    def _limits(self, boxes: Tensor, present: Tensor) -> Tensor:
        """ultralytics widens a long, thin object further, and bars it from the finer levels."""
        sides = boxes[..., 2:4].clone() if boxes.shape[2] == 5 else boxes[..., 2:] - boxes[..., :2]
        finest = self.widen_thin_boxes(sides, present.bool())
        return torch.cat([sides.amin(2, keepdim=True), finest], 2)

    def _assigned(
        self,
        pd_scores: Tensor,
        pd_bboxes: Tensor,
        anc_points: Tensor,
        gt_labels: Tensor,
        gt_bboxes: Tensor,
        mask_gt: Tensor,
        limits: Tensor | None,
    ) -> tuple[Tensor, ...]:
        labels = gt_labels[..., 0].long()
        present = labels.where(mask_gt[..., 0].bool(), -1)
        require_classes(present, pd_scores)
        matches, targets = match_task_aligned(
            anc_points,
            pd_bboxes,
            pd_scores,
            gt_bboxes,
            present,
            activation="none",
            top_k=self.topk,
            alpha=self.alpha,
            beta=self.beta,
            min_size=self.stride_val,
            limits=limits,
            max_per_object=None if self.topk2 == self.topk else self.topk2,
            rotation="cw_radians" if isinstance(self, tal.RotatedTaskAlignedAssigner) else None,
        )
        objects = matches.clamp(min=0)  # ultralytics gives the background the first object's rows
        classes = labels.clamp(min=0).gather(1, objects)
        targets = targets.to(torch.promote_types(pd_scores.dtype, pd_bboxes.dtype))
        scores = _zeros((*matches.shape, pd_scores.shape[2]), targets)
        scores.scatter_(2, classes.unsqueeze(2), targets.unsqueeze(2))
        boxes = gt_bboxes.gather(1, objects.unsqueeze(2).expand(-1, -1, gt_bboxes.shape[2]))
        return classes, boxes, scores, matches >= 0, objects


class AcceleratedRotatedAssigner(AcceleratedAssigner, tal.RotatedTaskAlignedAssigner):
    stock = tal.RotatedTaskAlignedAssigner
    parts = (_matching(stock, "probiou", "xywhr2xyxyxyxy"),)


ASSIGNERS = (AcceleratedRotatedAssigner, AcceleratedAssigner)


def take_over_assigner(assigner: Any) -> None:
    take_over(assigner, next(kind for kind in ASSIGNERS if isinstance(assigner, kind.stock)))


def _zeros(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """NumPy asks for huge pages. With small ones, the faults take longer than all the matching."""
    if like.is_cpu and like.dtype == torch.float32 and not torch.compiler.is_compiling():
        return torch.from_numpy(np.zeros(shape, np.float32))
    return like.new_zeros(shape)


def assigners(criterion: Any, path: str = "criterion") -> Iterator[tuple[str, Any]]:
    """Those of a loss and its branches, but for ultralytics' own with other overlaps."""
    for branch in ("one2many", "one2one"):
        if hasattr(criterion, branch):
            yield from assigners(getattr(criterion, branch), f"{path}.{branch}")
    assigner = getattr(criterion, "assigner", None)
    kind = original_class(assigner)
    if kind in [accelerated.stock for accelerated in ASSIGNERS] or (
        isinstance(assigner, tal.TaskAlignedAssigner) and kind.__module__ != tal.__name__
    ):
        yield f"{path}.assigner", assigner
