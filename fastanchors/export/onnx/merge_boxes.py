"""Merging. Once the leaders are known, its reference has no loop over data."""

import functools
from typing import Any

from torch import Tensor

from ... import reference
from ...merging import MergedBoxes


@functools.wraps(reference.merge_boxes)  # and so names the same arguments
def merge_boxes(boxes: Tensor, extras: Tensor | None, **given: Any) -> MergedBoxes:
    if extras is not None and extras.shape[-1]:
        return reference.merge_boxes(boxes, extras=extras, **given)
    # Runtimes cannot reshape rows of no values, so one column stands in for them.
    stand_in = (boxes if extras is None else extras).new_zeros(*boxes.shape[:-1], 1)
    merged = reference.merge_boxes(boxes, extras=stand_in, **given)
    return merged._replace(extras=merged.extras[..., :0])
