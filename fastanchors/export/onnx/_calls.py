"""From an op's arguments, as its schema spells them, to those of its form."""

import inspect
import itertools
import math
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from ..._arguments import FORM_COLUMNS
from ..._ops.ssd_priors import pairs
from ..._registration import Function
from ...angles import ANGLE_NAMES
from ...coding import CODING_NAMES, coding_among
from ...grid import AnchorGrid


def refuse(what: str, reason: str) -> NoReturn:
    raise NotImplementedError(
        f"fastanchors cannot export {what} to ONNX, because {reason}. Leave that step out of the "
        "exported model, or use torch.export"
    )


def check(op: Any, given: dict[str, Any]) -> None:
    """Only the kernels check arguments, so the op runs once, on blanks of the example's shapes."""

    def example(value: Any) -> Any:
        if isinstance(value, Tensor):
            fill = math.nan if value.is_floating_point() else 0
            return torch.tensor(fill, dtype=value.dtype).expand(*map(example, value.shape))
        if isinstance(value, torch.device):
            return None
        return value.node.hint if isinstance(value, torch.SymInt) else value

    sizes = [x.shape if isinstance(x, Tensor) else x for x in tree_leaves(given)]
    if not any(isinstance(x, torch.SymInt) and x.node.hint is None for x in tree_leaves(sizes)):
        with _disable_current_modes(), torch.device("cpu"):
            op(**tree_map(example, given))


def for_form(op: Any, form: Function, given: dict[str, Any]) -> dict[str, Any]:
    """Codings and grids become objects, and image sizes one tensor."""
    given = dict(given)
    if "anchor_form" in given:
        given["coding"] = coding_among(given)
        given = {name: given[name] for name in given if name not in CODING_NAMES + ANGLE_NAMES}
    if "cells" in given:
        given["grid"] = _pop_grid(given)
        sizes = given["feature_sizes"]
        given["feature_sizes"] = sizes and pairs(sizes, "feature_sizes")
    if "image_info" in given:
        info, sizes = given.pop("image_info"), given["image_sizes"]
        given["image_sizes"] = info if sizes is None else as_tensor(sizes).view(-1, 2)
    if "dtype" in given:
        given["dtype"] = given["dtype"] or torch.float32

    known = inspect.signature(form).parameters
    defaults = {argument.name: argument.default_value for argument in op._schema.arguments}
    for name, value in given.items():
        if name not in known and (isinstance(value, Tensor) or value != defaults.get(name)):
            refuse(f"{op.name().partition('::')[2]} with {name}={value!r}", "no operator has it")
    return {name: given[name] for name in given if name in known}


def as_tensor(sizes: Sequence[Any]) -> Tensor:
    """``torch.tensor`` would fix a symbolic size at the example's."""
    return torch.cat([torch.full((1,), size, dtype=torch.int64) for size in sizes])


def _pop_grid(given: dict[str, Any]) -> AnchorGrid | None:
    cells, slots, strides, offsets = map(
        given.pop, ("cells", "anchors_per_cell", "strides", "offsets")
    )
    if "coding" in given:
        form, clip = given["coding"].anchor_form, given.pop("clip_anchors")
    else:
        form, clip = given.pop("form"), given.pop("clip")
    if cells is None:
        return None
    frames = given["frames"] if "coding" in given else given.pop("frames")
    rows = zip(*[iter(cells)] * (frames * FORM_COLUMNS[form]))
    levels = [list(itertools.islice(rows, count)) for count in slots]
    return AnchorGrid(levels, pairs(strides, "strides"), pairs(offsets, "offsets"), form, clip)
