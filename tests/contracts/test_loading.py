"""Each way for an install to be broken gives a message that says what is wrong, and the mend."""

import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from fastanchors import _library

CPU_LIBRARY = Path(_library.native.__file__)


@pytest.fixture
def package(tmp_path):
    """A copy of the package with its CPU library alone."""
    skipped = shutil.ignore_patterns("*_cuda.so", "__pycache__")
    return shutil.copytree(CPU_LIBRARY.parent, tmp_path / "fastanchors", ignore=skipped)


def last_error(package, code):
    # -S leaves out an editable install's import hook, which would find the original's libraries.
    path = [str(package.parent), *sys.path]
    command = [sys.executable, "-S", "-c", f"import sys; sys.path[:] = {path}; {code}"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 1, run.stderr
    return run.stderr.splitlines()[-1]


def test_a_folder_without_kernels(package):
    (package / CPU_LIBRARY.name).unlink()
    error = last_error(package, "import fastanchors")
    assert error.startswith(f"ImportError: {package} holds no compiled kernels")
    assert "pip install -e ." in error


def test_kernels_that_do_not_load(package):
    (package / CPU_LIBRARY.name).write_bytes(b"\0" * 1000)
    error = last_error(package, "import fastanchors")
    assert error.startswith("ImportError: fastanchors' kernels did not load")
    assert "invalid ELF header" in error and "pip install --force-reinstall" in error


def test_asking_for_cuda_without_its_kernels_gives_the_reason(package):
    call = "fa.grid_anchors(fa.AnchorGrid.points(8), [2], device='cuda:0')"
    error = last_error(package, f"import fastanchors as fa; {call}")
    assert error.startswith("RuntimeError: fastanchors has no CUDA kernels: ")
    assert "pip install" in error or "Install a CUDA build of torch" in error


def test_a_source_build_of_the_oldest_torch(monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.10.0a0+git1234567"))
    assert _library._load_cpu() is _library.native


def test_the_ops_need_no_python():
    library = CPU_LIBRARY.with_name("libfastanchors.so")
    needed = subprocess.check_output(["nm", "--dynamic", "--undefined-only", library], text=True)
    assert "aoti_torch_empty_strided" in needed and "Py" not in needed


def test_an_old_torch(monkeypatch):
    """As text, 2.9 would come after 2.10."""
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1+cpu"))
    with pytest.raises(ImportError, match=r'found 2\.9\.1\+cpu\. Run `pip install "torch>=2.10"`'):
        _library._load_cpu()


@pytest.mark.parametrize(
    ("built_with", "torch_has", "problem", "mend"),
    [
        ("", "13.0", "built without nvcc", "Put nvcc on PATH"),
        ("13", None, "has no CUDA support", "Install a CUDA build of torch"),
        (
            "13",
            "12.8",
            "built with CUDA 13, but torch uses 12.8",
            "Put the nvcc of CUDA 12 on PATH",
        ),
        ("13", "13.0", "_cuda.so: cannot open shared object file", "Rebuild it"),
    ],
)
def test_unusable_cuda_kernels(monkeypatch, tmp_path, built_with, torch_has, problem, mend):
    native = SimpleNamespace(cuda_major=built_with, __file__=tmp_path / "_cpu.so")
    monkeypatch.setattr(_library, "native", native)
    monkeypatch.setattr(torch.version, "cuda", torch_has)
    reason = _library._load_cuda()
    assert problem in reason and mend in reason
