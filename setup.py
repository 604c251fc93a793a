"""Builds the libraries with ninja. It reads torch's headers but never imports torch."""

import importlib.util
import os
import platform
import re
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = Path(__file__).resolve().parent / "csrc"
LIBRARIES = ["libfastanchors", "_native", "libfastanchors_cuda"]

# Slowest first, which is also the link order. Where several objects hold a copy of one inline
# function, the linker keeps the first, so no caller gets code for a newer processor than its own.
AVX2 = ["-mavx2", "-mf16c", "-mbmi", "-mbmi2"]
INSTRUCTION_SETS = {
    "x86_64": {
        "baseline": [],
        "avx2": AVX2,
        "avx512": [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"],
    },
    "aarch64": {"neon": ["-Wno-psabi"]},
}

COMMON = ["-std=c++17", "-DTORCH_TARGET_VERSION=0x020a000000000000", f"-I{SOURCES}"]
# Without contraction, every backend rounds alike.
HOST = ["-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-fno-math-errno"]
NVCC = ["-O3", "--fmad=false", "--expt-relaxed-constexpr", "-DUSE_CUDA"]
# A card runs the code of a lower minor version, but a Jetson only its own. Cards newer than nvcc
# compile the PTX at first use.
DEFAULT_ARCHITECTURES = {
    "x86_64": "7.5 8.0 9.0+PTX 10.0 12.0",
    "aarch64": "7.5 8.0 8.7 9.0+PTX 10.0 10.1 11.0 12.0",
}


class Torch(NamedTuple):
    headers: Path
    libraries: Path


def find_torch() -> Torch | None:
    """pip's isolation hides the user's torch from imports, but its files are still on disk."""
    spec = importlib.util.find_spec("torch")
    roots = [Path(spec.origin).parent] if spec and spec.origin else []
    folders = [sysconfig.get_path("platlib"), *site.getsitepackages(), site.getusersitepackages()]
    for root in roots + [Path(folder, "torch") for folder in folders]:
        # conda keeps them in its prefix, above lib/python3.x/site-packages/torch.
        for home in (root, *root.parents[3:4]) if root.is_dir() else ():
            if (home / "include/torch/csrc/stable/device.h").exists():
                return Torch(home / "include", home / "lib")
    return None


def find_nvcc() -> str | None:
    if os.environ.get("FASTANCHORS_CUDA") == "0":
        return None
    home = os.environ.get("CUDA_HOME")
    return (home and shutil.which("nvcc", path=f"{home}/bin")) or shutil.which("nvcc")


def cuda_major(nvcc: str | None) -> str:
    banner = subprocess.check_output([nvcc, "--version"], text=True) if nvcc else ""
    release = re.search(r"release (\d+)\.", banner)
    return release[1] if release else ""


def default_architectures(nvcc: str) -> str:
    known = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    entries = DEFAULT_ARCHITECTURES[platform.machine()].split()
    return " ".join(entry for entry in entries if "sm_" + re.sub(r"\D", "", entry) in known)


def architecture_flags(nvcc: str) -> list[str]:
    flags = []
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST") or default_architectures(nvcc)
    for entry in listed.replace(";", " ").split():
        parts = re.fullmatch(r"(\d+)\.(\d[a-z]?)(\+PTX)?", entry)
        if not parts:
            sys.exit(f"TORCH_CUDA_ARCH_LIST must hold entries like 8.6 or 9.0+PTX, got {entry!r}")
        number = parts[1] + parts[2]
        targets = ["sm", "compute"] if parts[3] else ["sm"]
        flags += [f"-gencode=arch=compute_{number},code={target}_{number}" for target in targets]
    return flags


def words(variable: str, default: str = "") -> list[str]:
    return shlex.split(os.environ.get(variable) or default)


def kernel_flags(machine: str, instruction_set: str) -> list[str]:
    own = INSTRUCTION_SETS[machine][instruction_set]
    return [*COMMON, *HOST, "-Wall", "-O3", f"-DFA_ISA={instruction_set}", *own]


class Ninja:
    """A ninja file in the making."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.lines = [
            "rule compile\n  command = $tool -MD -MF $out.d -c $in -o $out\n  depfile = $out.d",
            "  deps = gcc\n  description = $out",
            "rule link\n  command = $tool $in -o $out $libraries\n  description = $out",
        ]

    def compile(self, sources: list[Path], group: str, tool: list[str]) -> list[Path]:
        objects = [self.folder / group / f"{s.parent.name}-{s.name}.o" for s in sources]
        for source, target in zip(sources, objects):
            self._add("compile", target, [source], tool=tool)
        return objects

    def link(self, name: str, inputs: list[Path], tool: list[str], libraries: list[str]) -> Path:
        self._add("link", self.folder / name, inputs, tool=tool, libraries=libraries)
        return self.folder / name

    def run(self) -> None:
        (self.folder / "build.ninja").write_text("\n".join(self.lines) + "\n")
        # ninja's own default counts the cores that a container may use, not the host's.
        jobs = [f"-j{count}" for count in words("MAX_JOBS")]
        subprocess.check_call([sys.executable, "-m", "ninja", "-C", self.folder, *jobs])

    def _add(self, rule: str, target: Path, inputs: list[Path], **variables: list[str]) -> None:
        output, *paths = [re.sub(r"([$ :])", r"$\1", str(path)) for path in (target, *inputs)]
        self.lines.append(f"build {output}: {rule} {' '.join(paths)}")
        for name, value in variables.items():
            self.lines.append(f"  {name} = {shlex.join(value).replace('$', '$$')}")


def host_compiler(torch: Torch, *headers: str) -> list[str]:
    folders = [f"-isystem{path}" for path in (*headers, torch.headers)]
    return [*words("CXX", "c++"), *COMMON, *HOST, "-Wall", "-O2", *folders, *words("CXXFLAGS")]


def add_ops(ninja: Ninja, torch: Torch) -> Path:
    """The ops and the CPU kernels. It needs no Python."""
    if sys.platform != "linux" or platform.machine() not in INSTRUCTION_SETS:
        sys.exit(f"fastanchors builds on Linux for x86_64 and aarch64, not {platform.platform()}")
    cxx = words("CXX", "c++")
    objects = ninja.compile(sorted(SOURCES.glob("ops/*.cpp")), "ops", host_compiler(torch))
    for name in INSTRUCTION_SETS[platform.machine()]:
        command = [*cxx, *kernel_flags(platform.machine(), name), *words("CXXFLAGS")]
        objects += ninja.compile(sorted(SOURCES.glob("cpu/**/*.cpp")), name, command)
    libraries = [f"-L{torch.libraries}", "-ltorch_cpu", "-Wl,-soname,libfastanchors.so"]
    return ninja.link("libfastanchors.so", objects, [*cxx, "-shared"], libraries + words("LDFLAGS"))


def add_module(ninja: Ninja, torch: Torch, ops: Path, nvcc: str | None) -> Path:
    import pybind11

    # pybind11 comes first: the copy inside some torch releases refuses stable-ABI builds.
    command = host_compiler(torch, pybind11.get_include(), sysconfig.get_path("include"))
    command.append(f'-DFA_CUDA_MAJOR="{cuda_major(nvcc)}"')
    objects = ninja.compile([SOURCES / "entry/python.cpp"], "entry", command)
    linker = [*words("CXX", "c++"), "-shared"]
    return ninja.link(
        "_native.so", [*objects, ops], linker, ["-Wl,-rpath,$ORIGIN", *words("LDFLAGS")]
    )


def add_cuda(ninja: Ninja, torch: Torch, ops: Path, nvcc: str) -> Path:
    # It must name libtorch_cuda.so, which a CPU-only torch lacks. A stand-in with the one
    # function that it calls does for linking, and is not shipped.
    source = ninja.folder / "stand_in.cpp"
    if not source.exists():
        source.write_text('extern "C" void aoti_torch_get_current_cuda_stream() {}\n')
    linker = [*words("CXX", "c++"), "-shared"]
    stand_in = ninja.link("libtorch_cuda.so", [source], linker, ["-Wl,-soname,libtorch_cuda.so"])
    sources = sorted([*SOURCES.glob("cuda/**/*.cu"), *SOURCES.glob("cuda/*.cpp")])
    flags = [*NVCC, *architecture_flags(nvcc), "-Xcompiler", ",".join(HOST), f"-I{torch.headers}"]
    objects = ninja.compile(sources, "cuda", [nvcc, *COMMON, *flags])
    objects += ninja.compile([SOURCES / "entry/cuda.cpp"], "entry", host_compiler(torch))
    options = ["--no-device-link", "-cudart", "shared", "-Xlinker", "-z,defs,-rpath,$ORIGIN"]
    options += ["-Xlinker", "-soname,libfastanchors_cuda.so"]
    inputs = [*objects, ops, stand_in]
    return ninja.link("libfastanchors_cuda.so", inputs, [nvcc, "-shared"], options)


class BuildWithNinja(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        """Only the Python module has Python's version in its name."""
        if fullname.endswith("_native"):
            return super().get_ext_filename(fullname)
        return fullname.replace(".", os.sep) + ".so"

    def build_extensions(self) -> None:
        torch, nvcc = find_torch(), find_nvcc()
        if torch is None:
            sys.exit("fastanchors builds against torch 2.10 or later, and found none")
        # Not an editable install's temporary folder, so that rebuilds are incremental.
        ninja = Ninja(SOURCES.parent / "build" / "kernels")
        libraries = [ops := add_ops(ninja, torch), add_module(ninja, torch, ops, nvcc)]
        if nvcc:
            libraries.append(add_cuda(ninja, torch, ops, nvcc))
        try:
            ninja.run()
        except subprocess.CalledProcessError:
            way_out = f" If that is {nvcc}, FASTANCHORS_CUDA=0 builds without it." if nvcc else ""
            sys.exit(f"fastanchors did not build: see the compiler's message above.{way_out}")
        targets = [Path(self.get_ext_fullpath(f"fastanchors.{n}")) for n in LIBRARIES]
        targets[0].parent.mkdir(parents=True, exist_ok=True)
        for target in targets:
            target.unlink(missing_ok=True)
        for library, target in zip(libraries, targets):
            shutil.copy(library, target)


def long_description() -> str:
    """The README without its links into the repository, which lead nowhere from a package index."""
    text = (SOURCES.parent / "README.md").read_text(encoding="utf-8")
    target = r"\[([^\]]*)\]\((?!https?:)([^)]*)\)"
    text = re.sub(target, r"\1", re.sub("!" + target, r"*Picture: \1 (`\2`).*", text))
    return text + "\nThe pages and pictures named here are in `docs` of the source distribution.\n"


if __name__ == "__main__":
    setup(
        license="MIT",
        long_description=long_description(),
        long_description_content_type="text/markdown",
        setup_requires=[] if find_torch() else ["torch>=2.10.0.dev0"],
        ext_modules=[
            Extension(f"fastanchors.{name}", [])
            for name in (LIBRARIES if find_nvcc() else LIBRARIES[:-1])
        ],
        cmdclass={"build_ext": BuildWithNinja},
    )
