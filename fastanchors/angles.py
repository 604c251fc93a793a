"""How a head's fifth number turns a box."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from . import _arguments
from ._overlap import Rotation, checked_rotation

# What ``op_arguments`` holds, as the ops name it.
ANGLE_NAMES = (
    "rotation",
    "angle_variance",
    "angle_mean",
    "angle_sigmoid",
    "angle_range",
    "anchor_axes",
    "long_side_first",
    "clipping",
)


@dataclass(frozen=True)
class AngleCoding:
    """The part of a :class:`BoxCoding` that makes its boxes rotated: (cx, cy, w, h, angle).

    The head gives one more value for each box, after its other deltas. The box's angle is the
    anchor's plus ``delta * variance + mean``. An upright anchor or a point has the angle 0. Under
    the ``distance`` kind, the four distances are measured along the box's own axes.

    Attributes:
        rotation: the direction and unit of every angle: the anchors', the boxes' and those here.
        variance: a positive multiplier.
        mean: added after it.
        sigmoid: the delta passes through a sigmoid first.
        range: (low, high). Angles are wrapped into it, so its length is a half or a whole turn.
        anchor_axes: the centre moves along the anchor's axes instead of the image's.
        long_side_first: unless a decoded box is wider than high, its sides are exchanged and a
            quarter turn is added. Encoding then takes whichever form of the box turns less.
        clipping: what clipping to an image does. ``center`` is mmrotate's rule, and limits the
            centre to ``[0, width - 1] x [0, height - 1]``. ``upright`` is detectron2's: a box
            within one degree of angle 0 is clipped as an upright one, and any other stays as it is.
    """

    rotation: Rotation
    variance: float = 1.0
    mean: float = 0.0
    sigmoid: bool = False
    range: Sequence[float] | None = None
    anchor_axes: bool = False
    long_side_first: bool = False
    clipping: Literal["center", "upright"] = "center"
    op_arguments: tuple[Any, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        _arguments.of_type(self.rotation, str, "rotation")
        _arguments.of_type(self.clipping, str, "clipping")
        arguments = {  # in the order of the ops' schemas
            "rotation": checked_rotation(self.rotation),
            "variance": _arguments.real(self.variance, "variance"),
            "mean": _arguments.real(self.mean, "mean"),
            "sigmoid": bool(self.sigmoid),
            "range": None if self.range is None else _arguments.reals(self.range, "range"),
            "anchor_axes": bool(self.anchor_axes),
            "long_side_first": bool(self.long_side_first),
            "clipping": self.clipping,
        }
        for name, value in arguments.items():
            object.__setattr__(self, name, value)
        object.__setattr__(self, "op_arguments", tuple(arguments.values()))


# The arguments of an op that also takes upright codings, for one of those.
NO_ANGLE = (None, 1.0, 0.0, False, None, False, False, "center")


def angle_among(given: Mapping[str, Any]) -> AngleCoding | None:
    """The angle's coding that an op's arguments stand for."""
    if given.get("rotation") is None:
        return None
    return AngleCoding(*[given[name] for name in ANGLE_NAMES])
