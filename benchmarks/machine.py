"""The processor, its instruction set and the peers' versions."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

import torch

import fastanchors
from fastanchors._library import native

_PACKAGES = (
    *("torch", "torchvision", "openvino", "onnxruntime", "lsnms", "powerboxes"),
    *("ultralytics", "detectron2", "mmdet"),
)


def hold_to_avx2() -> None:
    """Our kernels and torch's own, if they could do better. torch decides at its first op."""
    if "avx512" in fastanchors.build_info().instruction_sets:
        native.set_instruction_set("avx2")
        os.environ["ATEN_CPU_CAPABILITY"] = "avx2"


def hardware(device: str) -> str:
    if device != "cpu":
        return torch.cuda.get_device_name(device)
    ours = fastanchors.build_info().instruction_set.upper()
    torchs = torch.backends.cpu.get_cpu_capability()
    sets = ours if ours == torchs else f"{ours} for us and {torchs} for torch"
    return f"{_processor()} with {sets}"


def versions() -> str:
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in _PACKAGES}
    return ", ".join(f"{name} {each.version}" for name, each in found.items() if each)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor() or platform.machine()
