"""torchvision's box coder."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torchvision.models.detection import _utils

from fastanchors import BoxCoding, decode_boxes, encode_boxes
from fastanchors.coding import AnchorForm

from .. import _shared
from .._internals import check_format
from .._shared import floating


class BoxCoder(_utils.BoxCoder):
    """torchvision's ``BoxCoder``, but half-precision inputs give float32 results."""

    def encode(self, reference_boxes: list[Tensor], proposals: list[Tensor]) -> list[Tensor]:
        """Each image's deltas."""
        for boxes in (*reference_boxes, *proposals):
            check_format(boxes, "boxes", "corners")
        return super().encode(reference_boxes, proposals)

    def encode_single(self, reference_boxes: Tensor, proposals: Tensor) -> Tensor:
        """The ``[P, 4]`` deltas that lead from ``proposals`` to ``reference_boxes``."""
        if torch.jit.is_tracing():
            return super().encode_single(reference_boxes, proposals)
        return encode_boxes(floating(reference_boxes), floating(proposals), coding_of(self))

    def decode_single(self, rel_codes: Tensor, boxes: Tensor) -> Tensor:
        """``[P, 4 * K]`` corners, from as many deltas and ``[P, 4]`` boxes."""
        if torch.jit.is_tracing():
            return super().decode_single(rel_codes, boxes)
        return decode_boxes(rel_codes, floating(boxes), coding_of(self))

    def decode(self, rel_codes: Tensor, boxes: Sequence[Tensor]) -> Tensor:
        """``[P, K, 4]`` corners, from a batch's deltas and each image's boxes, even for P = 0."""
        if torch.jit.is_tracing():
            return super().decode(rel_codes, boxes)
        if not isinstance(boxes, (list, tuple)):
            raise TypeError(f"boxes must be a list of tensors, got {type(boxes).__name__}")
        for table in boxes:
            check_format(table, "boxes", "corners")
        joined = boxes[0] if len(boxes) == 1 else torch.cat(boxes)
        count = joined.shape[0]
        rows = rel_codes.reshape(count, -1) if count != 0 else rel_codes.flatten(1)
        return self.decode_single(rows, joined).unflatten(1, (rows.shape[1] // 4, 4))


def coding_of(coder: _utils.BoxCoder, anchor_form: AnchorForm = "corners") -> BoxCoding:
    """The coder's present settings."""
    return _shared.cached_coding(_coding, coder.weights, float(coder.bbox_xform_clip), anchor_form)


def _coding(weights: tuple[float, ...], max_log_size: float, anchor_form: AnchorForm) -> BoxCoding:
    return replace(BoxCoding.torchvision(weights, max_log_size), anchor_form=anchor_form)
