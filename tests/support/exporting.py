"""Modules to export, and the way through a saved program."""

import io
import itertools

import torch
from torch._export.serde.schema import Argument
from torch.utils._pytree import tree_leaves

from ..fuzz.calls import valid_call
from . import raw, scenes
from .layouts import map_tensors

SAVES_NESTED_LISTS = "as_float_lists" in Argument.__annotations__  # torch 2.10 does not


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class RawCalls(torch.nn.Module):
    """Makes all of ``calls`` on ``device``, with their tensors as its one input."""

    def __init__(self, calls, device):
        super().__init__()
        self.calls = [c.changed(device=device) if "device" in c.arguments else c for c in calls]
        leaves = tree_leaves([call.arguments for call in calls])
        self.inputs = [
            torch.empty_like(x, device=device, memory_format=torch.contiguous_format).copy_(x)
            for x in map_tensors(torch.detach, leaves)
            if isinstance(x, torch.Tensor)
        ]

    def forward(self, inputs):
        rest = iter(inputs)
        return {
            f"{call.name} {number}": call.op(**map_tensors(lambda _: next(rest), call.arguments))
            for number, call in enumerate(self.calls)
        }


def public_calls(count):
    """So many of the fuzzer's calls of each public op, among those whose results are not empty."""

    def calls(name):
        drawn = (valid_call(scenes.seeded(seed), name) for seed in itertools.count())
        return (call for call in drawn if tree_leaves(call())[0].numel())

    names = [name for name in raw.op_names() if not name.startswith("_")]
    names = [name for name in names if SAVES_NESTED_LISTS or not name.startswith("ssd_priors")]
    return [call for name in names for call in itertools.islice(calls(name), count)]


def free_sizes(inputs):
    """``dynamic_shapes`` that leave every size free which the program does not fix."""
    sizes = torch.export.ShapesCollection()
    for tensor in tree_leaves(inputs):
        sizes[tensor] = [torch.export.Dim.AUTO] * tensor.dim()
    return sizes


def saved_and_loaded(module, inputs, dynamic_shapes=None, strict=False):
    file = io.BytesIO()
    program = torch.export.export(module, inputs, dynamic_shapes=dynamic_shapes, strict=strict)
    torch.export.save(program, file)
    return torch.export.load(file)
