"""Runs csrc/cuda, kernels and launchers, on the CPU. See docs/cuda.md."""

import contextlib
import ctypes
import functools
import os
import shlex
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
COMPILER = "g++"

_FLAGS = "-std=c++17 -O1 -g1 -fPIC -fvisibility=hidden -ffp-contract=off -fno-strict-aliasing"
_WARNINGS = "-Wall -Wno-unknown-pragmas"
_SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"


class Counters(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_int64) for name in ("launches", "waits", "workspace_bytes")),
        ("largest_grid", ctypes.c_int64),
        ("_paths", ctypes.c_char * 512),
    ]

    @property
    def paths(self):
        """The names that the kernels gave to ``announce_path``."""
        return set(self._paths.decode().splitlines())


def build(sanitized):
    """Brings the library up to date, and returns its path."""
    folder = ROOT / "build" / ("emulator-sanitized" if sanitized else "emulator")
    folder.mkdir(parents=True, exist_ok=True)
    tool = f"{COMPILER} {_FLAGS} {_WARNINGS} {_SANITIZERS if sanitized else ''}"
    sources = sorted([*ROOT.glob("csrc/cuda/**/*.cu"), *HERE.glob("*.cpp")])
    headers = shlex.join(
        f"-I{os.path.relpath(p, folder)}" for p in (HERE / "include", ROOT / "csrc")
    )
    lines = [
        f"rule compile\n  command = {tool} {headers} -MD -MF $out.d -x c++ -c $in -o $out",
        "  depfile = $out.d\n  deps = gcc\n  description = $out",
        f"rule link\n  command = {tool} -shared $in -o $out\n  description = $out",
        *(f"build {path.name}.o: compile {os.path.relpath(path, folder)}" for path in sources),
        f"build emulator.so: link {' '.join(f'{path.name}.o' for path in sources)}",
    ]
    (folder / "build.ninja").write_text("\n".join(lines) + "\n")
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    jobs = os.environ.get("MAX_JOBS") or str(os.cpu_count() or 1)
    command = [sys.executable, "-m", "ninja", "--quiet", "-C", folder, "-j", jobs]
    subprocess.run(command, check=True, env=environment)
    return folder / "emulator.so"


def under_sanitizers():
    return hasattr(ctypes.CDLL(None), "__asan_init")


@functools.cache
def load():
    """The library, with sanitizers if this process was started with their runtime."""
    library = ctypes.CDLL(str(build(under_sanitizers())))
    library.emulator_seed(ctypes.c_uint64(int(os.environ.get("FASTANCHORS_EMULATOR_SEED", "0"))))
    return library


@contextlib.contextmanager
def counting(multiprocessors=0):
    """Gives counters that hold, after the block, what its ops did."""
    live = Counters.in_dll(load(), "emulator_counters")
    card = ctypes.c_int.in_dll(load(), "emulator_multiprocessors")
    ctypes.pointer(live)[0] = Counters()
    card.value = multiprocessors
    result = Counters()
    try:
        yield result
    finally:
        card.value = 0
        ctypes.pointer(result)[0] = live


@contextlib.contextmanager
def capturing():
    """Within the block, the stream says that it is capturing a graph."""
    flag = ctypes.c_bool.in_dll(load(), "emulator_capturing")
    flag.value = True
    try:
        yield
    finally:
        flag.value = False
