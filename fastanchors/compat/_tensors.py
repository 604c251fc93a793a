"""The dtypes and gradients of the tensors that the drop-ins are given."""

import torch
from torch import Tensor


def floating(boxes: Tensor) -> Tensor:
    """Boxes of whole pixels may come in an integer dtype."""
    return boxes if boxes.is_floating_point() else boxes.float()


def need_gradients(*inputs: Tensor) -> bool:
    """``encode_boxes`` records none, so the drop-ins then encode with torch's own steps."""
    return torch.is_grad_enabled() and any([value.requires_grad for value in inputs])
