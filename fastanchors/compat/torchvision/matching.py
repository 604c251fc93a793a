"""torchvision's matchers, without their IoU matrix."""

from typing import Any, Literal

import torch
from torch import Tensor
from torchvision.models.detection._utils import Matcher, SSDMatcher

from fastanchors import BACKGROUND, IGNORED, match_anchors

from .._shared import floating


def match(matcher: Matcher, anchors: Tensor, boxes: Tensor) -> Tensor:
    """What ``matcher`` makes of the IoUs of one image's boxes, if it has any, with the anchors."""
    force: Literal["none", "low_quality", "best_anchor"] = "best_anchor"
    if not isinstance(matcher, SSDMatcher):
        force = "low_quality" if matcher.allow_low_quality_matches else "none"
    high, low = matcher.high_threshold, matcher.low_threshold
    return match_anchors(anchors.detach(), floating(boxes).detach(), high, low, force=force)[0]


def sampler_labels(labels: Tensor, matches: Tensor) -> Tensor:
    """Marks each anchor's label as the samplers expect: 0 for background, -1 for ignored."""
    return labels.masked_fill(matches == BACKGROUND, 0).masked_fill_(matches == IGNORED, -1)


def require_finite(targets: Any) -> None:
    """A non-finite box would match nothing, and the losses would not show it."""
    boxes = [target["boxes"] for target in targets or ()]
    tables = [table.reshape(-1) for table in boxes if isinstance(table, Tensor)]
    if tables and not torch.cat(tables).isfinite().all():
        index = [bool(table.isfinite().all()) for table in tables].index(False)
        raise ValueError(f"targets[{index}]['boxes'] must be finite, got {boxes[index].tolist()}")
