"""The most memory that a call's tensors hold at once."""

import weakref
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class PeakMemory(TorchDispatchMode):
    """``bytes`` counts the tensors made inside the block. It cannot see a kernel's own scratch."""

    def __init__(self) -> None:
        super().__init__()
        self.bytes = self._held = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = op(*args, **(kwargs or {}))
        known = _storages((args, kwargs))
        for address, storage in _storages(results).items():
            if address not in known:
                self._held += storage.nbytes()
                weakref.finalize(storage, self._release, storage.nbytes())
        self.bytes = max(self.bytes, self._held)
        return results

    def _release(self, size: int) -> None:
        self._held -= size


def _storages(values: Any) -> dict[int, Any]:
    found = [leaf.untyped_storage() for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]
    return {storage.data_ptr(): storage for storage in found}
