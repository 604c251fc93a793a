"""These tests skip without mmdetection, but fail in CI. scripts/test-mmcv refuses a stand-in."""

import os

import pytest

from benchmarks.frameworks import _mmcv

_NEEDS_OWN_KERNELS = os.environ.get("FASTANCHORS_REQUIRE") == "mmcv"

if not (_NEEDS_OWN_KERNELS or os.environ.get("CI")):
    pytest.importorskip("mmcv")
OWN_KERNELS = _mmcv.load()
assert OWN_KERNELS or not _NEEDS_OWN_KERNELS, "mmcv has no kernels of its own here"
