"""Turns arguments as users have them into the plain values that the ops take."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

Device: TypeAlias = torch.device | str | int | None
Size: TypeAlias = int | Sequence[int]
ImageSizes: TypeAlias = Tensor | Sequence[float] | Sequence[Sequence[float]]


def is_sequence(value: Any) -> bool:
    """Whether ``value`` is a list, a tuple or an array, as against one number."""
    return isinstance(value, (list, tuple, range)) or getattr(value, "ndim", 0) > 0


def integer(value: Any, name: str) -> int:
    """``value`` as an int, if it is a whole number of any type. Symbolic sizes stay symbolic."""
    if isinstance(value, (int, torch.SymInt)):
        return value  # type: ignore[return-value]
    if not hasattr(value, "__float__") or is_sequence(value):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not float(value).is_integer():
        raise ValueError(f"{name} must be a whole number, got {value!r}")
    return int(value)


def optional_integer(value: Any, name: str) -> int | None:
    return None if value is None else integer(value, name)


def real(value: Any, name: str) -> float:
    if isinstance(value, float):
        return value
    if not hasattr(value, "__float__") or is_sequence(value):
        raise TypeError(f"{name} must be a number, got {value!r}")
    return float(value)


def optional_real(value: Any, name: str) -> float | None:
    return None if value is None else real(value, name)


def reals(values: Any, name: str) -> tuple[float, ...]:
    if not is_sequence(values):
        raise TypeError(f"{name} must be a sequence of numbers, got {values!r}")
    return tuple([real(value, name) for value in values])


def pair(value: Any, name: str) -> tuple[Any, Any]:
    """(height, width), from such a pair or from one number for both."""
    if not is_sequence(value):
        return value, value
    if len(value) != 2:
        raise ValueError(f"{name} must be a number or a (height, width) pair, got {value!r}")
    return value[0], value[1]


def flat_sizes(sizes: Iterable[Any], name: str) -> list[int]:
    """Height, width, height, width, ... from sizes that are numbers or pairs."""
    return [integer(side, name) for size in sizes for side in pair(size, name)]


def tensor(value: Any, name: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    return value


def tensor_list(value: Any, name: str) -> list[Tensor]:
    """One tensor per level, from a sequence of tensors or from a single one."""
    if isinstance(value, (list, tuple)):
        return [tensor(level, name) for level in value]
    return [tensor(value, name)]


def image_sizes(sizes: Any, like: Tensor) -> tuple[Tensor | None, list[int] | None]:
    """The ops' ``image_info`` and ``image_sizes``, at most one of them set.

    Whole numbers travel as plain arguments, which costs no copy to the device.
    """
    if sizes is None or isinstance(sizes, Tensor):
        return sizes, None
    if not is_sequence(sizes):
        raise TypeError(f"image_sizes must be (height, width) or one per image, got {sizes!r}")
    rows = sizes if len(sizes) == 0 or is_sequence(sizes[0]) else [sizes]
    values = [value for row in rows for value in row]
    whole = [isinstance(v, (int, torch.SymInt)) or float(v).is_integer() for v in values]
    if all(whole) and all([len(row) == 2 for row in rows]):
        return None, [integer(value, "image_sizes") for value in values]
    table = [reals(row, "image_sizes") for row in rows]
    return torch.tensor(table, dtype=torch.float64, device=like.device), None


def device(value: Device) -> torch.device:
    """The ops do not see ``with torch.device(...)``, so the default is resolved here."""
    return torch.get_default_device() if value is None else torch.device(value)
