"""The share of two results that is the same, from 0 to 1."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import fastanchors

# Peers round differently (float64 IoUs, classes moved apart by an offset), which can tip an IoU
# that lies next to the threshold. Any share below 1 is printed under the table.
REQUIRED = 0.99


def same_values(ours: Any, theirs: Any) -> float:
    """Tensors, or sequences of them, element by element: integers exactly, floats to rounding."""
    if not isinstance(ours, Tensor):
        return min(same_values(*pair) for pair in zip(ours, theirs, strict=True))
    if ours.shape != theirs.shape:
        return 0.0
    if not ours.is_floating_point():
        return float(torch.equal(ours, theirs.to(ours)))
    scale = float(ours.abs().max()) if ours.numel() else 0.0
    return float(torch.allclose(ours, theirs.to(ours), rtol=1e-5, atol=1e-5 * scale))


def same_indices(ours: Tensor, theirs: Tensor) -> float:
    """The kept indices that both have, provided that they come in the same order."""
    theirs = theirs.to(ours)
    shared = ours[torch.isin(ours, theirs)]
    if not torch.equal(shared, theirs[torch.isin(theirs, ours)]):
        return 0.0
    return len(shared) / max(len(ours), len(theirs), 1)


def same_matches(ours: Tensor, theirs: Tensor) -> float:
    """Of the anchors that either has matched, which are those above 0.

    The frameworks break ties in no fixed order.
    """
    either = (ours > 0) | (theirs > 0)
    return float((ours == theirs)[either].float().mean()) if either.any() else 1.0


def same_rows(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> float:
    """Each image's :func:`rows`, in any order."""
    shared = total = 0
    for mine, other in zip(ours, theirs, strict=True):
        total += max(len(mine), len(other))
        if len(mine) and len(other):
            near = torch.cdist(mine, other, p=float("inf")) < 1
            shared += min(int(near.any(0).sum()), int(near.any(1).sum()))
    return shared / max(total, 1)


def same_scores(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> float:
    """The scores of :func:`rows` alone, where a tie lets each contender choose other boxes."""
    return same_rows([image[:, :1] for image in ours], [image[:, :1] for image in theirs])


def rows(boxes: Any, scores: Any, labels: Any = None) -> Tensor:
    """One image's detections in units of their tolerance: 1e-4 in score and 0.02 pixels."""
    boxes, scores = torch.as_tensor(boxes), torch.as_tensor(scores)
    labels = torch.zeros_like(scores) if labels is None else torch.as_tensor(labels)
    columns = [scores[:, None] / 1e-4, labels[:, None] * 2, boxes / 0.02]
    return torch.cat([column.cpu().double() for column in columns], 1)


def engine_rows(found: fastanchors.Detections) -> list[Tensor]:
    return [rows(image.boxes, image.scores, image.labels) for image in found.per_image()]


def model_rows(found: Sequence[dict[str, Tensor]]) -> list[Tensor]:
    return [rows(image["boxes"], image["scores"], image["labels"]) for image in found]
