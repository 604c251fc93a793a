"""What :func:`fastanchors.detections` may do with its candidates in place of plain NMS."""

from dataclasses import dataclass
from typing import TypeAlias

from . import _arguments


@dataclass(frozen=True)
class LateFactors:
    """An ending in which ``factors`` multiply after the threshold and top-k, and before NMS.

    This is how mmdetection's FCOS and ATSS use centreness. The call's ``score_threshold`` and
    ``top_k`` see the class score alone. NMS, the caps and the results see the combined score, which
    may therefore be below that threshold. A candidate whose combined score is NaN is dropped.

    Attributes:
        score_threshold: only combined scores above it go on to NMS.
    """

    score_threshold: float | None = None

    def __post_init__(self) -> None:
        threshold = _arguments.optional_real(self.score_threshold, "score_threshold")
        object.__setattr__(self, "score_threshold", threshold)


Ending: TypeAlias = LateFactors
