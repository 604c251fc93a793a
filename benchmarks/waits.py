"""Counts, on any device, the steps at which the host would wait for a GPU.

A wait is a read of a tensor that depends on the model's weights or input: ``item``, ``tolist``, a
copy to the host, or any op whose result's shape depends on values. Copies to the GPU do not count.
"""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_INDEXED_WRITES = {"index_put", "index_put_", "_index_put_impl_"}
_READS = {Tensor.tolist, Tensor.numpy, Tensor.__array__}
_GPU_ONE_NMS = 100_000  # values, up to which torchvision's batched_nms has no loop on a GPU


class Waits(TorchDispatchMode):
    """Follows which memory a GPU would hold, and counts the ops that wait for it."""

    def __init__(self, on_device: list[Any]) -> None:
        super().__init__()
        self.count = 0
        self._latest_loop: Any = None
        self._storages: WeakSet[Any] = WeakSet()
        self._hold(on_device)

    def holds(self, values: Any) -> bool:
        return any(storage in self._storages for storage in _storages(values))

    def release(self, tensor: Tensor) -> None:
        self._storages.discard(tensor.untyped_storage())

    def _hold(self, values: Any) -> None:
        self._storages.update(_storages(values))

    def _note_wait(self) -> None:
        """torchvision's loop over classes is one wait where a GPU would make one call instead.

        It is found on the stack, because ``accelerate`` would honour a patch of it.
        """
        for frame, _ in traceback.walk_stack(sys._getframe()):
            is_loop = frame.f_code.co_name == "_batched_nms_vanilla"
            if is_loop and frame.f_locals["boxes"].numel() <= _GPU_ONE_NMS:
                self.count += frame is not self._latest_loop
                self._latest_loop = frame
                return
        self.count += 1

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "aten" and op._can_decompose():  # as it arrives under inference_mode
            with self:
                return op.decompose(*args, **kwargs)
        result = op(*args, **kwargs)
        if self.holds((args, kwargs)):
            if _waits(op, args, kwargs):
                self._note_wait()
            self._hold(result)
        return result


class _Reads(TorchFunctionMode):
    """The reads that reach no op, since a CPU tensor is on the host already."""

    def __init__(self, waits: Waits) -> None:
        super().__init__()
        self._waits = waits

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if (func in _READS or func is Tensor.cpu) and self._waits.holds(args[0]):
            self._waits.count += 1
            if func is Tensor.cpu:
                result = result.clone()
                self._waits.release(result)
        return result


@contextmanager
def count_waits(model: nn.Module, inputs: Any) -> Iterator[Waits]:
    """The result's ``count`` grows within the block."""
    waits = Waits([*model.parameters(), *model.buffers(), inputs])
    with _Reads(waits), waits:
        yield waits


def _waits(op: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    name = op._opname
    given = dict(zip((argument.name for argument in op._schema.arguments), args)) | kwargs
    if op.namespace == "fastanchors":
        can_cap = any(argument.name == "max_output" for argument in op._schema.arguments)
        return name in ("nms", "batched_nms") or (can_cap and given.get("max_output") is None)
    if op.namespace != "aten":
        return "nms" in name
    if name == "index" or name in _INDEXED_WRITES:
        indices = [index for index in given["indices"] if index is not None]
        # One number written through one mask becomes a masked_fill.
        fills = name != "index" and len(indices) == 1 and given["values"].numel() == 1
        return not fills and any(index.dtype in (torch.bool, torch.uint8) for index in indices)
    return bool(_TAGS & set(op.tags)) and given.get("output_size") is None


def _storages(values: Any) -> list[Any]:
    leaves = [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]
    return [leaf.untyped_storage() for leaf in leaves if leaf.layout == torch.strided]
