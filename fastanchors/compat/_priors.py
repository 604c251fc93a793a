"""What the drop-ins for SSD and its descendant RetinaFace share."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastanchors import BoxCoding, decode_boxes

from . import _codings


def coding(variances: Sequence[float]) -> BoxCoding:
    return _codings.cached(BoxCoding.ssd, variances)


def default_device() -> torch.device:
    """These repos pick the GPU by ``set_default_tensor_type``, which only a new tensor shows."""
    return torch.empty(0).device


def decode(loc: Tensor, priors: Tensor, variances: Sequence[float]) -> Tensor:
    """Corners from deltas ``[P, 4]`` or ``[N, P, 4]`` and centre-form priors. Differentiable."""
    return decode_boxes(loc, priors, coding(variances))
