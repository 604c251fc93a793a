"""The two accelerated stages of Faster, Mask and Keypoint R-CNN."""

import torch
from torch import Tensor, nn
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork, concat_box_prediction_layers
from torchvision.ops import box_iou

from fastanchors import Detections, detections, encode_boxes, just_below, proposals
from fastanchors._arguments import working_dtype

from .._limits import output_limit
from .._tensors import floating
from .anchors import ANCHOR_GENERATOR, check_head, corner_anchors, corner_grid
from .coder import BOX_CODER, coding_of
from .matching import MATCHER, match, matched, sampler_labels
from .parts import Accelerated, Part, customised

_MIN_DETECTION_SIZE = 0.01


class AcceleratedRPN(Accelerated, RegionProposalNetwork):
    """Proposals straight from the head's maps. Anchors are laid out for training only."""

    stock = RegionProposalNetwork
    parts = (
        Part("", (), ("filter_proposals", "_get_top_n_idx", "assign_targets_to_anchors")),
        ANCHOR_GENERATOR,
        BOX_CODER,
        MATCHER,
    )

    @classmethod
    def check_parts(cls, module: nn.Module, name: str) -> None:
        super().check_parts(module, name)
        if module.box_similarity is not box_iou:
            raise customised(f"{name}.box_similarity", "is not box_iou")

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        targets: list[dict[str, Tensor]] | None = None,
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        self.check_call("model.rpn")
        levels = list(features.values())
        logits, deltas = self.head(levels)
        grid = corner_grid(self.anchor_generator, images, levels)
        check_head(grid, deltas)
        coding = coding_of(self.box_coder)
        least = self.score_thresh
        found = proposals(
            logits,
            deltas,
            grid,
            coding,
            images.image_sizes,
            activation="sigmoid",
            score_threshold=just_below(least, working_dtype(logits[0])) if least > 0 else None,
            top_k=self.pre_nms_top_n(),
            min_size=self.min_size,
            iou_threshold=self.nms_thresh,
            max_output=output_limit(self.post_nms_top_n(), logits),
        )
        padded = found.boxes
        if not torch.is_autocast_enabled(padded.device.type):
            padded = padded.to(levels[0].dtype)  # RoI pooling takes boxes in the features' dtype
        boxes = [padded[image, :count] for image, count in enumerate(found.counts.tolist())]
        if not self.training:
            return boxes, {}

        if targets is None:
            raise ValueError("targets must be given in training mode")
        anchors = corner_anchors(self.anchor_generator, images, levels)
        labels, wanted_deltas = [], []
        for target in targets:
            objects = floating(target["boxes"])
            matches = match(self.proposal_matcher, anchors, objects)
            labels.append(sampler_labels(torch.ones_like(matches, dtype=torch.float32), matches))
            wanted_deltas.append(encode_boxes(matched(objects, matches), anchors, coding))
        objectness_loss, box_loss = self.compute_loss(
            *concat_box_prediction_layers(logits, deltas), labels, wanted_deltas
        )
        return boxes, {"loss_objectness": objectness_loss, "loss_rpn_box_reg": box_loss}


class AcceleratedRoIHeads(Accelerated, RoIHeads):
    """The box head's matching and post-processing. Masks and keypoints follow as they did."""

    stock = RoIHeads
    parts = (
        Part("", (), ("postprocess_detections", "assign_targets_to_proposals")),
        BOX_CODER,
        MATCHER,
    )

    def forward(
        self,
        features: dict[str, Tensor],
        proposals: list[Tensor],
        image_shapes: list[tuple[int, int]],
        targets: list[dict[str, Tensor]] | None = None,
    ) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        self.check_call("model.roi_heads")
        return super().forward(features, proposals, image_shapes, targets)

    def assign_targets_to_proposals(
        self, proposals: list[Tensor], gt_boxes: list[Tensor], gt_labels: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        indices, labels = [], []
        for regions, boxes, classes in zip(proposals, gt_boxes, gt_labels):
            matches = match(self.proposal_matcher, regions, boxes)
            indices.append(matches.clamp(min=0))
            labels.append(sampler_labels(matched(classes, matches).long(), matches))
        return indices, labels

    def postprocess_detections(
        self,
        class_logits: Tensor,
        box_regression: Tensor,
        proposals: list[Tensor],
        image_shapes: list[tuple[int, int]],
    ) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        counts = [len(regions) for regions in proposals]
        if len(set(counts)) == 1:
            batches = [self._detect(class_logits, box_regression, proposals, image_shapes)]
        else:  # a call per image reads the head's rows in place, where padding would copy them
            batches = [
                self._detect(logits, deltas, [regions], [shape])
                for logits, deltas, regions, shape in zip(
                    class_logits.split(counts),
                    box_regression.split(counts),
                    proposals,
                    image_shapes,
                )
            ]
        found = [image for batch in batches for image in batch.per_image()]
        return (
            [image.boxes.to(proposals[0].dtype) for image in found],  # they are pooled from, too
            [image.scores for image in found],
            [image.labels for image in found],
        )

    def _detect(
        self,
        logits: Tensor,
        deltas: Tensor,
        proposals: list[Tensor],
        image_shapes: list[tuple[int, int]],
    ) -> Detections:
        """For images with equally many proposals."""
        regions = torch.stack(proposals)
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
            max_output=output_limit(self.detections_per_img, [scores]),
        )
