"""How a head's four numbers and an anchor make a box."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeAlias

from torch import Tensor

from . import _arguments, _overlap, conventions
from ._arguments import FORM_COLUMNS
from .angles import AngleCoding, angle_among
from .conventions.weights import four_positive

AnchorForm: TypeAlias = Literal["corners", "centers", "points", "strided", "rotated", "none"]
CodingKind: TypeAlias = Literal["delta", "linear", "distance", "corners", "yolov3", "yolov5"]


@dataclass(frozen=True)
class BoxCoding:
    """The formula by which a head's four numbers, its *deltas*, turn an anchor into a box.

    Most detectors have a constructor of their name, such as :meth:`torchvision`. In those, "+1
    sizes" means ``plus_one``, and "no clamp" means that ``exp`` has no limit.

    Along each axis, for an anchor of centre ``c`` and size ``s``, and with
    ``u = delta * variance + mean`` for the axis's two deltas ``d0`` and ``d1``:

    | kind | centre | size |
    | --- | --- | --- |
    | delta | ``c + u0 * s`` | ``s * exp(u1)`` |
    | linear | ``c + u0 * s`` | ``s * u1`` |
    | yolov3 | ``c + (sigmoid(d0) - 0.5) * variance * stride`` | ``s * exp(u1)`` |
    | yolov5 | as yolov3 | ``s * (sigmoid(d1) * variance)^2`` |

    The other two kinds give a box's two sides directly. They are ``c - u0 * s`` and ``c + u1 * s``
    for ``distance``, and ``c + u0 * s`` and ``c + u1 * s`` for ``corners``.

    Attributes:
        anchor_form: what an anchor's columns are: ``corners`` (x1, y1, x2, y2), ``centers``
            (cx, cy, w, h), ``points`` (x, y; size 1), ``strided`` (cx, cy, w, h, stride x,
            stride y; the YOLO kinds need it), ``rotated`` (cx, cy, w, h, angle) or ``none`` (no
            anchors; centre 0, size 1).
        variances: four positive multipliers for x, y, w, h (or left, top, right, bottom). Two
            stand for the centre and the size.
        kind: the formula.
        means: four numbers added after the variances.
        min_log_size: lower limit on the argument of ``exp``.
        max_log_size: upper limit on it.
        max_shift: limit on how far a centre moves, in the anchors' unit.
        plus_one: the legacy rule that a size is ``x2 - x1 + 1`` and that the last pixel is
            ``width - 1``.
        inclusive_corner: subtract 1 from a decoded x2 and y2, as Detectron does.
        bins: above 1, each delta is the mean bin of a softmax over so many channels (DFL).
        yx: the head gives (y, x, h, w). Anchors and boxes still have x first.
        angle: makes the boxes rotated. Each then takes ``4 * bins + 1`` of the head's values, and
            is (cx, cy, w, h, angle). There are no rotated tubes, and no legacy pixel rules.
    """

    anchor_form: AnchorForm
    variances: Sequence[float]
    kind: CodingKind = "delta"
    means: Sequence[float] | None = None
    min_log_size: float | None = None
    max_log_size: float | None = None
    max_shift: float | None = None
    plus_one: bool = False
    inclusive_corner: bool = False
    bins: int = 1
    yx: bool = False
    angle: AngleCoding | None = None
    op_arguments: tuple[Any, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.anchor_form not in FORM_COLUMNS:
            raise ValueError(
                f"anchor_form must be one of {list(FORM_COLUMNS)}, got {self.anchor_form!r}"
            )
        if self.angle is not None:
            _arguments.of_type(self.angle, AngleCoding, "angle")
        arguments = {  # in the order of the ops' schemas
            "anchor_form": self.anchor_form,
            "variances": four_positive(self.variances, "variances"),
            "kind": self.kind,
            "means": None if self.means is None else _arguments.reals(self.means, "means"),
            "min_log_size": _arguments.optional_real(self.min_log_size, "min_log_size"),
            "max_log_size": _arguments.optional_real(self.max_log_size, "max_log_size"),
            "max_shift": _arguments.optional_real(self.max_shift, "max_shift"),
            "plus_one": bool(self.plus_one),
            "inclusive_corner": bool(self.inclusive_corner),
            "bins": _arguments.integer(self.bins, "bins"),
            "yx": bool(self.yx),
        }
        for name, value in arguments.items():
            object.__setattr__(self, name, value)
        object.__setattr__(self, "op_arguments", tuple(arguments.values()))

    @property
    def columns(self) -> int:
        """How many values a decoded box has."""
        return 4 if self.angle is None else 5

    @property
    def channels(self) -> int:
        """How many of the head's values make one box."""
        return 4 * self.bins + (self.angle is not None)

    ssd = classmethod(conventions.ssd.ssd_coding)
    caffe = classmethod(conventions.ssd.caffe_coding)
    blazeface = classmethod(conventions.faces.blazeface_coding)
    torchvision = classmethod(conventions.torchvision.torchvision_coding)
    py_faster_rcnn = classmethod(conventions.detectron.py_faster_rcnn_coding)
    detectron = classmethod(conventions.detectron.detectron_coding)
    detect_and_track = classmethod(conventions.detectron.detect_and_track_coding)
    detectron2 = classmethod(conventions.detectron.detectron2_coding)
    detectron2_rotated = classmethod(conventions.detectron.detectron2_rotated_coding)
    mmdetection = classmethod(conventions.mmdetection.mmdetection_coding)
    mmrotate = classmethod(conventions.mmrotate.mmrotate_coding)
    mmrotate_distance = classmethod(conventions.mmrotate.mmrotate_distance_coding)
    efficientdet = classmethod(conventions.efficientdet.efficientdet_coding)
    yolov3 = classmethod(conventions.yolo.yolov3_coding)
    yolov5 = classmethod(conventions.yolo.yolov5_coding)
    yolox = classmethod(conventions.yolo.yolox_coding)
    yolo_obb = classmethod(conventions.yolo.yolo_obb_coding)
    distance = classmethod(conventions.anchor_free.distance_coding)
    decoded = classmethod(conventions.anchor_free.decoded_coding)


def coding_arguments(coding: BoxCoding) -> tuple[Any, ...]:
    """The arguments that stand for ``coding`` in an op's schema, but for those of its angle."""
    if not isinstance(coding, BoxCoding):
        raise TypeError(f"coding must be a BoxCoding, such as BoxCoding.ssd(), got {coding!r}")
    return coding.op_arguments


# The names of those arguments.
CODING_NAMES = tuple(
    [item.name for item in fields(BoxCoding) if item.init and item.name != "angle"]
)


def coding_among(given: Mapping[str, Any]) -> BoxCoding:
    """The coding that an op's arguments stand for."""
    return BoxCoding(**{name: given[name] for name in CODING_NAMES}, angle=angle_among(given))


def checked_anchors(anchors: Tensor, coding: BoxCoding, frames: int | None) -> Tensor:
    if coding.anchor_form == "none":  # the op names that mistake
        return _arguments.tensor(anchors, "anchors")
    if coding.angle is not None and coding.anchor_form == "rotated":
        return _overlap.rows(anchors, "anchors", frames, coding.angle.rotation)
    return _arguments.boxes(anchors, "anchors", frames, coding.anchor_form)
