"""The emulator catches each bug that planted.cpp can plant."""

import ctypes
import faulthandler
import os
import tempfile

import numpy as np
import pytest

from . import counting, load, under_sanitizers

VALUES = np.arange(128.0)


def reverse(bug):
    """The kernel's output, or None if its launch was refused."""
    out = np.zeros(128)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (VALUES, out)]
    kernel = load().emulator_reverse
    kernel.restype = ctypes.c_bool
    return out if kernel(bug.encode(), *pointers) else None


def add_up(bug, by_ticket=False):
    kernel = load().emulator_add_up
    kernel.restype = ctypes.c_double
    with counting(multiprocessors=4):
        return kernel(bug.encode(), by_ticket, ctypes.c_void_p(VALUES.ctypes.data))


def last_words(bug, kernel=reverse):
    """What a process writes to stderr before the bug ends it."""
    load()
    with tempfile.TemporaryFile("w+") as report:
        if (child := os.fork()) == 0:
            faulthandler.disable()
            os.dup2(report.fileno(), 2)
            kernel(bug)
            os._exit(0)
        assert os.waitpid(child, 0)[1] != 0, "the bug went unnoticed"
        report.seek(0)
        return report.read()


def test_the_kernel_is_right_without_a_bug():
    for _ in range(20):
        assert np.array_equal(reverse(""), VALUES[::-1])


@pytest.mark.parametrize("bug", ["missing barrier", "unwritten workspace"])
def test_a_wrong_result(bug):
    # Garbage can be as small as 1e-300, and then only the 0 among the values shows it.
    for _ in range(20):
        assert not np.array_equal(reverse(bug), VALUES[::-1])


@pytest.mark.parametrize(
    ("bug", "by_ticket"), [("ticket before the work", True), ("missing grid barrier", False)]
)
def test_a_race_between_blocks(bug, by_ticket):
    assert {add_up("", by_ticket) for _ in range(100)} == {VALUES.sum()}
    assert {add_up(bug, by_ticket) for _ in range(100)} != {VALUES.sum()}


@pytest.mark.parametrize(
    ("bug", "message"),
    [("divergent grid", "a grid diverges"), ("blocks not launched together", "cooperative launch")],
)
def test_a_broken_rule_of_the_grid(bug, message):
    assert message in last_words(bug, add_up)


@pytest.mark.parametrize("bug", ["too many threads", "empty grid", "default stream"])
def test_a_refused_launch(bug):
    assert reverse(bug) is None


@pytest.mark.parametrize(
    ("bug", "message"),
    [
        ("divergent barrier", "a block diverges"),
        ("divergent warp", "a warp diverges"),
        ("too much shared memory", "too much shared memory"),
    ],
)
def test_a_broken_rule(bug, message):
    assert message in last_words(bug)


@pytest.mark.skipif(not under_sanitizers(), reason="needs `python -m tests.emulator`")
@pytest.mark.parametrize(
    ("bug", "message"),
    [
        ("shared overrun", "heap-buffer-overflow"),
        ("output overrun", "heap-buffer-overflow"),
        ("workspace overrun", "use-after-poison"),
        ("table left on the host", "use-after-poison"),
        ("host reads the workspace", "use-after-poison"),
    ],
)
def test_a_bad_access(bug, message):
    assert message in last_words(bug)
