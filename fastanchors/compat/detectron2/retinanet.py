"""RetinaNet."""

import torch
from detectron2.modeling.meta_arch import dense_detector, retinanet
from detectron2.modeling.meta_arch.retinanet import RetinaNet
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor

from fastanchors import detections
from fastanchors._takeover import Accelerated, Part, functions, own

from .._shared import matched, output_limit
from . import needs, results
from .conventions import coding_of, grid_of
from .matching import match

_DETECTIONS = Part(
    "anchors, decoding and NMS",
    (
        own(
            RetinaNet,
            *("forward_inference", "inference_single_image", "_transpose_dense_predictions"),
            *("_decode_multi_level_predictions", "_decode_per_level_predictions"),
        ),
        functions(dense_detector, "permute_to_N_HWA_K"),
        *needs.ANCHOR_GENERATOR,
        *needs.BOX_TRANSFORM,
        *needs.suppression(retinanet),
    ),
)
_MATCHING = Part("matching", (own(RetinaNet, "label_anchors"), *needs.matching(retinanet)))


class AcceleratedRetinaNet(Accelerated, RetinaNet):
    """Detections straight from the head's maps."""

    stock = RetinaNet
    parts = (_DETECTIONS, _MATCHING)

    def forward_inference(
        self, images: ImageList, features: list[Tensor], predictions: list[list[Tensor]]
    ) -> list[Instances]:
        if self.takes(_DETECTIONS) and (found := self._detect(images, features, *predictions)):
            return found
        return super().forward_inference(images, features, predictions)

    @torch.no_grad()
    def label_anchors(
        self, anchors: list[Boxes], gt_instances: list[Instances]
    ) -> tuple[list[Tensor], list[Tensor]]:
        if not self.takes(_MATCHING):
            return super().label_anchors(anchors, gt_instances)
        joined = Boxes.cat(anchors).tensor
        wanted, objects = [], []
        for truth in gt_instances:
            best, labels = match(self.anchor_matcher, joined, truth.gt_boxes.tensor)
            classes = torch.full_like(best, self.num_classes)
            if len(truth):
                classes = matched(truth.gt_classes, best).masked_fill_(
                    labels == 0, self.num_classes
                )
                classes.masked_fill_(labels == -1, -1)
            wanted.append(classes)
            objects.append(matched(truth.gt_boxes.tensor, best))
        return wanted, objects

    def _detect(
        self, images: ImageList, features: list[Tensor], logits: list[Tensor], deltas: list[Tensor]
    ) -> list[Instances] | None:
        top_k, cap = self.test_topk_candidates, self.max_detections_per_image
        grid = grid_of(self.anchor_generator, features, logits, deltas, self.num_classes)
        if grid is None or not results.is_usual(self.test_nms_thresh, top_k, cap):
            return None
        found = detections(
            logits,
            deltas,
            grid,
            coding_of(self.box2box_transform),
            activation="sigmoid",
            score_threshold=self.test_score_thresh,
            top_k=top_k,
            top_k_per="level",
            iou_threshold=self.test_nms_thresh,
            max_output=output_limit(cap, logits),
        )
        # The logits need no look: a NaN passes no threshold here or there, and infinity scores 1.
        rows = results.per_image([found], deltas)
        return None if rows is None else results.predictions(rows, images.image_sizes)
