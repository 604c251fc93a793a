"""The originals take their variances or weights in every call, and a coding is slow to make."""

import functools
from collections.abc import Callable, Sequence

import torch

from fastanchors import BoxCoding, _arguments


def cached(
    convention: Callable[..., BoxCoding], values: Sequence[float], *more: object
) -> BoxCoding:
    """``convention(values, *more)``."""
    make = _make if torch.compiler.is_compiling() else _remembered
    return make(convention, _arguments.reals(values, "variances or weights"), *more)


def _make(convention: Callable[..., BoxCoding], *arguments: object) -> BoxCoding:
    return convention(*arguments)


_remembered: Callable[..., BoxCoding] = functools.lru_cache(maxsize=64)(_make)
