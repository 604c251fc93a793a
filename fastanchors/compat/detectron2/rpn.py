"""The region proposal network of every R-CNN."""

from collections.abc import Sequence

import torch
from detectron2.modeling.meta_arch.retinanet import permute_to_N_HWA_K
from detectron2.modeling.proposal_generator import proposal_utils, rpn, rrpn
from detectron2.modeling.proposal_generator.rpn import RPN
from detectron2.modeling.proposal_generator.rrpn import RRPN
from detectron2.structures import Boxes, ImageList, Instances, rotated_boxes
from torch import Tensor

from fastanchors import AnchorGrid, just_above, proposals
from fastanchors._takeover import Accelerated, Part, functions, is_original, own, setting

from .._internals import working_dtype
from .._shared import matched, output_limit
from . import needs, results
from .conventions import coding_of, grid_of
from .matching import match

_PROPOSALS = Part(
    "decoding and NMS",
    (
        *needs.BOX_TRANSFORM,
        own(RPN, "predict_proposals", "_decode_proposals"),
        functions(rpn, "find_top_rpn_proposals"),
        *needs.suppression(proposal_utils, "Boxes.clip", "Boxes.nonempty"),
    ),
)
_ANCHORS = Part("anchors", (*_PROPOSALS.needs, own(RPN, "forward"), *needs.ANCHOR_GENERATOR))
_MATCHING = Part("matching", (own(RPN, "label_and_sample_anchors"), *needs.matching(rpn)))

_ROTATED_PROPOSALS = Part(
    _PROPOSALS.name,
    (
        *needs.ROTATED_BOX_TRANSFORM,
        own(RRPN, "predict_proposals", "_decode_proposals"),
        *needs.rotated_suppression(rrpn, "find_top_rrpn_proposals", "RotatedBoxes.nonempty"),
    ),
)
_ROTATED_ANCHORS = Part(
    _ANCHORS.name,
    (*_ROTATED_PROPOSALS.needs, own(RRPN, "forward"), *needs.ROTATED_ANCHOR_GENERATOR),
)
_ROTATED_MATCHING = Part(
    _MATCHING.name,
    (
        own(RRPN, "label_and_sample_anchors"),
        needs.MATCHER,
        functions(rotated_boxes, "pairwise_iou_rotated"),
        setting(
            lambda _: (
                rrpn.pairwise_iou_rotated is rotated_boxes.pairwise_iou
                and is_original(rotated_boxes.pairwise_iou, "pairwise_iou")
            ),
            "label_and_sample_anchors calls a patched pairwise_iou_rotated",
        ),
    ),
)


class AcceleratedRPN(Accelerated, RPN):
    """Proposals straight from the head's maps. Training's losses need the anchors laid out."""

    stock = RPN
    parts = _anchors_part, _proposals_part, _matching_part = _ANCHORS, _PROPOSALS, _MATCHING

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        gt_instances: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        if self.training or not self.takes(self._anchors_part):
            return super().forward(images, features, gt_instances)
        levels = [features[name] for name in self.in_features]
        logits, deltas = self.rpn_head(levels)
        grid = grid_of(self.anchor_generator, levels, logits, deltas, 1)
        if grid and (found := self._propose(grid, logits, deltas, images.image_sizes)):
            return found, {}
        return super().predict_proposals(
            self.anchor_generator(levels),
            [permute_to_N_HWA_K(level, 1)[..., 0] for level in logits],
            [permute_to_N_HWA_K(level, self.anchor_generator.box_dim) for level in deltas],
            images.image_sizes,
        ), {}

    def predict_proposals(
        self,
        anchors: list[Boxes],
        pred_objectness_logits: list[Tensor],
        pred_anchor_deltas: list[Tensor],
        image_sizes: results.ImageSizes,
    ) -> list[Instances]:
        head = pred_objectness_logits, pred_anchor_deltas, image_sizes
        if self.takes(self._proposals_part) and (
            found := self._propose(_joined(anchors).tensor, *head)
        ):
            return found
        return super().predict_proposals(anchors, *head)

    @torch.no_grad()
    def label_and_sample_anchors(
        self, anchors: list[Boxes], gt_instances: list[Instances]
    ) -> tuple[list[Tensor], list[Tensor]]:
        if not self.takes(self._matching_part):
            return super().label_and_sample_anchors(anchors, gt_instances)
        joined, margin = _joined(anchors), self.anchor_boundary_thresh
        sampled, objects = [], []
        for truth in gt_instances:
            best, labels = match(self.anchor_matcher, joined.tensor, truth.gt_boxes.tensor)
            if margin >= 0:
                labels.masked_fill_(~joined.inside_box(truth.image_size, margin), -1)
            sampled.append(self._subsample_labels(labels))
            objects.append(matched(truth.gt_boxes.tensor, best))
        return sampled, objects

    def _propose(
        self,
        anchors: AnchorGrid | Tensor,
        logits: Sequence[Tensor],
        deltas: Sequence[Tensor],
        image_sizes: results.ImageSizes,
    ) -> list[Instances] | None:
        before, after = self.pre_nms_topk[self.training], self.post_nms_topk[self.training]
        if not results.is_usual(self.nms_thresh, before, after):
            return None
        found = proposals(
            logits,
            deltas,
            anchors,
            coding_of(self.box2box_transform),
            image_sizes,
            top_k=before,
            min_size=just_above(self.min_box_size, working_dtype(logits[0], deltas[0])),
            iou_threshold=self.nms_thresh,
            max_output=output_limit(after, logits),
        )
        images = results.per_image([found], [*logits, *deltas])
        if images is None:
            return None
        dtype = logits[0].dtype
        return [
            Instances(
                size,
                proposal_boxes=results.as_boxes(rows.boxes),
                objectness_logits=rows.scores.to(dtype),
            )
            for rows, size in zip(images, image_sizes)
        ]


class AcceleratedRRPN(AcceleratedRPN, RRPN):
    stock = RRPN
    parts = _ROTATED_ANCHORS, _ROTATED_PROPOSALS, _ROTATED_MATCHING
    _anchors_part, _proposals_part, _matching_part = parts


def _joined(anchors: list[Boxes]) -> Boxes:
    return type(anchors[0]).cat(anchors)
