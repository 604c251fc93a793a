"""What :func:`fastanchors.detections` may do with its candidates in place of plain NMS."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from . import _arguments, _overlap

Decay: TypeAlias = Literal["linear", "gaussian"]


@dataclass(frozen=True)
class NMS:
    """An ending that is NMS with other choices. As with plain NMS, work stops at the cap.

    Oriented YOLO's is ``NMS("probiou", greedy=False)``.

    Attributes:
        overlap: what ``iou_threshold`` applies to, as in :func:`fastanchors.nms`.
        greedy: if False, removed boxes still remove worse ones.
    """

    overlap: _overlap.Overlap = "iou"
    greedy: bool = True

    def __post_init__(self) -> None:
        _overlap.arguments(self.overlap, None)
        object.__setattr__(self, "greedy", bool(self.greedy))


@dataclass(frozen=True)
class SoftNMS:
    """An ending in which :func:`fastanchors.soft_nms` takes the place of NMS.

    The results have the decayed scores, by which they rank; equals go to the lower anchor, then the
    lower class. Linear decay starts above the call's ``iou_threshold``. Gaussian decay has no
    threshold, so the call may give None.

    Attributes:
        method: how a score decays.
        sigma: the width of Gaussian decay.
        score_threshold: only decayed scores above it are returned. None keeps those of 0 too.
    """

    method: Decay
    sigma: float = 0.5
    score_threshold: float | None = 0.001

    def __post_init__(self) -> None:
        if self.method not in get_args(Decay):
            raise ValueError(f"method must be 'linear' or 'gaussian', got {self.method!r}")
        threshold = _arguments.optional_real(self.score_threshold, "score_threshold")
        object.__setattr__(self, "score_threshold", threshold)
        object.__setattr__(self, "sigma", _arguments.real(self.sigma, "sigma"))


@dataclass(frozen=True)
class LateFactors:
    """An ending in which ``factors`` multiply after the threshold and top-k, and before NMS.

    This is how mmdetection's FCOS and ATSS use centreness. The call's ``score_threshold`` and
    ``top_k`` see the class score alone. NMS, the caps and the results see the combined score, which
    may therefore be below that threshold. A candidate whose combined score is NaN is dropped.

    Attributes:
        score_threshold: only combined scores above it go on to NMS.
        then: soft-NMS on the combined scores, in place of NMS.
    """

    score_threshold: float | None = None
    then: SoftNMS | None = None

    def __post_init__(self) -> None:
        threshold = _arguments.optional_real(self.score_threshold, "score_threshold")
        object.__setattr__(self, "score_threshold", threshold)
        if self.then is not None:
            _arguments.of_type(self.then, SoftNMS, "then")


Ending: TypeAlias = NMS | LateFactors | SoftNMS


def steps_of(ending: Ending | None) -> tuple[LateFactors | None, SoftNMS | None]:
    if isinstance(ending, LateFactors):
        return ending, ending.then
    if isinstance(ending, SoftNMS):
        return None, ending
    if ending is None or isinstance(ending, NMS):
        return None, None
    raise TypeError(f"ending must be None, an NMS, a LateFactors or a SoftNMS, got {ending!r}")
