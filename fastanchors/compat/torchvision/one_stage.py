"""Accelerated RetinaNet, FCOS and SSD."""

from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torchvision.models.detection import _utils, fcos, retinanet, ssd, ssdlite
from torchvision.models.detection.image_list import ImageList

from fastanchors import AnchorGrid, BoxCoding, Detections, detections

from .._limits import output_limit
from .anchors import (
    ANCHOR_GENERATOR,
    DEFAULT_BOX_GENERATOR,
    check_head,
    corner_anchors,
    corner_grid,
    default_box_grid,
    default_boxes,
)
from .coder import BOX_CODER, coding_of
from .matching import MATCHER, match
from .parts import Accelerated, Part, customised

Fields: TypeAlias = dict[str, Tensor]

_DISTANCES = BoxCoding.distance("corners")


class _OneStage(Accelerated):
    """The forward pass that the three share.

    torchvision's heads permute and join their maps. Training needs that for the losses. Inference
    calls the layers inside the head, and hands their maps to the engine as they are.
    """

    def forward(
        self, images: list[Tensor], targets: list[Fields] | None = None
    ) -> Fields | list[Fields]:
        self.check_call("model")
        if self.training:
            _check_target_shapes(targets)
        original_sizes = [tuple(image.shape[-2:]) for image in images]
        batch, targets = self.transform(images, targets)
        _check_target_sizes(targets or [])
        maps = self.backbone(batch.tensors)
        features = [maps] if isinstance(maps, Tensor) else list(maps.values())
        if self.training:
            return self._losses(batch, features, targets)
        results = [
            {"boxes": image.boxes, "scores": image.scores, "labels": image.labels}
            for image in self._detect(batch, features).per_image()
        ]
        return self.transform.postprocess(results, batch.image_sizes, original_sizes)

    def _run_engine(
        self,
        scores: list[Tensor],
        deltas: list[Tensor],
        grid: AnchorGrid,
        coding: BoxCoding,
        batch: ImageList,
        **scoring: Any,
    ) -> Detections:
        check_head(grid, deltas)
        return detections(
            scores,
            deltas,
            grid,
            coding,
            batch.image_sizes,
            score_threshold=self.score_thresh,
            top_k=self.topk_candidates,
            clip=True,
            iou_threshold=self.nms_thresh,
            max_output=output_limit(self.detections_per_img, scores),
            **scoring,
        )

    def _loss_inputs(
        self, features: list[Tensor], targets: list[Fields], anchors: Tensor
    ) -> tuple[list[Fields], Fields, list[Tensor]]:
        """The first three arguments of torchvision's ``compute_loss`` methods."""
        outputs = self.head(features)
        # The IoU losses decode in the deltas' dtype, which in half precision moves the anchors.
        outputs["bbox_regression"] = outputs["bbox_regression"].to(anchors.dtype)
        return targets, outputs, [anchors] * len(targets)

    def _matches(self, targets: list[Fields], anchors: Tensor) -> list[Tensor]:
        return [match(self.proposal_matcher, anchors, target["boxes"]) for target in targets]


class AcceleratedRetinaNet(_OneStage, retinanet.RetinaNet):
    stock = retinanet.RetinaNet
    parts = (
        Part("", (), ("postprocess_detections", "compute_loss")),
        Part("head", (retinanet.RetinaNetHead,), ("forward",)),
        Part("head.classification_head", (retinanet.RetinaNetClassificationHead,), ("forward",)),
        Part("head.regression_head", (retinanet.RetinaNetRegressionHead,), ("forward",)),
        ANCHOR_GENERATOR,
        BOX_CODER,
        MATCHER,
    )

    def _detect(self, batch: ImageList, features: list[Tensor]) -> Detections:
        classifier, regressor = self.head.classification_head, self.head.regression_head
        return self._run_engine(
            [classifier.cls_logits(classifier.conv(level)) for level in features],
            [regressor.bbox_reg(regressor.conv(level)) for level in features],
            corner_grid(self.anchor_generator, batch, features),
            coding_of(self.box_coder),
            batch,
            activation="sigmoid",
            top_k_per="level",
        )

    def _losses(self, batch: ImageList, features: list[Tensor], targets: list[Fields]) -> Fields:
        anchors = corner_anchors(self.anchor_generator, batch, features)
        inputs = self._loss_inputs(features, targets, anchors)
        return self.head.compute_loss(*inputs, self._matches(targets, anchors))


class AcceleratedFCOS(_OneStage, fcos.FCOS):
    stock = fcos.FCOS
    parts = (
        Part("", (), ("postprocess_detections",)),
        Part("head", (fcos.FCOSHead,), ("forward",)),
        Part("head.classification_head", (fcos.FCOSClassificationHead,), ("forward",)),
        Part("head.regression_head", (fcos.FCOSRegressionHead,), ("forward",)),
        Part("box_coder", (_utils.BoxLinearCoder,), ("decode",)),
        ANCHOR_GENERATOR,
    )

    @classmethod
    def check_parts(cls, module: Any, name: str) -> None:
        super().check_parts(module, name)
        if not module.box_coder.normalize_by_size:
            raise customised(f"{name}.box_coder", "has normalize_by_size=False")

    def _detect(self, batch: ImageList, features: list[Tensor]) -> Detections:
        classifier, regressor = self.head.classification_head, self.head.regression_head
        scores = [classifier.cls_logits(classifier.conv(level)) for level in features]
        distances, centerness = [], []
        for level in features:
            hidden = regressor.conv(level)
            distances.append(nn.functional.relu(regressor.bbox_reg(hidden)))
            centerness.append(regressor.bbox_ctrness(hidden))
        return self._run_engine(
            scores,
            distances,
            corner_grid(self.anchor_generator, batch, features),
            _DISTANCES,
            batch,
            activation="sigmoid",
            factors=centerness,
            factor_mode="sqrt",
            top_k_per="level",
        )

    def _losses(self, batch: ImageList, features: list[Tensor], targets: list[Fields]) -> Fields:
        """FCOS assigns by distance from the centre, not by IoU, so its own matching stays."""
        anchors = corner_anchors(self.anchor_generator, batch, features)
        cells = [level.shape[2] * level.shape[3] for level in features]
        return self.compute_loss(*self._loss_inputs(features, targets, anchors), cells)


class AcceleratedSSD(_OneStage, ssd.SSD):
    stock = ssd.SSD
    parts = (
        Part("", (), ("postprocess_detections",)),
        Part("head", (ssd.SSDHead, ssdlite.SSDLiteHead), ("forward",)),
        Part(
            "head.classification_head",
            (ssd.SSDClassificationHead, ssdlite.SSDLiteClassificationHead, ssd.SSDScoringHead),
            ("forward", "_get_result_from_module_list"),
        ),
        Part(
            "head.regression_head",
            (ssd.SSDRegressionHead, ssdlite.SSDLiteRegressionHead, ssd.SSDScoringHead),
            ("forward", "_get_result_from_module_list"),
        ),
        DEFAULT_BOX_GENERATOR,
        BOX_CODER,
        MATCHER,
    )

    def _detect(self, batch: ImageList, features: list[Tensor]) -> Detections:
        deltas, scores = [
            [layer(level) for layer, level in zip(head.module_list, features)]
            for head in (self.head.regression_head, self.head.classification_head)
        ]
        return self._run_engine(
            scores,
            deltas,
            default_box_grid(self.anchor_generator, batch, features),
            coding_of(self.box_coder, "centers"),
            batch,
            activation="softmax",
            background=0,
            top_k_per="class",
        )

    def _losses(self, batch: ImageList, features: list[Tensor], targets: list[Fields]) -> Fields:
        anchors = default_boxes(self.anchor_generator, batch, features)
        inputs = self._loss_inputs(features, targets, anchors)
        return self.compute_loss(*inputs, self._matches(targets, anchors))


def _check_target_shapes(targets: list[Fields] | None) -> None:
    """Bad targets raise ``AssertionError`` in torchvision, and training loops catch that."""
    if targets is None:
        raise AssertionError("targets must be given in training mode")
    for index, target in enumerate(targets):
        boxes = target["boxes"]
        if not isinstance(boxes, Tensor) or boxes.dim() != 2 or boxes.shape[1] != 4:
            got = list(boxes.shape) if isinstance(boxes, Tensor) else type(boxes).__name__
            raise AssertionError(f"targets[{index}]['boxes'] must be a [G, 4] tensor, got {got}")


def _check_target_sizes(targets: list[Fields]) -> None:
    for index, target in enumerate(targets):
        boxes = target["boxes"]
        flat = torch.any(boxes[:, 2:] <= boxes[:, :2], dim=1)
        if flat.any():
            raise AssertionError(
                f"targets[{index}]['boxes'] must have positive height and width, got "
                f"{boxes[flat][0].tolist()} after resizing"
            )
