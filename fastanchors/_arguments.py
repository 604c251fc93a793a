"""Turns arguments as users have them into the plain values that the ops take.

A small op takes 2 us and a Python call a twentieth of that, so each function first lets through
what needs no change, without calling another.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch._C import _is_tracing
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.overrides import has_torch_function_unary

Device: TypeAlias = torch.device | str | int | None
Size: TypeAlias = int | Sequence[int]
ImageSizes: TypeAlias = Tensor | Sequence[float] | Sequence[Sequence[float]]

FORM_COLUMNS = {"corners": 4, "centers": 4, "points": 2, "strided": 6, "rotated": 5, "none": 0}

_FORMATS = {"corners": "XYXY", "centers": "CXCYWH", "rotated": "CXCYWHR"}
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
    if isinstance(value, _INTEGERS) and not isinstance(value, bool):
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
    if isinstance(values, Tensor):
        refuse_tracing(f"the tensor given as {name} becomes a constant")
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


def boxes(value: Any, name: str, frames: Any = 1, form: str = "corners") -> Tensor:
    """A tensor whose rows are one box in ``form``, or ``frames`` boxes if the caller says so.

    An empty vector, such as ``torch.tensor([])``, is no rows.
    """
    if type(value) is not Tensor:
        check_format(tensor(value, name), name, form)
    shape, columns = value.shape, FORM_COLUMNS[form]
    width = columns * (frames if type(frames) is int else frame_count(frames))
    if len(shape) == 1 and shape[0] == 0:
        return value.view(0, max(width, 0))
    if len(shape) > 1 and shape[-1] != width:
        raise ValueError(
            f"{name} must have {columns} columns for each of frames={frames} frames, got shape "
            f"{list(shape)}. Tubes of T frames need frames=T"
            + (", and rotated boxes need rotation=" if shape[-1] == 5 else "")
        )
    return value


def frame_count(frames: Any) -> int:
    return 1 if frames is None else integer(frames, "frames")


def check_format(value: Tensor, name: str, form: str) -> None:
    """torchvision's ``BoundingBoxes`` say what their columns are."""
    given = getattr(getattr(value, "format", None), "name", None)
    if given is not None and given != (wanted := _FORMATS.get(form, form)):
        raise ValueError(
            f"{name} must be in {wanted} format, got {given}; convert_bounding_box_format in "
            "torchvision.transforms.v2.functional changes it"
        )


def working_dtype(*inputs: Tensor) -> torch.dtype:
    """The precision that the ops compute these inputs in."""
    return torch.float64 if torch.float64 in [value.dtype for value in inputs] else torch.float32


def is_transformed() -> bool:
    """Whether forward mode or a ``torch.func`` transform is on. Neither shows in requires_grad."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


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
        if sizes is None:
            return None, None
        if isinstance(sizes, Tensor):
            _refuse_shapes(sizes)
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


def sizes_among(given: Mapping[str, Any]) -> ImageSizes | None:
    """The inverse of :func:`image_sizes`, on an op's arguments by name."""
    flat = given.get("image_sizes")
    return given.get("image_info") if flat is None else list(zip(flat[::2], flat[1::2]))


def device(value: Device) -> torch.device | None:
    """The ops' device, where None is the CPU. They do not see ``with torch.device(...)``."""
    if value is not None:
        chosen = torch.device(value)
        return None if chosen == _CPU else chosen
    # Any other default is a torch function mode, which is far quicker to rule out than to ask.
    if torch.compiler.is_compiling() or has_torch_function_unary(None):
        return torch.empty(0).device  # torch.compile cannot trace get_default_device
    return None


def refuse_tracing(cause: str) -> None:
    """``torch.jit.trace`` records tensor operations only, and fixes all else as first seen."""
    if not is_compiling() and _is_tracing():
        raise RuntimeError(
            f"torch.jit.trace would give wrong results on new inputs, because {cause}. Use "
            "torch.export"
        )


def refuse_shape(row: Sequence[Any], name: str) -> None:
    """Tells an image's shape from Detectron's (height, width, scale), whose scale is a float."""
    if len(row) != 3:
        return
    height, scale = real(row[0], name), real(row[2], name)
    counted = not (isinstance(row[2], float) or "float" in str(getattr(row[2], "dtype", "")))
    if isinstance(row, torch.Size) or (scale > 2 and counted) or (height <= 4 and scale >= 16):
        raise ValueError(
            f"{name} must be (height, width), got {tuple(row)}, which looks like an image's shape. "
            "Leave out the channels; a third value is a scale, such as 1.0"
        )


def refuse_channels_first(shape: Sequence[Any], name: str) -> None:
    """For the originals that read height and width from the start of an image array's shape."""
    if len(shape) > 2 and shape[0] <= 4 < shape[-1]:
        raise ValueError(
            f"{name} must start with height and width, got {tuple(shape)}, which looks like a "
            "shape with the channels first"
        )


def _is_number(value: Any) -> bool:
    """A bool is none: False does not mean class 0, and a mask is no list of numbers."""
    if isinstance(value, _NUMBERS):
        return not isinstance(value, bool)
    if isinstance(value, Tensor):
        refuse_tracing("a number that is read from a shape or a tensor becomes a constant")
    is_flag = "bool" in str(getattr(value, "dtype", ""))
    return hasattr(value, "__float__") and not is_flag and not is_sequence(value)


def _is_whole(side: Any) -> bool:
    return isinstance(side, _INTEGERS) or real(side, "image_sizes").is_integer()


def _refuse_shapes(sizes: Tensor) -> None:
    if sizes.dim() not in (1, 2) or sizes.shape[-1] != 3:
        return
    if sizes.is_cpu and type(sizes) is Tensor and not is_compiling() and not is_transformed():
        for row in sizes.reshape(-1, 3).tolist():
            refuse_shape(row, "image_sizes")
    elif not sizes.is_floating_point():  # its values cannot be read, or not without a wait
        raise ValueError(
            "image_sizes must be (height, width), got three integers, which may be an image's "
            "shape. Leave out the channels, or give (height, width, scale) as floats"
        )


def _image_info(rows: Any) -> Tensor:
    table = [reals(row, "each row of image_sizes") for row in rows]
    for row in rows:
        refuse_shape(row, "image_sizes")
    if len({len(row) for row in table}) > 1:
        raise ValueError(f"image_sizes must have rows of one length, got {rows!r}")
    return torch.tensor(table, dtype=torch.float64, device=_CPU)
