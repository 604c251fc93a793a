"""``overlap=`` and ``rotation=``, for every function that compares boxes."""

from typing import Any, Literal, TypeAlias, get_args

from torch import Tensor

from . import _arguments

Overlap: TypeAlias = Literal["iou", "ios", "iof", "diou", "probiou"]
Rotation: TypeAlias = Literal["cw_radians", "cw_degrees", "ccw_radians", "ccw_degrees"]

OVERLAPS: tuple[str, ...] = get_args(Overlap)
ROTATIONS: tuple[str, ...] = get_args(Rotation)


def arguments(overlap: Any, rotation: Any) -> tuple[str, str | None]:
    """The ops' ``overlap`` and ``rotation``. The ops check that the two go together."""
    return _one_of(overlap, OVERLAPS, "overlap"), checked_rotation(rotation)


def checked_rotation(rotation: Any) -> str | None:
    return None if rotation is None else _one_of(rotation, ROTATIONS, "rotation")


def rows(value: Any, name: str, frames: Any, rotation: Any) -> Tensor:
    """A tensor whose rows are boxes, tubes of ``frames`` boxes, or with ``rotation`` rotated boxes.

    An empty vector, such as ``torch.tensor([])``, is no rows.
    """
    if rotation is None:
        return _arguments.boxes(value, name, frames)
    if type(value) is not Tensor:
        check_format(_arguments.tensor(value, name), name, rotation)
    if _arguments.frame_count(frames) != 1:
        raise ValueError(f"frames must be 1 with rotation, got {frames}")
    shape = value.shape
    if len(shape) == 1 and shape[0] == 0:
        return value.view(0, 5)
    if len(shape) > 1 and shape[-1] != 5:
        raise ValueError(
            f"{name} must have rows of (cx, cy, w, h, angle) with rotation, got shape {list(shape)}"
        )
    return value


def check_format(value: Tensor, name: str, rotation: str) -> None:
    """torchvision's ``BoundingBoxes`` say what their columns are, and have one kind of angle."""
    _arguments.check_format(value, name, "rotated")
    if hasattr(value, "canvas_size") and rotation != "ccw_degrees":
        raise ValueError(
            f"rotation must be 'ccw_degrees' for torchvision's BoundingBoxes, got {rotation!r}"
        )


def _one_of(value: Any, options: tuple[str, ...], name: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be one of {options}, got {value!r}")
    if value not in options:
        raise ValueError(f"{name} must be one of {options}, got {value!r}")
    return value
