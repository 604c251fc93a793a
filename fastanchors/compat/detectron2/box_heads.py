"""The second stage of every R-CNN. Masks and keypoints follow from its boxes as they did."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.modeling.roi_heads import cascade_rcnn, fast_rcnn, rotated_fast_rcnn
from detectron2.modeling.roi_heads.cascade_rcnn import CascadeROIHeads
from detectron2.modeling.roi_heads.fast_rcnn import FastRCNNOutputLayers
from detectron2.modeling.roi_heads.rotated_fast_rcnn import RotatedFastRCNNOutputLayers
from detectron2.structures import Instances
from torch import Tensor

from fastanchors import BoxCoding, ImageDetections, detections
from fastanchors._takeover import Accelerated, Part, functions, own
from fastanchors.engine import Activation

from .._shared import output_limit
from . import needs, results
from .conventions import coding_of

_DECODED = BoxCoding.decoded()

_INFERENCE = needs.suppression(fast_rcnn, "fast_rcnn_inference_single_image", "Boxes.clip")
_DETECTIONS = Part(
    "decoding and NMS",
    (
        *needs.BOX_TRANSFORM,
        own(FastRCNNOutputLayers, "inference", "predict_boxes", "predict_probs"),
        functions(fast_rcnn, "fast_rcnn_inference"),
        *_INFERENCE,
    ),
)
_ROTATED_DETECTIONS = Part(
    _DETECTIONS.name,
    (
        *needs.ROTATED_BOX_TRANSFORM,
        own(RotatedFastRCNNOutputLayers, "inference", "predict_boxes", "predict_probs"),
        *needs.rotated_suppression(
            rotated_fast_rcnn,
            "fast_rcnn_inference_rotated",
            "fast_rcnn_inference_single_image_rotated",
        ),
    ),
)
_CASCADE = Part(
    "NMS",
    (
        own(CascadeROIHeads, "_forward_box"),
        functions(cascade_rcnn, "fast_rcnn_inference"),
        *_INFERENCE,
    ),
)


class AcceleratedOutputLayers(Accelerated, FastRCNNOutputLayers):
    """Only the candidates are decoded, where detectron2 decodes each proposal for each class."""

    stock = FastRCNNOutputLayers
    parts = (_DETECTIONS,)

    def inference(
        self, predictions: tuple[Tensor, Tensor], proposals: list[Instances]
    ) -> tuple[list[Instances], list[Tensor]]:
        if not proposals or not self.takes(self.parts[0]):
            return super().inference(predictions, proposals)
        sizes = [image.image_size for image in proposals]
        # Revisions after 0.6 have this setting.
        activation: Activation = "sigmoid" if getattr(self, "use_sigmoid_ce", False) else "softmax"
        images = _detect(
            self,
            *predictions,
            torch.cat([image.proposal_boxes.tensor for image in proposals]),
            coding_of(self.box2box_transform),
            activation,
            proposals,
        )
        if images is None:
            return super().inference(predictions, proposals)
        return results.predictions(images, sizes), [rows.indices for rows in images]


class AcceleratedRotatedOutputLayers(AcceleratedOutputLayers, RotatedFastRCNNOutputLayers):
    stock = RotatedFastRCNNOutputLayers
    parts = (_ROTATED_DETECTIONS,)


class AcceleratedCascade(Accelerated, CascadeROIHeads):
    """The last stage's boxes with all stages' mean scores. The predictors may be of any class."""

    stock = CascadeROIHeads
    parts = (_CASCADE,)

    def _forward_box(
        self,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> Any:
        if self.training or not proposals or not self.takes(_CASCADE):
            return super()._forward_box(features, proposals, targets)
        levels = [features[name] for name in self.box_in_features]
        sizes = [image.image_size for image in proposals]
        boxes: Sequence[Tensor] = ()
        stages = []
        for stage in range(self.num_cascade_stages):
            if stage:
                proposals = self._create_proposals_from_boxes(boxes, sizes)
            predictor = self.box_predictor[stage]
            predictions = self._run_stage(levels, proposals, stage)
            boxes = predictor.predict_boxes(predictions, proposals)
            stages.append(torch.cat(predictor.predict_probs(predictions, proposals)))
        scores = sum(stages[1:], stages[0]) * (1 / len(stages))
        images = _detect(
            predictor, scores, torch.cat(list(boxes)), None, _DECODED, "none", proposals
        )
        if images is not None:
            return results.predictions(images, sizes)
        rules = predictor.test_score_thresh, predictor.test_nms_thresh
        per_image = scores.split([len(image) for image in proposals])
        cap = predictor.test_topk_per_image
        return cascade_rcnn.fast_rcnn_inference(boxes, per_image, sizes, *rules, cap)[0]


def _detect(
    predictor: FastRCNNOutputLayers,
    scores: Tensor,
    deltas: Tensor,
    regions: Tensor | None,
    coding: BoxCoding,
    activation: Activation,
    proposals: list[Instances],
) -> list[ImageDetections] | None:
    """The tensors have one row for each of the batch's ``proposals``."""
    if not results.is_usual(predictor.test_nms_thresh):
        return None
    head = [scores, deltas] if regions is None else [scores, deltas, regions]
    counts, sizes = [len(image) for image in proposals], [image.image_size for image in proposals]
    if len(set(counts)) == 1:
        batches = [([x.unflatten(0, (len(counts), counts[0])) for x in head], sizes)]
    else:  # a call per image reads the head's rows in place, where padding would copy them
        images = zip(*[x.split(counts) for x in head])
        batches = [([x[None] for x in image], [size]) for image, size in zip(images, sizes)]
    cap = predictor.test_topk_per_image
    found = [
        detections(
            batch[0],
            batch[1],
            None if regions is None else batch[2],
            coding,
            image_sizes,
            activation=activation,
            background=-1,
            score_threshold=predictor.test_score_thresh,
            clip=True,
            iou_threshold=predictor.test_nms_thresh,
            max_output=output_limit(cap if cap >= 0 else None, batch[:1]),
        )
        for batch, image_sizes in batches
    ]
    return results.per_image(found, head)
