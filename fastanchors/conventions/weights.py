"""What the box codings share."""

import math
from collections.abc import Sequence

from .. import _arguments

MAX_LOG_SIZE = math.log(1000 / 16)
ONES = (1.0, 1.0, 1.0, 1.0)


def four_positive(values: Sequence[float], name: str) -> tuple[float, ...]:
    numbers = _arguments.reals(values, name)
    if len(numbers) not in (2, 4) or not all([0 < number < math.inf for number in numbers]):
        raise ValueError(f"{name} must be 2 or 4 positive finite numbers, got {values!r}")
    return numbers if len(numbers) == 4 else (numbers[0], numbers[0], numbers[1], numbers[1])


def five_positive(values: Sequence[float], name: str) -> tuple[float, ...]:
    """For a rotated coding, whose fifth number is the angle's."""
    numbers = _arguments.reals(values, name)
    if len(numbers) != 5 or not all([0 < number < math.inf for number in numbers]):
        raise ValueError(f"{name} must be 5 positive finite numbers, got {values!r}")
    return numbers


def inverse(weights: Sequence[float]) -> tuple[float, ...]:
    return tuple([1 / weight for weight in four_positive(weights, "weights")])
