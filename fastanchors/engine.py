"""The results of :func:`fastanchors.detections`, and the types of its choices."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from torch import Tensor

from . import _arguments
from ._registration import storable

Activation: TypeAlias = Literal["none", "sigmoid", "softmax"]
Scope: TypeAlias = Literal["image", "level", "class"]
Levels: TypeAlias = Tensor | Sequence[Tensor]


@storable("fastanchors")
class ImageDetections(NamedTuple):
    """One image's rows of :class:`Detections`, without padding."""

    boxes: Tensor
    scores: Tensor
    labels: Tensor
    indices: Tensor


@storable("fastanchors")
class Detections(NamedTuple):
    """What :func:`detections` and :func:`proposals` return: K rows for each image, best first.

    Attributes:
        boxes: ``[N, K, 4 * T]`` corners, or ``[N, K, 5]`` rotated boxes, padded with 0.
        scores: ``[N, K]``, padded with 0.
        labels: ``[N, K]`` int64 class numbers as the head counts them, padded with -1.
        indices: ``[N, K]`` int64 anchor numbers, padded with -1. Use them to fetch landmarks or
            mask coefficients.
        counts: ``[N]`` int64: how many of each image's K rows are real.
    """

    boxes: Tensor
    scores: Tensor
    labels: Tensor
    indices: Tensor
    counts: Tensor

    def per_image(self) -> list[ImageDetections]:
        """Views of each image's real rows. On a GPU this waits for the counts."""
        _arguments.refuse_tracing("each image's number of detections becomes a constant")
        return [
            ImageDetections(
                self.boxes[image, :count],
                self.scores[image, :count],
                self.labels[image, :count],
                self.indices[image, :count],
            )
            for image, count in enumerate(self.counts.tolist())
        ]
