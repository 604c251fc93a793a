"""The two accelerated stages of Faster, Mask and Keypoint R-CNN."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.models.detection import roi_heads, rpn
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork

from fastanchors import AnchorGrid, BoxCoding, Detections, detections, encode_boxes, just_below
from fastanchors._takeover import Accelerated, Part, functions, is_original, own, setting

from .._internals import working_dtype
from .._shared import fixed_limit, floating, matched, output_limit
from . import needs, whole
from .anchors import check_head, corner_anchors, for_detection
from .coder import coding_of
from .matching import match, require_finite, sampler_labels

_MIN_DETECTION_SIZE = 0.01
_DECODED = BoxCoding.decoded()

_FILTERING = Part(
    "top-k and NMS",
    (
        own(RegionProposalNetwork, "filter_proposals", "_get_top_n_idx"),
        *needs.suppression(
            rpn,
            "box_ops.remove_small_boxes",
            "det_utils._topk_min",
            cap=lambda host: host.post_nms_top_n(),
        ),
    ),
)
PROPOSALS = Part(
    "anchors and decoding",
    (
        own(RegionProposalNetwork, "forward"),
        functions(rpn, "concat_box_prediction_layers", "permute_and_flatten"),
        *needs.ANCHOR_GENERATOR,
        needs.BOX_CODER,
        *needs.BOX_ENCODER,
        *_FILTERING.needs,
    ),
)
_ANCHOR_MATCHING = Part(
    "matching",
    (
        own(RegionProposalNetwork, "assign_targets_to_anchors"),
        setting(
            lambda host: is_original(host.box_similarity, "box_iou"),
            "box_similarity is not box_iou",
        ),
        *needs.MATCHER,
    ),
)
DETECTIONS = Part(
    "decoding and NMS",
    (
        own(RoIHeads, "postprocess_detections"),
        needs.BOX_CODER,
        *needs.suppression(roi_heads, "box_ops.remove_small_boxes"),
    ),
)
_PROPOSAL_MATCHING = Part(
    "matching",
    (
        own(RoIHeads, "assign_targets_to_proposals"),
        functions(roi_heads, "box_ops.box_iou"),
        *needs.MATCHER,
    ),
)


class AcceleratedRPN(Accelerated, RegionProposalNetwork):
    """Proposals straight from the head's maps. Anchors are laid out for training only."""

    stock = RegionProposalNetwork
    parts = (PROPOSALS, _FILTERING, _ANCHOR_MATCHING)

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        targets: list[dict[str, Tensor]] | None = None,
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        if self.training:
            require_finite(targets)
        if not self.takes(PROPOSALS):
            return super().forward(images, features, targets)
        levels = list(features.values())
        logits, deltas = self.head(levels)
        found = self._from_maps(images, levels, logits, deltas, fixed=False)
        boxes, _ = _lists(found, levels[0].dtype)
        if not self.training:
            return boxes, {}

        if targets is None:
            raise ValueError("targets must be given in training mode")
        anchors = corner_anchors(self.anchor_generator, images, levels)
        labels, objects = self.assign_targets_to_anchors([anchors] * len(targets), targets)
        coding = coding_of(self.box_coder)
        wanted_deltas = [encode_boxes(floating(image), anchors, coding) for image in objects]
        objectness_loss, box_loss = self.compute_loss(
            *rpn.concat_box_prediction_layers(logits, deltas), labels, wanted_deltas
        )
        return boxes, {"loss_objectness": objectness_loss, "loss_rpn_box_reg": box_loss}

    def padded_proposals(self, images: ImageList, levels: list[Tensor]) -> Detections:
        logits, deltas = self.head(levels)
        return self._from_maps(images, levels, logits, deltas, fixed=True)

    def filter_proposals(
        self,
        proposals: Tensor,
        objectness: Tensor,
        image_shapes: list[tuple[int, int]],
        num_anchors_per_level: list[int],
    ) -> tuple[list[Tensor], list[Tensor]]:
        if not self.takes(_FILTERING):
            return super().filter_proposals(
                proposals, objectness, image_shapes, num_anchors_per_level
            )
        logits = objectness.reshape(len(proposals), -1).split(num_anchors_per_level, 1)
        boxes = proposals.split(num_anchors_per_level, 1)
        found = self._propose(logits, boxes, None, _DECODED, image_shapes, fixed=False)
        return _lists(found, proposals.dtype)

    def assign_targets_to_anchors(
        self, anchors: list[Tensor], targets: list[dict[str, Tensor]]
    ) -> tuple[list[Tensor], list[Tensor]]:
        if not self.takes(_ANCHOR_MATCHING):
            return super().assign_targets_to_anchors(anchors, targets)
        labels, objects = [], []
        for own_anchors, target in zip(anchors, targets):
            matches = match(self.proposal_matcher, own_anchors, target["boxes"])
            labels.append(sampler_labels(torch.ones_like(matches, dtype=torch.float32), matches))
            objects.append(matched(target["boxes"], matches.clamp(min=0)))
        return labels, objects

    def _from_maps(
        self,
        images: ImageList,
        levels: list[Tensor],
        logits: list[Tensor],
        deltas: list[Tensor],
        fixed: bool,
    ) -> Detections:
        anchors = for_detection(self.anchor_generator, images, levels)
        check_head(anchors, logits, deltas, 1)
        shifts = [level.detach() for level in deltas]
        return self._propose(
            logits, shifts, anchors, coding_of(self.box_coder), images.image_sizes, fixed
        )

    def _propose(
        self,
        logits: Sequence[Tensor],
        deltas: Sequence[Tensor],
        anchors: AnchorGrid | Tensor | None,
        coding: BoxCoding,
        image_sizes: list[tuple[int, int]],
        fixed: bool,
    ) -> Detections:
        least = self.score_thresh
        return detections(
            [level.detach() for level in logits],
            deltas,
            anchors,
            coding,
            image_sizes,
            activation="sigmoid",
            score_threshold=just_below(least, working_dtype(logits[0])) if least > 0 else None,
            top_k=self.pre_nms_top_n(),
            top_k_per="level",
            clip=True,
            min_size=self.min_size,
            iou_threshold=self.nms_thresh,
            nms_per="level",
            max_output=(fixed_limit if fixed else output_limit)(self.post_nms_top_n(), logits),
        )


def _lists(found: Detections, dtype: torch.dtype) -> tuple[list[Tensor], list[Tensor]]:
    """Each image's proposals and their scores."""
    padded, counts = found.boxes, list(enumerate(found.counts.tolist()))
    if not torch.is_autocast_enabled(padded.device.type):
        padded = padded.to(dtype)  # torchvision's RoI pooling takes boxes in the features' dtype
    return [padded[i, :n] for i, n in counts], [found.scores[i, :n] for i, n in counts]


class AcceleratedRoIHeads(Accelerated, RoIHeads):
    """The box head's matching and post-processing. Masks and keypoints follow as they did."""

    stock = RoIHeads
    parts = (DETECTIONS, _PROPOSAL_MATCHING)

    def forward(
        self,
        features: dict[str, Tensor],
        proposals: list[Tensor],
        image_shapes: list[tuple[int, int]],
        targets: list[dict[str, Tensor]] | None = None,
    ) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        if self.training:
            require_finite(targets)
        return super().forward(features, proposals, image_shapes, targets)

    def assign_targets_to_proposals(
        self, proposals: list[Tensor], gt_boxes: list[Tensor], gt_labels: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        if not self.takes(_PROPOSAL_MATCHING):
            return super().assign_targets_to_proposals(proposals, gt_boxes, gt_labels)
        indices, labels = [], []
        for regions, boxes, classes in zip(proposals, gt_boxes, gt_labels):
            matches = match(self.proposal_matcher, regions, boxes)
            indices.append(matches.clamp(min=0))
            # The labels of an image without boxes may have any shape.
            own_labels = matched(classes, indices[-1]) if boxes.numel() else matches
            labels.append(sampler_labels(own_labels.long(), matches))
        return indices, labels

    def postprocess_detections(
        self,
        class_logits: Tensor,
        box_regression: Tensor,
        proposals: list[Tensor],
        image_shapes: list[tuple[int, int]],
    ) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        if not self.takes(DETECTIONS):
            return super().postprocess_detections(
                class_logits, box_regression, proposals, image_shapes
            )
        counts = [len(regions) for regions in proposals]
        if len(set(counts)) == 1:
            batches = [
                self.detect(class_logits, box_regression, torch.stack(proposals), image_shapes)
            ]
        else:  # a call per image reads the head's rows in place, where padding would copy them
            batches = [
                self.detect(logits, deltas, regions[None], [shape])
                for logits, deltas, regions, shape in zip(
                    class_logits.split(counts),
                    box_regression.split(counts),
                    proposals,
                    image_shapes,
                )
            ]
        dtype = proposals[0].dtype  # the boxes are pooled from, too
        found = [
            image
            for each in batches
            for image in whole.cut(
                each.counts.tolist(),
                boxes=each.boxes.to(dtype),
                scores=each.scores,
                labels=each.labels,
            )
        ]
        boxes, scores, labels = [
            [image[key] for image in found] for key in ("boxes", "scores", "labels")
        ]
        return boxes, scores, labels

    def detect(
        self,
        logits: Tensor,
        deltas: Tensor,
        regions: Tensor,
        image_shapes: list[tuple[int, int]],
        fixed: bool = False,
    ) -> Detections:
        """From the box head's rows for proposals ``[N, P, 4]``."""
        scores = logits.unflatten(0, regions.shape[:2])
        return detections(
            scores,
            deltas.flatten(1).unflatten(0, regions.shape[:2]),
            regions,
            coding_of(self.box_coder),
            image_shapes,
            activation="softmax",
            background=0,
            score_threshold=self.score_thresh,
            clip=True,
            min_size=_MIN_DETECTION_SIZE,
            iou_threshold=self.nms_thresh,
            max_output=(fixed_limit if fixed else output_limit)(self.detections_per_img, [scores]),
        )
