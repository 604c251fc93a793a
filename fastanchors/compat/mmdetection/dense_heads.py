"""Prediction in the one-stage heads and the RPN, straight from the maps of the whole batch."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.dense_heads import base_dense_head, gfl_head, rpn_head, yolox_head
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.dense_heads.gfl_head import GFLHead
from mmdet.models.dense_heads.rpn_head import RPNHead
from mmdet.models.dense_heads.yolox_head import YOLOXHead
from mmengine.structures import InstanceData
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from fastanchors import Detections, detections, just_above, just_below
from fastanchors._takeover import Accelerated, Need, Part, functions, member, own, setting

from .._internals import working_dtype
from . import geometry, suppression
from .suppression import Metas, Settings

_STEPS = ("predict_by_feat", "_predict_by_feat_single", "_bbox_post_process")
_BASE_STEPS = suppression.needs(
    base_dense_head, "select_single_mlvl", "filter_scores_and_topk", "scale_boxes", "get_box_wh"
)


def _layout(head: Any) -> str | None:
    return Part("", geometry.layout_needs(head)).obstacle(head)


def _prediction(kind: type, methods: Sequence[str], *needs: Need, obstacle: Any) -> Part:
    def test_cfg(head: Any) -> str | None:
        settings = getattr(head, "test_cfg", None)
        return suppression.reason(head, obstacle(settings)) if settings else None

    return Part("prediction", (own(kind, *methods), *needs, test_cfg))


def _capped_obstacle(settings: Settings) -> str | None:
    cap = settings.get("max_per_img", -1)
    if cap is not None and cap < 0:  # it is used as a slice's end, and drops the last results
        return "no max_per_img of 0 or more"
    return suppression.obstacle(settings)


def _top_k_obstacle(settings: Settings) -> str | None:
    if settings.get("nms_pre", -1) < 0:  # likewise, in each level
        return "no nms_pre of 0 or more"
    return _capped_obstacle(settings)


class _Predicting(Accelerated):
    """What the heads share. Each says how it finds its detections."""

    obstacle: Any

    def predict_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        score_factors: list[Tensor] | None = None,
        batch_img_metas: Any = None,
        cfg: Settings | None = None,
        rescale: bool = False,
        with_nms: bool = True,
    ) -> list[InstanceData]:
        settings = self.test_cfg if cfg is None else cfg
        if not self.takes(self.parts[0]) or suppression.declined(
            self, self._call_obstacle(settings, rescale, with_nms)
        ):
            return super().predict_by_feat(  # type: ignore[misc]
                cls_scores, bbox_preds, score_factors, batch_img_metas, cfg, rescale, with_nms
            )
        found = self._detections(cls_scores, bbox_preds, score_factors, batch_img_metas, settings)
        if rescale:
            found = suppression.rescaled(found, batch_img_metas)
        return [suppression.instances(*rows) for rows in found.per_image()]

    def _call_obstacle(self, settings: Settings, rescale: bool, with_nms: bool) -> str | None:
        if not with_nms:
            return "with_nms=False"
        if rescale and settings.get("min_bbox_size", -1) > 0:
            return "a min_bbox_size above 0 with rescale=True"
        return type(self).obstacle(settings)


class AcceleratedDenseHead(_Predicting, BaseDenseHead):
    """RetinaNet, SSD, FCOS, ATSS, RTMDet and any other head with the base class's prediction."""

    stock = BaseDenseHead
    obstacle = staticmethod(_top_k_obstacle)
    parts = (
        _prediction(
            stock,
            _STEPS,
            setting(
                lambda head: hasattr(head, "prior_generator") and hasattr(head, "bbox_coder"),
                "prior_generator or its bbox_coder is absent",
            ),
            setting(
                lambda head: not getattr(getattr(head, "loss_cls", None), "custom_cls_channels", 0),
                "loss_cls has custom_cls_channels",
            ),
            _layout,
            *_BASE_STEPS,
            obstacle=obstacle,
        ),
    )

    @torch.no_grad()
    def _detections(
        self, scores: Any, deltas: Any, factors: Any, metas: Metas, settings: Settings
    ) -> Detections:
        grid, coding = geometry.layout(self)
        least = settings.get("score_thr", 0)
        return detections(
            scores,
            deltas,
            grid,
            coding,
            **_activation(self),
            factors=factors,
            score_threshold=suppression.threshold(settings, least) if factors is None else least,
            top_k=settings["nms_pre"],
            **_per_level(self, deltas, metas, settings, late_factors=factors is not None),
        )


class AcceleratedGFLHead(_Predicting, GFLHead):
    stock = GFLHead
    obstacle = staticmethod(_top_k_obstacle)
    parts = (
        _prediction(
            stock,
            (*_STEPS, "anchor_center"),
            geometry.ANCHORS,
            *geometry.DISTANCES,
            member("integral", (gfl_head.Integral,), "forward"),
            setting(
                lambda head: head.integral.reg_max > 0 and _counts_up(head.integral.project),
                "integral does not project onto 0, 1, 2 and so on",
            ),
            functions(gfl_head, "filter_scores_and_topk"),
            *_BASE_STEPS,
            obstacle=obstacle,
        ),
    )

    @torch.no_grad()
    def _detections(
        self, scores: Any, deltas: Any, _: Any, metas: Metas, settings: Settings
    ) -> Detections:
        return detections(
            scores,
            deltas,
            *geometry.gfl_layout(self),
            activation="sigmoid",
            score_threshold=suppression.threshold(settings, settings["score_thr"]),
            top_k=settings["nms_pre"],
            **_per_level(self, deltas, metas, settings),
        )


class AcceleratedRPNHead(_Predicting, RPNHead):
    stock = RPNHead
    obstacle = staticmethod(_capped_obstacle)
    parts = (
        _prediction(
            stock,
            _STEPS,
            _layout,
            functions(base_dense_head, "select_single_mlvl"),
            *suppression.needs(rpn_head, "scale_boxes", "get_box_wh"),
            obstacle=obstacle,
        ),
    )

    @torch.no_grad()
    def _detections(
        self, scores: Any, deltas: Any, _: Any, metas: Metas, settings: Settings
    ) -> Detections:
        grid, coding = geometry.layout(self)
        top_k = settings.get("nms_pre", -1)
        return detections(
            scores,
            deltas,
            grid,
            coding,
            **_activation(self),
            score_threshold=suppression.threshold(settings),
            top_k=top_k if top_k > 0 else None,
            **_per_level(self, deltas, metas, settings, per="level"),
        )


class AcceleratedYOLOXHead(_Predicting, YOLOXHead):
    """It has no top-k, clipping or cap, and unlike the others it keeps its gradients."""

    stock = YOLOXHead
    obstacle = staticmethod(suppression.obstacle)
    parts = (
        _prediction(
            stock,
            ("predict_by_feat", "_bbox_decode", "_bbox_post_process"),
            geometry.POINTS,
            *suppression.needs(yolox_head),
            obstacle=obstacle,
        ),
    )

    def predict_by_feat(  # type: ignore[override]
        self, cls_scores: Any, bbox_preds: Any, objectnesses: Any, *args: Any, **kwargs: Any
    ) -> list[InstanceData]:
        """Only the third argument's name differs."""
        return super().predict_by_feat(cls_scores, bbox_preds, objectnesses, *args, **kwargs)

    def _detections(
        self, scores: Any, deltas: Any, factors: Any, _: Metas, settings: Settings
    ) -> Detections:
        least = just_below(settings["score_thr"], working_dtype(*scores))
        return detections(
            scores,
            deltas,
            *geometry.yolox_layout(self),
            activation="sigmoid",
            factors=factors,
            best_class=True,
            score_threshold=suppression.threshold(settings, least),
            **suppression.arguments(settings, None),
        )


def _activation(head: Any) -> dict[str, Any]:
    if head.use_sigmoid_cls:
        return {"activation": "sigmoid"}
    return {"activation": "softmax", "background": -1}


def _per_level(
    head: Any, deltas: list[Tensor], metas: Metas, settings: Settings, **options: Any
) -> dict[str, Any]:
    """The arguments that all heads with a top-k per level have in common."""
    size = settings.get("min_bbox_size", -1)
    return {
        "image_sizes": suppression.image_sizes(metas),
        "top_k_per": "level",
        "clip": head.bbox_coder.clip_border,
        "min_size": just_above(size, working_dtype(*deltas)) if size >= 0 else None,
        **suppression.arguments(settings, settings["max_per_img"], **options),
    }


_checked = WeakIdKeyDictionary()


def _counts_up(project: Tensor) -> bool:
    """A checkpoint may change this buffer. Reading it waits for a GPU, so the answer is kept."""
    version = 0 if project.is_inference() else project._version
    if _checked.get(project, (None,))[0] != version:
        _checked[project] = version, project.tolist() == list(range(len(project)))
    return _checked[project][1]
