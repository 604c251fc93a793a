"""Restates a call, while AOTInductor compiles it, in the arguments that a package can pass.

A package hands an op None for an empty list of tensors or integers, and its own device for any
device. Its JSON has no infinity and no nested list. Under torch 2.10 it turns each dtype into the
next one, so float32 into float64. Exported programs keep the plain call.
"""

import math
import sys
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .._library import ops
from .._ops.ssd_priors import on_the_grid_op

_LOST_WHEN_EMPTY = (torch.ListType.ofTensors(), torch.ListType.ofInts())


def is_compiling() -> bool:
    from torch._inductor.virtualized import V  # slow to import, unless a compiler has run

    return V.aot_compilation


def passable(op: Any, given: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """From all of a call's arguments by name, the ``args`` and ``kwargs`` of an equal call."""
    _refuse_misread_convolutions()
    given = tree_map_only(float, _finite, given)
    if given.get("factors") == []:  # csrc/ops/detections.cpp knows this stand-in
        given["factors"] = [given["scores"][0].new_empty(0, dtype=torch.bool)]
    if given.get("classes") == []:
        given |= {"classes": None, "top_k": 0}
    if given.get("device") == torch.device("cpu"):
        given["device"] = None
    if given.get("dtype") is torch.float32:
        given["dtype"] = None
    for argument in op._schema.arguments:
        may_be_lost = any([kind.isSubtypeOf(argument.type) for kind in _LOST_WHEN_EMPTY])
        if may_be_lost and given[argument.name] == []:
            raise ValueError(
                f"{argument.name} must not be empty, since AOTInductor cannot pass that to {op}"
            )
    return tuple([given.pop(a.name) for a in op._schema.arguments if not a.kwarg_only]), given


def _refuse_misread_convolutions() -> None:
    """Those recorded so far, which are all that an op can see.

    Where a size comes from a tensor's values, torch takes a convolution's result to be contiguous.
    Inductor makes it channels-last on the CPU, and a package then reads it wrongly, with no error.
    """
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    mode: Any = get_proxy_mode()
    if mode is None:  # a dry run
        return
    convolution = torch.ops.aten.convolution.default
    for node in mode.tracer.graph.find_nodes(op="call_function", target=convolution):
        shape = node.args[0].meta["val"].shape
        if any([isinstance(size, torch.SymInt) and not size.node.has_hint() for size in shape]):
            raise ValueError(
                "AOTInductor miscompiles a convolution whose input has a size that depends on "
                f"tensor values, as {list(shape)} does. Export a detector that resizes its images "
                "with a fixed image size, and give a head's regions a fixed number with max_output"
            )


def _finite(value: float) -> float:
    return math.copysign(sys.float_info.max, value) if math.isinf(value) else value


# The ops that are written in Python, which a package lacks, as calls of the C++ ops.
SUBSTITUTES = {ops.ssd_priors.default: on_the_grid_op, ops.ssd_priors.pairs: on_the_grid_op}
