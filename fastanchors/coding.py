"""How a head's four numbers and an anchor make a box."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from . import _arguments
from ._level_arguments import positive_number

AnchorForm: TypeAlias = Literal["corners", "centers", "points", "strided", "none"]
CodingKind: TypeAlias = Literal["delta", "linear", "distance", "corners", "yolov3", "yolov5"]

FORM_COLUMNS = {"corners": 4, "centers": 4, "points": 2, "strided": 6, "none": 0}

_MAX_LOG_SIZE = math.log(1000 / 16)
_ONES = (1.0, 1.0, 1.0, 1.0)


@dataclass(frozen=True)
class BoxCoding:
    """A detector's box coding. Prefer the named constructors.

    Along each axis, for an anchor of centre ``c`` and size ``s``, and with
    ``u = delta * variance + mean`` for the axis's two deltas ``d0`` and ``d1``:

    ========== ============================================== ==============================
    kind       centre                                         size
    ========== ============================================== ==============================
    delta      ``c + u0 * s``                                 ``s * exp(u1)``
    linear     ``c + u0 * s``                                 ``s * u1``
    yolov3     ``c + (sigmoid(d0) - 0.5) * variance * stride`` ``s * exp(u1)``
    yolov5     as yolov3                                      ``s * (sigmoid(d1) * variance)^2``
    distance   corners ``c - u0 * s`` and ``c + u1 * s``
    corners    corners ``c + u0 * s`` and ``c + u1 * s``
    ========== ============================================== ==============================

    Attributes:
        anchor_form: what an anchor's columns are: ``corners`` (x1, y1, x2, y2), ``centers``
            (cx, cy, w, h), ``points`` (x, y; size 1), ``strided`` (cx, cy, w, h, stride x,
            stride y; the YOLO kinds need it) or ``none`` (no anchors; centre 0, size 1).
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
    op_arguments: tuple[Any, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.anchor_form not in FORM_COLUMNS:
            raise ValueError(
                f"anchor_form must be one of {list(FORM_COLUMNS)}, got {self.anchor_form!r}"
            )
        arguments = {  # in the order of the ops' schemas
            "anchor_form": self.anchor_form,
            "variances": _four_positive(self.variances, "variances"),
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

    @classmethod
    def ssd(cls, variances: Sequence[float] = (0.1, 0.2)) -> "BoxCoding":
        """SSD, RetinaFace, FaceBoxes and Ultra-Light: centre-form priors, no clamp."""
        return cls("centers", variances)

    @classmethod
    def caffe(cls, variances: Sequence[float] = (0.1, 0.2)) -> "BoxCoding":
        """Caffe SSD's ``CENTER_SIZE``: corner-form priors, no clamp."""
        return cls("corners", variances)

    @classmethod
    def torchvision(
        cls, weights: Sequence[float] = _ONES, max_log_size: float = _MAX_LOG_SIZE
    ) -> "BoxCoding":
        """torchvision's ``BoxCoder``. Box heads and SSD use weights (10, 10, 5, 5)."""
        return cls("corners", _inverse(weights), max_log_size=max_log_size)

    @classmethod
    def detectron2(
        cls, weights: Sequence[float] = _ONES, scale_clamp: float = _MAX_LOG_SIZE
    ) -> "BoxCoding":
        """detectron2's ``Box2BoxTransform``."""
        return cls.torchvision(weights, scale_clamp)

    @classmethod
    def py_faster_rcnn(cls) -> "BoxCoding":
        """py-faster-rcnn: +1 sizes, no clamp."""
        return cls("corners", _ONES, plus_one=True)

    @classmethod
    def detectron(cls, weights: Sequence[float] = _ONES) -> "BoxCoding":
        """Detectron: +1 sizes, taken off x2 and y2 again."""
        return cls(
            "corners",
            _inverse(weights),
            max_log_size=_MAX_LOG_SIZE,
            plus_one=True,
            inclusive_corner=True,
        )

    @classmethod
    def detect_and_track(cls, weights: Sequence[float] = _ONES) -> "BoxCoding":
        """Detect-and-Track: +1 sizes, so zero deltas enlarge x2 and y2 by 1."""
        return cls("corners", _inverse(weights), max_log_size=_MAX_LOG_SIZE, plus_one=True)

    @classmethod
    def mmdetection(
        cls,
        target_means: Sequence[float] = (0.0, 0.0, 0.0, 0.0),
        target_stds: Sequence[float] = _ONES,
        *,
        wh_ratio_clip: float = 16 / 1000,
        ctr_clamp: float | None = None,
    ) -> "BoxCoding":
        """mmdetection's ``DeltaXYWHBBoxCoder``. A ``ctr_clamp`` stands for ``add_ctr_clamp``."""
        limit = abs(math.log(positive_number(wh_ratio_clip, "wh_ratio_clip")))
        return cls(
            "corners",
            _four_positive(target_stds, "target_stds"),
            means=target_means,
            min_log_size=-limit if ctr_clamp is None else None,
            max_log_size=limit,
            max_shift=ctr_clamp,
        )

    @classmethod
    def efficientdet(cls) -> "BoxCoding":
        """EfficientDet: deltas in (y, x, h, w) order, no clamp."""
        return cls("corners", _ONES, yx=True)

    @classmethod
    def blazeface(cls, scale: float = 128.0) -> "BoxCoding":
        """BlazeFace: offsets and sizes in pixels of a ``scale``-wide input, without ``exp``."""
        return cls("centers", [1 / positive_number(scale, "scale")] * 2, "linear")

    @classmethod
    def distance(cls, anchor_form: AnchorForm, bins: int = 1) -> "BoxCoding":
        """Distances to the left, top, right and bottom sides (FCOS, NanoDet, YOLOv8).

        They count in anchor sizes, or in pixels from ``points``.
        """
        return cls(anchor_form, _ONES, "distance", bins=bins)

    @classmethod
    def yolov3(cls, scale_x_y: float = 1.0) -> "BoxCoding":
        """YOLOv3, and YOLOv4 with its ``scale_x_y``."""
        return cls("strided", (positive_number(scale_x_y, "scale_x_y"), 1.0), "yolov3")

    @classmethod
    def yolov5(cls) -> "BoxCoding":
        """YOLOv5 and YOLOv7."""
        return cls("strided", (2.0, 2.0), "yolov5")

    @classmethod
    def yolox(cls) -> "BoxCoding":
        """YOLOX, on square anchors of one stride at each cell's top left corner."""
        return cls("centers", _ONES)

    @classmethod
    def decoded(cls, form: Literal["corners", "centers"] = "corners") -> "BoxCoding":
        """For the engine: the head's values are boxes already, and there are no anchors."""
        if form not in ("corners", "centers"):
            raise ValueError(f"form must be 'corners' or 'centers', got {form!r}")
        return cls("none", _ONES, "corners" if form == "corners" else "linear")


def coding_arguments(coding: BoxCoding) -> tuple[Any, ...]:
    """The arguments that stand for ``coding`` in an op's schema."""
    if not isinstance(coding, BoxCoding):
        raise TypeError(f"coding must be a BoxCoding, such as BoxCoding.ssd(), got {coding!r}")
    return coding.op_arguments


def _four_positive(values: Sequence[float], name: str) -> tuple[float, ...]:
    numbers = _arguments.reals(values, name)
    if len(numbers) not in (2, 4) or not all([0 < number < math.inf for number in numbers]):
        raise ValueError(f"{name} must be 2 or 4 positive finite numbers, got {values!r}")
    return numbers if len(numbers) == 4 else (numbers[0], numbers[0], numbers[1], numbers[1])


def _inverse(weights: Sequence[float]) -> tuple[float, ...]:
    return tuple([1 / weight for weight in _four_positive(weights, "weights")])
