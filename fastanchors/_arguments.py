"""Turns arguments as users have them into the plain values that the ops take.

A small op takes 2 us and a Python call a twentieth of that, so each function first lets through
what needs no change, without calling another.
"""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.overrides import has_torch_function_unary

Device: TypeAlias = torch.device | str | int | None
Size: TypeAlias = int | Sequence[int]
ImageSizes: TypeAlias = Tensor | Sequence[float] | Sequence[Sequence[float]]

_CPU = torch.device("cpu")
_LISTS = (list, tuple)
_INTEGERS = (int, torch.SymInt)
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)


def is_sequence(value: Any) -> bool:
    """Whether ``value`` is a list, an array or the like, as against one number."""
    if isinstance(value, _NUMBERS):  # torch.compile cannot ask a symbolic number for attributes
        return False
    if isinstance(value, _LISTS) or getattr(value, "ndim", 0) > 0:
        return True
    return isinstance(value, Sequence) and not isinstance(value, (str, bytes))


def integer(value: Any, name: str) -> int:
    """``value`` as an int, if it is a whole number of any type. Symbolic sizes stay symbolic."""
    if isinstance(value, _INTEGERS):
        return value  # type: ignore[return-value]
    if not _is_number(value):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not float(value).is_integer():
        raise ValueError(f"{name} must be a whole number, got {value!r}")
    return int(value)


def optional_integer(value: Any, name: str) -> int | None:
    return value if value is None or type(value) is int else integer(value, name)


def real(value: Any, name: str) -> float:
    if isinstance(value, float):
        return value
    if not _is_number(value):
        raise TypeError(f"{name} must be a number, got {value!r}")
    return float(value)


def optional_real(value: Any, name: str) -> float | None:
    return value if value is None or type(value) is float else real(value, name)


def of_type(value: Any, kind: type, name: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, got {value!r}")


def sequence(values: Any, name: str) -> Iterable[Any]:
    """An array's or a tensor's values come as Python numbers, in one read."""
    if isinstance(values, _LISTS):
        return values
    if not is_sequence(values):
        raise TypeError(f"{name} must be a sequence, got {values!r}")
    return values.tolist() if hasattr(values, "tolist") else values


def reals(values: Any, name: str) -> tuple[float, ...]:
    return tuple([v if type(v) is float else real(v, name) for v in sequence(values, name)])


def integers(values: Any, name: str) -> list[int]:
    return [v if type(v) is int else integer(v, name) for v in sequence(values, name)]


def pair(value: Any, name: str) -> tuple[Any, Any]:
    """(height, width), from such a pair or from one number for both."""
    if not is_sequence(value):
        return value, value
    if len(value) != 2:
        raise ValueError(f"{name} must be a number or a (height, width) pair, got {value!r}")
    return value[0], value[1]


def flat_pairs(values: Any, name: str) -> list[Any]:
    """Height, width, height, width, ... from values that are numbers or pairs."""
    flat: list[Any] = []
    for value in sequence(values, name):
        flat += value if isinstance(value, _LISTS) and len(value) == 2 else pair(value, name)
    return flat


def flat_sizes(sizes: Any, name: str) -> list[int]:
    return integers(flat_pairs(sizes, name), name)


def tensor(value: Any, name: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    return value


def tensor_list(value: Any, name: str) -> list[Tensor]:
    """One tensor per level, from a sequence of tensors or from a single one."""
    levels = list(value) if isinstance(value, _LISTS) else [value]
    for level in levels:
        if not isinstance(level, Tensor):
            tensor(level, name)
    return levels


def image_sizes(sizes: Any) -> tuple[Tensor | None, list[int] | None]:
    """The ops' ``image_info`` and ``image_sizes``, at most one of them set.

    Whole numbers stay numbers, so they may be symbolic. Any others make a tensor on the CPU, whose
    values the op passes on to its kernels.
    """
    if not isinstance(sizes, _LISTS):
        if sizes is None or isinstance(sizes, Tensor):
            return sizes, None
        sizes = sequence(sizes, "image_sizes")
    rows = sizes if len(sizes) == 0 or is_sequence(sizes[0]) else [sizes]
    flat: list[int] = []
    for row in rows:
        if isinstance(row, _LISTS) and len(row) == 2 and type(row[0]) is type(row[1]) is int:
            flat += row
        elif is_sequence(row) and len(row) == 2 and _is_whole(row[0]) and _is_whole(row[1]):
            flat += integers(row, "image_sizes")
        else:
            return _image_info(rows), None
    return None, flat


def device(value: Device) -> torch.device | None:
    """The ops' device, where None is the CPU. They do not see ``with torch.device(...)``."""
    if value is not None:
        chosen = torch.device(value)
        return None if chosen == _CPU else chosen
    # Any other default is a torch function mode, which is far quicker to rule out than to ask.
    if torch.compiler.is_compiling() or has_torch_function_unary(None):
        return torch.empty(0).device  # torch.compile cannot trace get_default_device
    return None


def _is_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS) or (hasattr(value, "__float__") and not is_sequence(value))


def _is_whole(side: Any) -> bool:
    return isinstance(side, _INTEGERS) or real(side, "image_sizes").is_integer()


def _image_info(rows: Any) -> Tensor:
    table = [reals(row, "each row of image_sizes") for row in rows]
    if len({len(row) for row in table}) > 1:
        raise ValueError(f"image_sizes must have rows of one length, got {rows!r}")
    return torch.tensor(table, dtype=torch.float64, device=_CPU)
