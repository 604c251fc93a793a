"""Runs the tests on the emulated CUDA kernels under ASan and UBSan. Takes pytest's arguments."""

import os
import subprocess
import sys

from . import COMPILER, ROOT, build


def runtime(name):
    return subprocess.check_output([COMPILER, f"-print-file-name={name}"], text=True).strip()


build(sanitized=True)
os.chdir(ROOT)
os.environ.update(
    # ASan must come first, and must find the C++ runtime in order to follow exceptions.
    LD_PRELOAD=f"{runtime('libasan.so')} {runtime('libstdc++.so')}",
    # Fresh memory is garbage to its end, so an output that no thread wrote cannot look right.
    ASAN_OPTIONS="detect_leaks=0:detect_stack_use_after_return=0:allocator_may_return_null=1"
    ":max_malloc_fill_size=16777216:malloc_context_size=0:abort_on_error=1",
    UBSAN_OPTIONS="print_stacktrace=1:abort_on_error=1",
)
# A report goes to the real stderr, which pytest would otherwise swallow when the process dies.
command = [sys.executable, "-m", "pytest", "--backend=emulator", "--capture=sys", *sys.argv[1:]]
os.execv(sys.executable, command)
