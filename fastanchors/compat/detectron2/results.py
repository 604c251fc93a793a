"""The engine's padded results as ``Instances``, and when to leave a call to detectron2.

detectron2 meets a diverged head in several ways: it raises, or drops whole rows, or lets a NaN use
a place in top-k. So the functions here give None for such a batch, and its own code then runs.
"""

from collections.abc import Sequence

import torch
from detectron2.structures import Boxes, Instances, RotatedBoxes
from torch import Tensor

from fastanchors import Detections, ImageDetections

from .._internals import working_dtype

ImageSizes = Sequence[tuple[int, int]]

# Decoding multiplies two such values, and their product is still far from float32's limit.
_DIVERGED = 1e12


def is_usual(iou_threshold: float, *caps: int) -> bool:
    """detectron2 accepts any threshold, and slices by a negative cap. The engine refuses both."""
    return 0 <= iou_threshold <= 1 and min(caps, default=0) >= 0


def per_image(
    batches: Sequence[Detections], head: Sequence[Tensor]
) -> list[ImageDetections] | None:
    """Each image's rows, or None if ``head`` has diverged. One wait for the GPU learns both."""
    norms = [torch.linalg.vector_norm(x.detach(), dtype=working_dtype(x)) for x in head]
    sound = (torch.stack(norms) < _DIVERGED).all(0, keepdim=True)
    *counts, is_sound = torch.cat([*[batch.counts for batch in batches], sound]).tolist()
    if not is_sound:
        return None
    images = [(batch, image) for batch in batches for image in range(len(batch.counts))]
    return [
        ImageDetections(
            # detectron2 rescales each image's boxes in place, which autograd forbids for views.
            batch.boxes[image, :count].clone(),
            batch.scores[image, :count],
            batch.labels[image, :count],
            batch.indices[image, :count],
        )
        for (batch, image), count in zip(images, counts)
    ]


def as_boxes(rows: Tensor) -> Boxes:
    return RotatedBoxes(rows) if rows.shape[1] == 5 else Boxes(rows)


def predictions(images: Sequence[ImageDetections], image_sizes: ImageSizes) -> list[Instances]:
    return [
        Instances(
            size, pred_boxes=as_boxes(rows.boxes), scores=rows.scores, pred_classes=rows.labels
        )
        for rows, size in zip(images, image_sizes)
    ]
