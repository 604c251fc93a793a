"""Which releases of ultralytics are taken over.

Its patch releases change results. Checkpoints pin down how a head decodes, and NMS is a standard,
but nothing pins down the assignment or the masks. So in a release after ``CHECKED``, those parts
are taken over only while the source that they stand in for is the same. To move ``CHECKED``, read
what has changed in that source, follow it, and take the new digests from the failing test.
"""

import ast
import functools
import hashlib
import inspect
import re
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import ultralytics

CHECKED = (8, 4, 277)


def release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", ultralytics.__version__)))


def known_release(_: Any) -> str | None:
    if (8, 4, 190) <= release() < (8, 5):
        return None
    return f"ultralytics is {ultralytics.__version__}, not 8.4.190 or a later 8.4"


@dataclass(frozen=True)
class SameSource:
    """The need that these top-level ``names`` of a module are written as in ``CHECKED``."""

    module: ModuleType
    names: tuple[str, ...]
    digest: str

    def __call__(self, _: Any) -> str | None:
        if release() <= CHECKED or digest(self.module, self.names) == self.digest:
            return None
        return (
            f"{self.module.__name__} has changed between {'.'.join(map(str, CHECKED))}, which "
            f"fastanchors follows, and {ultralytics.__version__}"
        )


@functools.cache
def digest(module: ModuleType, names: tuple[str, ...]) -> str | None:
    try:
        source = inspect.getsource(module)
    except OSError:  # as in a frozen application
        return None
    nodes = [node for node in ast.parse(source).body if getattr(node, "name", None) in names]
    text = "\n".join([ast.get_source_segment(source, node) or "" for node in nodes])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def present(owner: Any, *names: str) -> tuple[str, ...]:
    """Those of ``names`` that this release has."""
    return tuple([name for name in names if hasattr(owner, name)])
