"""The sets of kernels that a test can run on."""

import contextlib
import ctypes
import functools
import importlib
from dataclasses import dataclass

import torch

from fastanchors._library import native


@dataclass(frozen=True)
class Backend:
    """An instruction set, ``cuda`` or ``emulator``, and torch's thread count."""

    name: str
    threads: int = 1

    def __str__(self):
        return self.name if self.threads == 1 else f"{self.name}-{self.threads}threads"

    @property
    def device(self):
        return torch.device("cuda", 0) if self.name == "cuda" else torch.device("cpu")

    def install(self):
        torch.set_num_threads(self.threads)
        if self.name == "emulator":
            native.set_cpu_backend(_emulator_address())
        elif self.name != "cuda":
            native.set_instruction_set(self.name)


BASELINE = Backend(native.instruction_sets()[0])
CPU_BACKENDS = [*map(Backend, native.instruction_sets()), Backend(native.instruction_sets()[-1], 2)]
CUDA = Backend("cuda")
EMULATOR = Backend("emulator")

_installed = []


@contextlib.contextmanager
def use(backend):
    """Sends calls to ``backend``, and yields its device. Uses may nest."""
    if _installed and _installed[-1] == EMULATOR:
        before = EMULATOR
    else:
        before = Backend(native.instruction_set(), torch.get_num_threads())
    _installed.append(backend)
    try:
        backend.install()
        yield backend.device
    finally:
        _installed.pop()
        before.install()


@functools.cache
def _emulator_address():
    entry = importlib.import_module("tests.emulator").load().fastanchors_cuda_backend
    entry.restype = ctypes.c_void_p
    return entry()
