"""The kernels without torch, and on processors that this machine lacks, under QEMU."""

import collections
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import setup

from ..fuzz.calls import valid_call
from ..support import raw, scenes
from ..support.parity import assert_identical

HERE = Path(__file__).parent
SEEDS = 100
# Without NumPy, whose own code needs more than QEMU's Nehalem has.
REPLAY = """
import sys
sys.modules["numpy"] = None
import torch, fastanchors
results = [call() for call in torch.load(sys.argv[1], weights_only=False)]
torch.save((fastanchors.build_info().instruction_set, results), sys.argv[1])
"""

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")


def tool(name, package):
    if not shutil.which(name):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{name} is not on PATH; Debian has it in {package}")
    return name


def output_of(sources, machine, instruction_set, compiler, *runner):
    """Builds a program on the kernels, with the flags of the real build, and runs it."""
    ninja = setup.Ninja(setup.SOURCES.parent / "build" / "processors" / machine)
    flags = setup.kernel_flags(machine, instruction_set)
    objects = ninja.compile(sorted(setup.SOURCES.glob("cpu/**/*.cpp")), "cpu", [compiler, *flags])
    objects += ninja.compile(sources, "driver", [compiler, *flags, "-O1"])
    program = ninja.link(sources[0].stem, objects, [compiler, "-static"], [])
    ninja.run()
    return subprocess.check_output([*runner, program, str(SEEDS)], text=True)


def digests(*target):
    output = output_of([HERE / "digests.cpp", *sorted(HERE.glob("calls/*.cpp"))], *target)
    return dict(line.rsplit(" ", 1) for line in output.splitlines())


@pytest.mark.slow
def test_neon_gives_the_bits_of_x86():
    compiler = tool("aarch64-linux-gnu-g++", "g++-aarch64-linux-gnu")
    neon = digests("aarch64", "neon", compiler, tool("qemu-aarch64", "qemu-user"))
    x86 = digests("x86_64", "baseline", "g++")
    assert not [call for call in x86 if neon[call] != x86[call]]

    # Every kernel was called, and few calls gave the same result, as empty ones would.
    results = collections.defaultdict(set)
    for call, digest in x86.items():
        results[call.split()[0]].add(digest)
    table = (setup.SOURCES / "core/backend.h").read_text()
    assert set(results) == set(re.findall(r"X\((\w+), \w+\)", table))
    assert min(map(len, results.values())) > 0.8 * SEEDS


@pytest.mark.slow
def test_greedy_nms_assumes_nothing_about_the_overlap():
    output = output_of([HERE / "other_overlap.cpp"], "x86_64", "baseline", "g++")
    rows = [line.split(",") for line in output.splitlines()]
    assert all(verdict == "same" and int(removed) > 0 for verdict, removed, *_ in rows)
    ways = {way for row in rows for way in row[2:]}
    assert {"greedy: all pairs", "greedy: grid", "greedy: tree", "index: layers by size"} <= ways


@pytest.mark.parametrize(("cpu", "expected"), [("Nehalem", "baseline"), ("Haswell", "avx2")])
@pytest.mark.slow
def test_an_older_processor_gets_kernels_that_it_can_run(cpu, expected, tmp_path):
    """QEMU ends the process at an instruction that the model lacks."""
    calls = [valid_call(scenes.seeded(seed), op) for op in raw.op_names() for seed in range(30)]
    file = tmp_path / "exchange.pt"
    torch.save(calls, file)
    command = [tool("qemu-x86_64", "qemu-user"), "-cpu", cpu, sys.executable, "-c", REPLAY, file]
    subprocess.run(command, cwd=setup.SOURCES.parent, check=True)
    chosen, results = torch.load(file)
    assert chosen == expected
    assert_identical(results, [call() for call in calls])
