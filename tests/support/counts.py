"""What the CPU kernels report through ``Runtime::count``: the ways they took, and their work."""

import collections
import contextlib

from fastanchors._library import native


@contextlib.contextmanager
def counting():
    """Yields a ``Counter`` that holds the block's totals once it has ended."""
    totals = collections.Counter()
    native.start_counting()
    try:
        yield totals
    finally:
        totals.update(native.stop_counting())


def counted(function, /, *args, **kwargs):
    """The function's result, and its totals."""
    with counting() as totals:
        result = function(*args, **kwargs)
    return result, totals
