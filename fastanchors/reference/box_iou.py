"""How much boxes, tubes or rotated boxes overlap."""

import torch
from torch import Tensor

from .._arguments import working_dtype
from .._overlap import Overlap, Rotation, rows
from ._tensors import in_frames, is_finite
from .iou import paired_iou
from .rotated import paired_rotated


def box_iou(
    a: Tensor,
    b: Tensor,
    *,
    overlap: Overlap = "iou",
    rotation: Rotation | None = None,
    aligned: bool = False,
    plus_one: bool = False,
    frames: int | None = 1,
) -> Tensor:
    """See :func:`fastanchors.box_iou`."""
    a, b = rows(a, "a", frames, rotation), rows(b, "b", frames, rotation)
    if not aligned:
        a, b = a[..., :, None, :], b[..., None, :, :]
    return paired_overlap(a, b, overlap, rotation, plus_one)


def paired_overlap(
    first: Tensor,
    second: Tensor,
    overlap: str = "iou",
    rotation: str | None = None,
    plus_one: bool = False,
) -> Tensor:
    """The overlap of the rows that broadcasting pairs. A bad row spoils no other's gradient."""
    dtype = working_dtype(first, second)
    first, second = first.to(dtype), second.to(dtype)
    if rotation is not None:
        return paired_rotated(first, second, overlap, rotation)
    if not (first.requires_grad or second.requires_grad):
        return paired_iou(first, second, plus_one, overlap)
    # A frame of NaN overlaps nothing, and `where` keeps its gradient from the pair's other row.
    a, b = in_frames(first), in_frames(second)
    finite = (is_finite(a).all(-1) & is_finite(b).all(-1))[..., None]
    a, b = a.where(finite, torch.nan), b.where(finite, torch.nan)
    return paired_iou(a.flatten(-2), b.flatten(-2), plus_one, overlap)
