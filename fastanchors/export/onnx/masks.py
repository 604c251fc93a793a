"""Prototype masks. A letterbox takes other steps for other sizes, so its sizes must be fixed."""

import torch
from torch import Tensor

from ... import reference
from ._calls import refuse


def prototype_masks(
    prototypes: Tensor,
    coefficients: Tensor,
    boxes: Tensor,
    image_size: list[int],
    letterbox: bool,
    threshold: float | None,
) -> Tensor:
    if letterbox and any(isinstance(x, torch.SymInt) for x in (*prototypes.shape, *image_size)):
        refuse("prototype_masks with letterbox=True and dynamic sizes", "they decide its steps")
    return reference.prototype_masks(
        prototypes, coefficients, boxes, image_size, letterbox=letterbox, threshold=threshold
    )
