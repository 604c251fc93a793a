"""``MaxIoUAssigner`` without its matrix of overlaps or its loop over the objects."""

import math
from typing import Any

import torch
from mmdet.models.task_modules.assigners import (
    AssignResult,
    BboxOverlaps2D,
    MaxIoUAssigner,
    iou2d_calculator,
)
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor

from fastanchors import BACKGROUND, IGNORED, match_anchors
from fastanchors._takeover import Accelerated, Part, functions, member, own, setting

OVERLAPS = (
    member("iou_calculator", (BboxOverlaps2D,), "__call__"),
    functions(iou2d_calculator, "bbox_overlaps"),
    setting(lambda host: host.iou_calculator.dtype != "fp16", "iou_calculator works in fp16"),
)
_MATCHING = Part(
    "matching",
    (
        own(MaxIoUAssigner, "assign", "assign_wrt_overlaps"),
        *OVERLAPS,
        setting(lambda host: host.perm_repeat_gt_cfg is None, "perm_repeat_gt_cfg is set"),
        # With any other type, such as an int or a list, mmdetection marks no negatives.
        setting(
            lambda host: isinstance(host.neg_iou_thr, (float, tuple)),
            "neg_iou_thr is neither a float nor a tuple",
        ),
    ),
)


class AcceleratedMaxIoUAssigner(Accelerated, MaxIoUAssigner):
    stock = MaxIoUAssigner
    parts = (_MATCHING,)

    def assign(
        self, pred_instances: Any, gt_instances: Any, gt_instances_ignore: Any = None, **kwargs: Any
    ) -> AssignResult:
        # With nothing to match, mmdetection has no work to save, and has marks of its own.
        if not (self.takes(_MATCHING) and len(pred_instances.priors) and len(gt_instances.bboxes)):
            return super().assign(pred_instances, gt_instances, gt_instances_ignore, **kwargs)
        priors, boxes = _corners(pred_instances.priors), _corners(gt_instances.bboxes)
        ignored = self._ignored(priors, gt_instances_ignore)
        if ignored is not None:  # a non-finite anchor is no box's best
            priors = priors.masked_fill(ignored.unsqueeze(1), math.nan)
        negative = self.neg_iou_thr
        lowest, low = negative if isinstance(negative, tuple) else (0, negative)
        force: Any = "all_best_anchors" if self.gt_max_assign_all else "best_anchor"
        matches, ious = match_anchors(
            priors,
            boxes,
            self.pos_iou_thr,
            min(low, self.pos_iou_thr),
            force=force if self.match_low_quality else "none",
            min_force_iou=self.min_pos_iou,
        )
        if lowest > 0:
            matches = matches.masked_fill((matches == BACKGROUND) & (ious < lowest), IGNORED)
        if ignored is not None:
            matches, ious = matches.masked_fill(ignored, IGNORED), ious.masked_fill(ignored, -1)
        return result(matches, ious, gt_instances)

    def _ignored(self, priors: Tensor, regions: Any) -> Tensor | None:
        if self.ignore_iof_thr <= 0 or regions is None or not len(regions.bboxes):
            return None
        if self.ignore_wrt_candidates:
            covered = self.iou_calculator(priors, regions.bboxes, mode="iof").amax(1)
        else:
            covered = self.iou_calculator(regions.bboxes, priors, mode="iof").amax(0)
        return covered > self.ignore_iof_thr


def result(matches: Tensor, ious: Tensor, truth: Any) -> AssignResult:
    """mmdetection counts boxes from 1, with 0 for the background and -1 for what is ignored."""
    labels = torch.constant_pad_nd(truth.labels.long(), (2, 0), -1)
    return AssignResult(len(truth), matches + 1, ious, labels.index_select(0, matches - IGNORED))


def _corners(boxes: Any) -> Tensor:
    """A fifth column is a score."""
    boxes = get_box_tensor(boxes)
    return boxes[:, :4] if boxes.shape[1] == 5 else boxes
