"""A copy of the package whose CPU kernels are built with ASan and UBSan.

`python -m tests.fuzz.sanitize pytest -s tests/ops/test_nms.py` runs any module in that copy.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "build" / "sanitized"

_FLAGS = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"


def _build():
    """Brings the copy up to date. Files keep their times, so only what changed is compiled."""
    skipped = shutil.ignore_patterns("*.so", "__pycache__")
    for name in ("csrc", "fastanchors", "tests"):
        shutil.rmtree(FOLDER / name, ignore_errors=True)
        shutil.copytree(ROOT / name, FOLDER / name, ignore=skipped)
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy2(ROOT / name, FOLDER)
    settings = {"CXXFLAGS": f"{_FLAGS} -O1 -g1", "LDFLAGS": _FLAGS, "FASTANCHORS_CUDA": "0"}
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(command, cwd=FOLDER, env=os.environ | settings, check=True)


def run(module, *arguments):
    """Runs a module in the copy, and returns its exit status. The compiler must be GCC."""
    _build()
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    # ASan must load first, and must find the C++ runtime then, to intercept exceptions.
    libraries = [
        subprocess.check_output([*compiler, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    settings = {
        "LD_PRELOAD": " ".join(libraries),
        # Python frees little at exit, and recording a stack for each allocation is slow.
        "ASAN_OPTIONS": "abort_on_error=1:detect_leaks=0:malloc_context_size=0:"
        "quarantine_size_mb=16",
        "UBSAN_OPTIONS": "abort_on_error=1:print_stacktrace=1",
    }
    command = [sys.executable, "-m", module, *arguments]
    return subprocess.call(command, cwd=FOLDER, env=os.environ | settings)


if __name__ == "__main__":
    sys.exit(run(*sys.argv[1:]))
