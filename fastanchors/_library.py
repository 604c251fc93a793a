"""Loads the compiled libraries, which registers ``torch.ops.fastanchors``."""

import ctypes
import importlib
from pathlib import Path
from typing import Any

import torch

_REINSTALL = "`pip install --force-reinstall --no-deps .` in the fastanchors source folder"


def _load_cpu() -> Any:
    if torch.__version__ < "2.10.0.dev0":  # it compares as a version; source builds say 2.10.0a0
        raise ImportError(
            f"fastanchors needs torch 2.10 or later, found {torch.__version__}. "
            'Run `pip install "torch>=2.10"`.'
        )
    try:
        return importlib.import_module("._native", __package__)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{Path(__file__).parent} holds no compiled kernels for this Python. If that is a "
            "source folder, run `pip install -e .` in it, or start Python elsewhere to use an "
            f"installed copy. Otherwise run {_REINSTALL}."
        ) from error
    except ImportError as error:
        raise ImportError(
            f"fastanchors' kernels did not load under torch {torch.__version__}: {error}. "
            f"Rebuild them with {_REINSTALL}."
        ) from error


def _load_cuda() -> str:
    """Registers the CUDA kernels and returns "", or returns why not and how to get them."""
    if not native.cuda_major:
        return (
            "it was built without nvcc, or with FASTANCHORS_CUDA=0. "
            f"Put nvcc on PATH and run {_REINSTALL}"
        )
    if torch.version.cuda is None:
        return f"torch {torch.__version__} has no CUDA support. Install a CUDA build of torch"
    # Under another major version the library would load, and bring a second CUDA runtime with it.
    major = torch.version.cuda.split(".")[0]
    if native.cuda_major != major:
        return (
            f"it was built with CUDA {native.cuda_major}, but torch uses {torch.version.cuda}. "
            f"Put the nvcc of CUDA {major} on PATH and run {_REINSTALL}"
        )
    try:
        ctypes.CDLL(str(Path(native.__file__).with_name("libfastanchors_cuda.so")))
    except OSError as error:
        return f"its CUDA library did not load: {error}. Rebuild it with {_REINSTALL}"
    return ""


native = _load_cpu()
cuda_problem = _load_cuda()
native.set_cuda_problem(cuda_problem)
ops = torch.ops.fastanchors
