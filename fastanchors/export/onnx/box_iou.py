"""The overlaps, whose reference has no loop over data."""

from torch import Tensor

from ... import reference
from ..._overlap import Overlap, Rotation


def box_iou(
    a: Tensor, b: Tensor, overlap: Overlap, rotation: Rotation | None, aligned: bool, plus_one: bool
) -> Tensor:
    frames = 1 if rotation else a.shape[-1] // 4
    return reference.box_iou(
        a, b, overlap=overlap, rotation=rotation, aligned=aligned, plus_one=plus_one, frames=frames
    )
