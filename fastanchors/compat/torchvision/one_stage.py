"""Accelerated RetinaNet, FCOS and SSD."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, ClassVar, TypeAlias

import torch
from torch import Tensor, nn
from torchvision.models.detection import _utils, fcos, retinanet, ssd, ssdlite
from torchvision.models.detection.image_list import ImageList

from fastanchors import AnchorGrid, BoxCoding, Detections, detections
from fastanchors._takeover import Accelerated, Need, Part, functions, member, own, setting
from fastanchors.coding import AnchorForm

from .._shared import fixed_limit, output_limit
from . import dynamic, needs, whole
from .anchors import check_head, corner_anchors, default_boxes, for_detection
from .center_sampling import sample_centers
from .coder import coding_of
from .matching import match, require_finite

Fields: TypeAlias = dict[str, Tensor]
# A head's outputs, by the names that torchvision gives them: maps or rows, one for each level.
Outputs: TypeAlias = dict[str, Any]

_DISTANCES = BoxCoding.distance("corners")


def _postprocessing(stock: type, home: ModuleType, *coder: Need) -> Part:
    suppression = needs.suppression(home, "det_utils._topk_min")
    return Part("decoding and NMS", (own(stock, "postprocess_detections"), *coder, *suppression))


def _from_maps(anchors: Part, postprocessing: Part, *head: Need) -> Part:
    return Part("detections from the head's maps", (*anchors.needs, *head, *postprocessing.needs))


class _OneStage(Accelerated):
    """What the three share.

    torchvision's heads permute and join their maps. Training needs that for the losses. Inference
    calls the layers inside the head, and reads their maps as they are.
    """

    _FROM_MAPS: ClassVar[Part]
    _POSTPROCESSING: ClassVar[Part]
    _TRAINING: ClassVar[Part]  # what the training pass below needs
    _SCORING: ClassVar[dict[str, Any]]
    _ANCHOR_FORM: ClassVar[AnchorForm] = "corners"

    def forward(
        self, images: list[Tensor], targets: list[Fields] | None = None
    ) -> Fields | list[Fields]:
        if self.training:
            _check_target_shapes(targets)
            require_finite(targets)
        if not self.takes(self._TRAINING if self.training else self._FROM_MAPS):
            return super().forward(images, targets)  # type: ignore[misc]
        if (
            not self.training
            and dynamic.applies(images, self.transform)
            and not self.padding_obstacle()
        ):
            return self.eager_outputs({}, _lists(self.padded_results(images)))
        original_sizes = [tuple(image.shape[-2:]) for image in images]
        batch, targets = self.transform(images, targets)
        _check_target_sizes(targets or [])
        features = self._features(batch)
        if self.training:
            return self.eager_outputs(self._losses(batch, features, targets), [])
        results = _lists(self._from_maps(batch, features, torch.compiler.is_compiling()))
        results = self.transform.postprocess(results, batch.image_sizes, original_sizes)
        return self.eager_outputs({}, results)

    def padding_obstacle(self) -> str | None:
        return Part("padding", (*self._FROM_MAPS.needs, *whole.TRANSFORM)).obstacle(self)

    def padded_results(self, images: Sequence[Tensor]) -> whole.PaddedResults:
        batch = whole.batch_of(images, self.transform)
        return whole.padded(self._from_maps(batch, self._features(batch), True), batch, images)

    def postprocess_detections(
        self, head_outputs: Outputs, anchors: list[Any], image_shapes: list[tuple[int, int]]
    ) -> list[Fields]:
        if not self.takes(self._POSTPROCESSING):
            return super().postprocess_detections(head_outputs, anchors, image_shapes)  # type: ignore[misc]
        joined = [image if isinstance(image, Tensor) else torch.cat(image) for image in anchors]
        return _lists(
            self._detect(head_outputs, torch.stack(joined), "corners", image_shapes, False)
        )

    def _features(self, batch: ImageList) -> list[Tensor]:
        maps = self.backbone(batch.tensors)
        return [maps] if isinstance(maps, Tensor) else list(maps.values())

    def _from_maps(self, batch: ImageList, features: list[Tensor], fixed: bool) -> Detections:
        outputs = self._maps(features)
        anchors = for_detection(self.anchor_generator, batch, features)
        check_head(anchors, outputs["cls_logits"], outputs["bbox_regression"])
        return self._detect(outputs, anchors, self._ANCHOR_FORM, batch.image_sizes, fixed)

    def _coding(self, form: AnchorForm) -> BoxCoding:
        return coding_of(self.box_coder, form)

    def _detect(
        self,
        outputs: Outputs,
        anchors: AnchorGrid | Tensor,
        form: AnchorForm,
        image_sizes: list[tuple[int, int]],
        fixed: bool,
    ) -> Detections:
        scores = outputs["cls_logits"]
        return detections(
            scores,
            outputs["bbox_regression"],
            anchors,
            self._coding(form),
            image_sizes,
            factors=outputs["bbox_ctrness"] if "factor_mode" in self._SCORING else None,
            score_threshold=self.score_thresh,
            top_k=self.topk_candidates,
            clip=True,
            iou_threshold=self.nms_thresh,
            max_output=(fixed_limit if fixed else output_limit)(
                self.detections_per_img, [scores] if isinstance(scores, Tensor) else scores
            ),
            **self._SCORING,
        )

    def _loss_inputs(
        self, features: list[Tensor], targets: list[Fields], anchors: Tensor
    ) -> tuple[list[Fields], Fields, list[Tensor]]:
        """The first three arguments of torchvision's ``compute_loss`` methods."""
        outputs = self.head(features)
        # The IoU losses decode in the deltas' dtype, which in half precision moves the anchors.
        outputs["bbox_regression"] = outputs["bbox_regression"].to(anchors.dtype)
        return targets, outputs, [anchors] * len(targets)

    def _matches(self, targets: list[Fields], anchors: list[Tensor]) -> list[Tensor]:
        pairs = zip(anchors, targets)
        return [match(self.proposal_matcher, table, target["boxes"]) for table, target in pairs]


class AcceleratedRetinaNet(_OneStage, retinanet.RetinaNet):
    stock = retinanet.RetinaNet
    _SCORING: ClassVar = {"activation": "sigmoid", "top_k_per": "level"}
    _TRAINING = Part("anchors", (own(stock, "forward"), *needs.ANCHOR_GENERATOR))
    _MATCHING = Part(
        "matching",
        (own(stock, "compute_loss"), functions(retinanet, "box_ops.box_iou"), *needs.MATCHER),
    )
    _POSTPROCESSING = _postprocessing(stock, retinanet, needs.BOX_CODER)
    _FROM_MAPS = _from_maps(
        _TRAINING,
        _POSTPROCESSING,
        member("head", (retinanet.RetinaNetHead,), "forward"),
        member("head.classification_head", (retinanet.RetinaNetClassificationHead,), "forward"),
        member("head.regression_head", (retinanet.RetinaNetRegressionHead,), "forward"),
    )
    parts = (_FROM_MAPS, _POSTPROCESSING, _TRAINING, _MATCHING)

    def compute_loss(
        self, targets: list[Fields], head_outputs: Fields, anchors: list[Tensor]
    ) -> Fields:
        if not self.takes(self._MATCHING):
            return super().compute_loss(targets, head_outputs, anchors)
        return self.head.compute_loss(
            targets, head_outputs, anchors, self._matches(targets, anchors)
        )

    def _maps(self, features: list[Tensor]) -> Outputs:
        classifier, regressor = self.head.classification_head, self.head.regression_head
        return {
            "cls_logits": [classifier.cls_logits(classifier.conv(level)) for level in features],
            "bbox_regression": [regressor.bbox_reg(regressor.conv(level)) for level in features],
        }

    def _losses(self, batch: ImageList, features: list[Tensor], targets: list[Fields]) -> Fields:
        anchors = corner_anchors(self.anchor_generator, batch, features)
        return self.compute_loss(*self._loss_inputs(features, targets, anchors))


class AcceleratedFCOS(_OneStage, fcos.FCOS):
    stock = fcos.FCOS
    _SCORING: ClassVar = {"activation": "sigmoid", "factor_mode": "sqrt", "top_k_per": "level"}
    _TRAINING = Part("anchors", (own(stock, "forward"), *needs.ANCHOR_GENERATOR))
    _POSTPROCESSING = _postprocessing(
        stock,
        fcos,
        member("box_coder", (_utils.BoxLinearCoder,), "decode"),
        setting(
            lambda host: host.box_coder.normalize_by_size, "box_coder has normalize_by_size=False"
        ),
    )
    _FROM_MAPS = _from_maps(
        _TRAINING,
        _POSTPROCESSING,
        member("head", (fcos.FCOSHead,), "forward"),
        member("head.classification_head", (fcos.FCOSClassificationHead,), "forward"),
        member("head.regression_head", (fcos.FCOSRegressionHead,), "forward"),
    )
    _MATCHING = Part("matching", (own(stock, "compute_loss"),))
    parts = (_FROM_MAPS, _POSTPROCESSING, _TRAINING, _MATCHING)

    def compute_loss(
        self,
        targets: list[Fields],
        head_outputs: Fields,
        anchors: list[Tensor],
        num_anchors_per_level: list[int],
    ) -> Fields:
        if not self.takes(self._MATCHING):
            return super().compute_loss(targets, head_outputs, anchors, num_anchors_per_level)
        boxes = [target["boxes"] for target in targets]
        matches = sample_centers(anchors, boxes, num_anchors_per_level, self.center_sampling_radius)
        return self.head.compute_loss(targets, head_outputs, anchors, matches)

    def _coding(self, form: AnchorForm) -> BoxCoding:
        return _DISTANCES

    def _maps(self, features: list[Tensor]) -> Outputs:
        classifier, regressor = self.head.classification_head, self.head.regression_head
        scores = [classifier.cls_logits(classifier.conv(level)) for level in features]
        distances, centerness = [], []
        for level in features:
            hidden = regressor.conv(level)
            distances.append(nn.functional.relu(regressor.bbox_reg(hidden)))
            centerness.append(regressor.bbox_ctrness(hidden))
        return {"cls_logits": scores, "bbox_regression": distances, "bbox_ctrness": centerness}

    def _losses(self, batch: ImageList, features: list[Tensor], targets: list[Fields]) -> Fields:
        anchors = corner_anchors(self.anchor_generator, batch, features)
        cells = [level.shape[2] * level.shape[3] for level in features]
        return self.compute_loss(*self._loss_inputs(features, targets, anchors), cells)


class AcceleratedSSD(_OneStage, ssd.SSD):
    stock = ssd.SSD
    _SCORING: ClassVar = {"activation": "softmax", "background": 0, "top_k_per": "class"}
    _ANCHOR_FORM = "centers"
    _ANCHORS = Part("anchors", (own(stock, "forward"), *needs.DEFAULT_BOX_GENERATOR))
    # SSD matches inside its forward method.
    _TRAINING = Part(
        "matching", (own(stock, "forward"), functions(ssd, "box_ops.box_iou"), *needs.MATCHER)
    )
    _POSTPROCESSING = _postprocessing(stock, ssd, needs.BOX_CODER)
    _FROM_MAPS = _from_maps(
        _ANCHORS,
        _POSTPROCESSING,
        member("head", (ssd.SSDHead, ssdlite.SSDLiteHead), "forward"),
        member(
            "head.classification_head",
            (ssd.SSDClassificationHead, ssdlite.SSDLiteClassificationHead, ssd.SSDScoringHead),
            *("forward", "_get_result_from_module_list"),
        ),
        member(
            "head.regression_head",
            (ssd.SSDRegressionHead, ssdlite.SSDLiteRegressionHead, ssd.SSDScoringHead),
            *("forward", "_get_result_from_module_list"),
        ),
    )
    parts = (_FROM_MAPS, _POSTPROCESSING, _ANCHORS, _TRAINING)

    def postprocess_detections(
        self, head_outputs: Outputs, image_anchors: list[Any], image_shapes: list[tuple[int, int]]
    ) -> list[Fields]:
        """SSD has another name for the anchors."""
        return super().postprocess_detections(head_outputs, image_anchors, image_shapes)

    def _maps(self, features: list[Tensor]) -> Outputs:
        heads = {
            "bbox_regression": self.head.regression_head,
            "cls_logits": self.head.classification_head,
        }
        return {
            name: [layer(level) for layer, level in zip(head.module_list, features)]
            for name, head in heads.items()
        }

    def _losses(self, batch: ImageList, features: list[Tensor], targets: list[Fields]) -> Fields:
        if self.takes(self._ANCHORS):
            boxes = default_boxes(self.anchor_generator, batch, features)
            _, outputs, anchors = self._loss_inputs(features, targets, boxes)
        else:
            outputs, anchors = self.head(features), self.anchor_generator(batch, features)
        return self.compute_loss(targets, outputs, anchors, self._matches(targets, anchors))


def _lists(found: Detections | whole.PaddedResults) -> list[Fields]:
    counts = found.counts.tolist()
    return whole.cut(counts, boxes=found.boxes, scores=found.scores, labels=found.labels)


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
