"""What was built, and what is in use."""

from dataclasses import dataclass
from pathlib import Path

from ._library import cuda_problem, native

cmake_prefix_path = str(Path(__file__).with_name("cmake"))
"""Put this on ``CMAKE_PREFIX_PATH``, and ``find_package(fastanchors)`` finds the libraries."""


@dataclass(frozen=True)
class BuildInfo:
    """The compiled kernels of this install.

    Attributes:
        instruction_set: the CPU kernels in use.
        instruction_sets: those that this processor can run, slowest first.
        compiler: the C++ compiler's version.
        cuda: whether the CUDA kernels are loaded.
        cuda_problem: if they are not, why not and how to get them.
    """

    instruction_set: str
    instruction_sets: tuple[str, ...]
    compiler: str
    cuda: bool
    cuda_problem: str


def build_info() -> BuildInfo:
    """Describes the kernels that calls reach."""
    return BuildInfo(
        instruction_set=native.instruction_set(),
        instruction_sets=tuple(native.instruction_sets()),
        compiler=native.compiler,
        cuda=not cuda_problem,
        cuda_problem=cuda_problem,
    )
