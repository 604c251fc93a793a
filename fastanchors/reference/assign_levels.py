"""The pyramid level that pools a box."""

from torch import Tensor

from .._arguments import working_dtype
from ._tensors import in_frames
from .iou import areas, frame_mean


def assign_levels(
    boxes: Tensor,
    min_level: int = 2,
    max_level: int = 5,
    *,
    canonical_scale: float = 224.0,
    canonical_level: int = 4,
    epsilon: float = 1e-6,
    plus_one: bool = False,
    frames: int | None = 1,
) -> Tensor:
    """See :func:`fastanchors.assign_levels`."""
    area = frame_mean(areas(in_frames(boxes.detach().to(working_dtype(boxes))), plus_one))
    level = (canonical_level + (area.sqrt() / canonical_scale + epsilon).log2()).floor()
    return level.where(level > min_level, min_level).clamp(max=max_level).long()
