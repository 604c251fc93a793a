"""Measurements of a process's memory, each made in a child so that none disturbs another."""

import ctypes
import multiprocessing
import re
import resource
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch


def status(field):
    """A size from /proc/self/status, in bytes."""
    return 1024 * int(re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[1])


def resident():
    """What the process holds, without what malloc keeps for later."""
    ctypes.CDLL(None).malloc_trim(0)
    return status("RssAnon")


def peak_of(function):
    """How far resident memory rises while ``function`` runs."""
    resident()
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    function()
    return status("VmHWM") - before


def cap(extra):
    """From now on, the process cannot map more than ``extra`` further bytes."""
    limit = status("VmSize") + extra
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def in_child(function, *args):
    """Calls a module's function in a forked process on one thread. A crash raises."""
    fork = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(1, fork, torch.set_num_threads, (1,)) as pool:
        return pool.submit(function, *args).result()
