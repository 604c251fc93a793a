"""The assigners of ATSS, TOOD, YOLOX and RTMDet, without their matrices or their loops."""

from typing import Any

import torch
from mmdet.models.task_modules.assigners import (
    AssignResult,
    ATSSAssigner,
    DynamicSoftLabelAssigner,
    SimOTAAssigner,
    TaskAlignedAssigner,
    atss_assigner,
    dynamic_soft_label_assigner,
)
from torch import Tensor

from fastanchors import match_atss, match_simota, match_task_aligned
from fastanchors._takeover import Accelerated, Need, Part, functions, own, setting

from .._shared import MAX_PICKS, require_classes
from .assigner import OVERLAPS, result


def _matching(top_k: str, *needs: Need) -> Part:
    few = setting(
        lambda host: 0 < getattr(host, top_k) <= MAX_PICKS, f"{top_k} is not from 1 to {MAX_PICKS}"
    )
    return Part("matching", (*needs, *OVERLAPS, few))


class _CostAssigner(Accelerated):
    def _serves(self, predictions: Any, truth: Any) -> bool:
        """With nothing to match there is no work to save. A box type has its own geometry."""
        tables = predictions.priors, truth.bboxes
        plain = all(isinstance(table, Tensor) and len(table) for table in tables)
        return self.takes(self.parts[0]) and plain


class AcceleratedATSSAssigner(_CostAssigner, ATSSAssigner):
    stock = ATSSAssigner
    parts = (
        _matching(
            "topk",
            own(stock, "assign"),
            functions(atss_assigner, "bbox_center_distance"),
            setting(lambda host: host.alpha is None, "alpha is set"),
        ),
    )

    def assign(
        self,
        pred_instances: Any,
        num_level_priors: list[int],
        gt_instances: Any,
        gt_instances_ignore: Any = None,
    ) -> AssignResult:
        ignores = self.ignore_iof_thr > 0 and gt_instances_ignore is not None
        warns = "scores" in pred_instances or "bboxes" in pred_instances
        if not self._serves(pred_instances, gt_instances) or (
            warns or (ignores and len(gt_instances_ignore.bboxes))
        ):
            return super().assign(
                pred_instances, num_level_priors, gt_instances, gt_instances_ignore
            )
        priors, boxes = pred_instances.priors[:, :4], gt_instances.bboxes
        matches, ious = match_atss(priors, boxes, num_level_priors, top_k=self.topk)
        return result(matches, ious.masked_fill_(matches < 0, -1e8), gt_instances)


class AcceleratedTaskAlignedAssigner(_CostAssigner, TaskAlignedAssigner):
    stock = TaskAlignedAssigner
    parts = (_matching("topk", own(stock, "assign")),)

    def assign(
        self,
        pred_instances: Any,
        gt_instances: Any,
        gt_instances_ignore: Any = None,
        alpha: float = 1,
        beta: float = 6,
    ) -> AssignResult:
        if not self._serves(pred_instances, gt_instances):
            return super().assign(pred_instances, gt_instances, gt_instances_ignore, alpha, beta)
        priors, head = pred_instances.priors, _head(pred_instances, gt_instances)
        points = (priors[:, :2] + priors[:, 2:4]) / 2
        matches, _ = match_task_aligned(
            points, *head, activation="none", rule="tood", top_k=self.topk, alpha=alpha, beta=beta
        )
        # The head rescales the alignments itself, so it wants them and the IoUs as they were.
        predicted, scores, boxes, labels = (table.detach() for table in head)
        objects, background = matches.clamp(min=0), matches < 0
        ious = self.iou_calculator(predicted, boxes[objects], is_aligned=True)
        metrics = scores.gather(1, labels[objects, None].long())[:, 0] ** alpha * ious**beta
        found = result(matches, ious.masked_fill_(background, -1e8), gt_instances)
        found.assign_metrics = metrics.masked_fill_(background, 0).to(priors.dtype)
        return found


class AcceleratedSimOTAAssigner(_CostAssigner, SimOTAAssigner):
    stock = SimOTAAssigner
    parts = (
        _matching(
            "candidate_topk",
            own(stock, "assign", "get_in_gt_and_in_center_info", "dynamic_k_matching"),
        ),
    )

    def assign(
        self, pred_instances: Any, gt_instances: Any, gt_instances_ignore: Any = None, **kwargs: Any
    ) -> AssignResult:
        if not self._serves(pred_instances, gt_instances):
            return super().assign(pred_instances, gt_instances, gt_instances_ignore, **kwargs)
        matches, ious = match_simota(
            pred_instances.priors[:, :4],
            *_head(pred_instances, gt_instances),
            activation="none",
            top_k=self.candidate_topk,
            radius=self.center_radius,
            iou_weight=self.iou_weight,
            class_weight=self.cls_weight,
        )
        return result(matches, _marked(ious, matches, -1e5), gt_instances)


class AcceleratedSoftLabelAssigner(_CostAssigner, DynamicSoftLabelAssigner):
    stock = DynamicSoftLabelAssigner
    parts = (_matching("topk", own(stock, "assign", "dynamic_k_matching")),)

    def assign(
        self, pred_instances: Any, gt_instances: Any, gt_instances_ignore: Any = None, **kwargs: Any
    ) -> AssignResult:
        if not self._serves(pred_instances, gt_instances):
            return super().assign(pred_instances, gt_instances, gt_instances_ignore, **kwargs)
        priors, centers = pred_instances.priors, None
        if hasattr(gt_instances, "masks"):
            centers = dynamic_soft_label_assigner.center_of_mass(gt_instances.masks, eps=1e-7)
        matches, ious = match_simota(
            torch.cat([priors[:, :3], priors[:, 2:3]], 1),  # it reads one stride
            *_head(pred_instances, gt_instances),
            activation="sigmoid",
            rule="rtmdet",
            top_k=self.topk,
            radius=self.soft_center_radius,
            iou_weight=self.iou_weight,
            centers=centers,
        )
        return result(matches, _marked(ious, matches, -1e8), gt_instances)


def _head(predictions: Any, truth: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    require_classes(truth.labels, predictions.scores)
    return predictions.bboxes, predictions.scores, truth.bboxes, truth.labels


def _marked(ious: Tensor, matches: Tensor, mark: float) -> Tensor:
    """mmdetection marks the background's IoU, unless no anchor was in any object's reach."""
    background = matches < 0
    return ious.to(torch.float32).masked_fill_(background & ~background.all(), mark)
