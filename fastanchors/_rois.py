"""The row format that RoI pooling takes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .engine import Detections


def roi_rows(found: Detections) -> tuple[Tensor, Tensor]:
    """The real rows, image after image: ``[R, 1 + 4 * T]`` (image, corners), and scores ``[R]``."""
    rows = (found.indices.flatten() >= 0).nonzero().squeeze(1)
    images = (rows // max(found.indices.shape[1], 1)).to(found.boxes.dtype)
    boxes = found.boxes.flatten(0, 1).index_select(0, rows)
    return torch.cat([images.unsqueeze(1), boxes], 1), found.scores.flatten().index_select(0, rows)


def joined_boxes(boxes: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Each image's boxes as one table, and each row's image, with no copy from the host."""
    images = [
        torch.full((rows.shape[0],), image, dtype=torch.int32, device=rows.device)
        for image, rows in enumerate(boxes)
    ]
    return torch.cat(list(boxes)), torch.cat(images)
