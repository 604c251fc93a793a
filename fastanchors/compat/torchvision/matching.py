"""torchvision's matchers, without their IoU matrix."""

from typing import Literal

from torch import Tensor
from torchvision.models.detection._utils import Matcher, SSDMatcher

from fastanchors import BACKGROUND, IGNORED, match_anchors

from .._tensors import floating
from .parts import Part, customised

MATCHER = Part("proposal_matcher", (Matcher, SSDMatcher), ("__call__", "set_low_quality_matches_"))


def match(matcher: Matcher, anchors: Tensor, boxes: Tensor) -> Tensor:
    """What ``matcher`` makes of the IoUs of one image's boxes, if it has any, with the anchors."""
    force: Literal["none", "low_quality", "best_anchor"]
    if not isinstance(matcher, SSDMatcher):
        force = "low_quality" if matcher.allow_low_quality_matches else "none"
    elif matcher.allow_low_quality_matches:
        raise customised("proposal_matcher", "is an SSDMatcher with allow_low_quality_matches")
    else:
        force = "best_anchor"
    high, low = matcher.high_threshold, matcher.low_threshold
    return match_anchors(anchors, floating(boxes), high, low, force=force)[0]


def matched(values: Tensor, matches: Tensor) -> Tensor:
    """Each anchor's row of the boxes' ``values``. An unmatched anchor's row means nothing."""
    if len(values) == 0:
        return values.new_zeros(len(matches), *values.shape[1:])
    return values.index_select(0, matches.clamp(min=0))


def sampler_labels(labels: Tensor, matches: Tensor) -> Tensor:
    """Marks each anchor's label as the samplers expect: 0 for background, -1 for ignored."""
    return labels.masked_fill(matches == BACKGROUND, 0).masked_fill_(matches == IGNORED, -1)
