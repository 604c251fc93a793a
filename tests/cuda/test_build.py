"""The CUDA library as nvcc built it. None of this needs a GPU."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
import torch

import fastanchors

PACKAGE = Path(fastanchors.__file__).parent


def lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture
def library():
    return next(PACKAGE.glob("libfastanchors_cuda.so"), None) or lacking(
        "fastanchors was built without nvcc"
    )


def dump(library, *options):
    from_wheel = Path(sysconfig.get_path("platlib"), "nvidia/cu13/bin")
    tool = shutil.which("cuobjdump", path=f"{from_wheel}:{os.environ['PATH']}")
    if tool is None:
        lacking("cuobjdump is missing: pip install nvidia-cuda-cuobjdump")
    return subprocess.check_output([tool, *options, library], text=True)


def test_it_loads_beside_torch(library):
    if (torch.version.cuda or "").split(".")[0] != fastanchors._native.cuda_major:
        lacking(f"torch {torch.__version__} does not use the CUDA version of nvcc")
    assert fastanchors.build_info().cuda_problem == ""


def test_no_kernel_spills_registers_on_any_architecture_built(library):
    usage = dump(library, "--dump-resource-usage")
    # Spilled registers live on the stack, as do arrays that never got registers.
    stacks = re.findall(r"Function (\S+):\s+REG:\d+ STACK:(\d+)", usage)
    assert len(stacks) == usage.count("Function ") > 30
    assert [(kernel, size) for kernel, size in stacks if size != "0"] == []


def test_every_operation_rounds_as_on_the_cpu(library):
    """The emulator cannot show this, since it computes on the CPU."""
    ptx = dump(library, "--dump-ptx")
    if ".entry" not in ptx:
        lacking("TORCH_CUDA_ARCH_LIST had no entry with +PTX")
    used = set(re.findall(r"^\s*(?:@\S+\s+)?([a-z][\w.]*\.f(?:32|64))\s", ptx, re.MULTILINE))
    # Without its .rn, ptxas would be free to fuse an operation with the next.
    rounded = {f"{op}.rn.f{n}" for op in ("add", "sub", "mul", "div", "sqrt") for n in (32, 64)}
    assert rounded <= used
    exact = r"(ld|st|mov|selp|setp|neg|abs|min|max|cvt|rcp\.rn)\."
    assert {op for op in used - rounded if not re.match(exact, op) or ".ftz" in op} == set()
