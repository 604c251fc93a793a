"""Reads the per-level arguments of an anchor convention in the shapes that configs give them."""

import math
from typing import Any

from .. import _arguments


def _plain(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def entries(values: Any, name: str, levels: int | None = None) -> list[Any]:
    """One entry per level. A lone number is the only level's."""
    values = _plain(values)
    found = list(values) if _arguments.is_sequence(values) else [values]
    if levels is None and not found:
        raise ValueError(f"{name} must have at least one level, got {values!r}")
    if levels is not None and len(found) != levels:
        raise ValueError(f"{name} must have one entry for each of {levels} levels, got {values!r}")
    return found


def positive(values: Any, name: str, *, may_be_empty: bool = False) -> tuple[float, ...]:
    """Positive finite numbers, from a sequence or from one number."""
    values = _plain(values)
    numbers = _arguments.reals(values if _arguments.is_sequence(values) else [values], name)
    if not (numbers or may_be_empty) or not all([0 < number < math.inf for number in numbers]):
        raise ValueError(f"{name} must hold positive finite numbers, got {values!r}")
    return numbers


def positive_number(value: Any, name: str) -> float:
    return positive(_arguments.real(value, name), name)[0]


def positive_pair(value: Any, name: str) -> tuple[float, ...]:
    """(height, width), from such a pair or from one number for both."""
    return positive(_arguments.pair(value, name), name)


def numbers(values: Any, name: str, levels: int | None = None) -> list[float]:
    return [positive_number(value, name) for value in entries(values, name, levels)]


def pairs(values: Any, name: str, levels: int | None = None) -> list[tuple[float, ...]]:
    return [positive_pair(value, name) for value in entries(values, name, levels)]


def signed_pairs(values: Any, levels: int, name: str) -> tuple[tuple[float, ...], ...]:
    """As :func:`pairs`, but of any sign."""
    found = entries(values, name, levels)
    return tuple([_arguments.reals(_arguments.pair(value, name), name) for value in found])


def lists(
    values: Any, name: str, levels: int, *, may_be_empty: bool = False
) -> list[tuple[float, ...]]:
    """Each level's numbers. A flat list gives one to each level, or all to the only level."""
    values = _plain(values)
    if levels == 1 and _is_flat(values):
        values = [values]
    rows = entries(values, name, levels)
    return [positive(row, name, may_be_empty=may_be_empty) for row in rows]


def shared_lists(
    values: Any, name: str, levels: int, *, may_be_empty: bool = False
) -> list[tuple[float, ...]]:
    """Each level's numbers. A flat list, or a list of one list, serves every level."""
    return lists(shared_entries(values, name, levels), name, levels, may_be_empty=may_be_empty)


def shared_entries(values: Any, name: str, levels: int) -> list[Any]:
    """As :func:`shared_lists`, but each level's entry is left as it was given."""
    values = _plain(values)
    rows = [values] if _is_flat(values) else list(values)
    return entries(rows * levels if len(rows) == 1 else rows, name, levels)


def _is_flat(values: Any) -> bool:
    return not _arguments.is_sequence(values) or not any(
        [_arguments.is_sequence(value) for value in values]
    )
