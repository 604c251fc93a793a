"""The different inputs that a case runs on in turn."""

import math
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ..case import Settings

Scene = TypeVar("Scene")

_BYTES = 48 << 20  # more than the caches of one core hold


def stream(make: Callable[[torch.Generator], Scene], settings: Settings) -> list[Scene]:
    """At least two scenes, and up to ``settings.inputs`` while they would fit in the caches."""
    generator = settings.generator()
    first = make(generator)
    size = sum(leaf.nbytes for leaf in tree_leaves(first) if isinstance(leaf, Tensor))
    count = max(min(math.ceil(_BYTES / size), settings.inputs), 2)
    made = [first, *(make(generator) for _ in range(count - 1))]
    return tree_map_only(Tensor, lambda tensor: tensor.to(settings.device), made)
