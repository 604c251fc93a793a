"""detectron2's ``Matcher``, without its IoU matrix."""

import torch
from detectron2.modeling.matcher import Matcher
from torch import Tensor

from fastanchors import just_above, match_anchors

from .._internals import Rotation

_ANY_OVERLAP = just_above(0)


def match(matcher: Matcher, anchors: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Each anchor's best box, whatever its label, and that label, as ``matcher`` gives them."""
    rotation: Rotation | None = "ccw_degrees" if anchors.shape[1] == 5 else None
    best, ious = match_anchors(anchors, boxes, _ANY_OVERLAP, rotation=rotation)
    labels = torch.full_like(best, matcher.labels[0], dtype=torch.int8)
    for label, least in zip(matcher.labels[1:], matcher.thresholds[1:]):
        labels.masked_fill_(ious >= least, label)
    if matcher.allow_low_quality_matches:
        # An anchor with an IoU of 1 is forced too, so this threshold adds none.
        forced, _ = match_anchors(anchors, boxes, 1, force="low_quality", rotation=rotation)
        labels.masked_fill_(forced >= 0, 1)
    return best.clamp_(min=0), labels
