"""What the formulas of cell anchors share."""

import math
import struct
from collections.abc import Sequence
from typing import TypeAlias

Numbers: TypeAlias = Sequence[float]
Row: TypeAlias = tuple[float, ...]
Strides: TypeAlias = float | Sequence[float | Sequence[float]]
LevelLists: TypeAlias = Sequence[float] | Sequence[Sequence[float]]


def single(value: float) -> float:
    """``value`` rounded to float32.

    One sum, product, quotient or root of float32 numbers, taken in float64 and passed through
    here, equals the float32 operation.
    """
    return float(struct.unpack("f", struct.pack("f", value))[0])


def single_factors(ratio: float) -> tuple[float, float]:
    """What a height-over-width ratio multiplies the width and the height by, in float32."""
    root = single(math.sqrt(single(ratio)))
    return single(1 / root), root


def corners(width: float, height: float, x: float = 0.0, y: float = 0.0) -> Row:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def divide(first: Sequence[float], second: Sequence[float]) -> tuple[float, float]:
    return first[0] / second[0], first[1] / second[1]


def covering_map(image: Sequence[float], step: Sequence[float]) -> tuple[int, int]:
    return math.ceil(image[0] / step[0]), math.ceil(image[1] / step[1])
