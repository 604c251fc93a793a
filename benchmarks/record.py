"""A run's results with the machine that gave them, as JSON."""

import json
import platform
import re
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path

import torch

import fastanchors

from .case import Settings
from .measure import Result, Verdict

_PACKAGES = ("torch", "torchvision", "openvino", "onnxruntime", "lsnms", "powerboxes")


@dataclass
class Record:
    settings: Settings
    hardware: str
    versions: str
    suites: dict[str, list[Result]]

    @classmethod
    def begin(cls, settings: Settings) -> "Record":
        """An empty record of this machine."""
        if settings.device == "cpu":
            hardware = f"{_processor()}, {fastanchors.build_info().instruction_set} kernels"
        else:
            hardware = torch.cuda.get_device_name(settings.device)
        versions = [
            f"{name} {found.version}"
            for name in _PACKAGES
            if (found := next(iter(metadata.distributions(name=name)), None))
        ]
        return cls(settings, hardware, ", ".join(versions), {})

    @classmethod
    def load(cls, path: Path) -> "Record":
        data = json.loads(path.read_text())
        suites = {
            suite: [
                Result(**{**r, "verdicts": [Verdict(**v) for v in r["verdicts"]]}) for r in rows
            ]
            for suite, rows in data["suites"].items()
        }
        return cls(Settings(**data["settings"]), data["hardware"], data["versions"], suites)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    def heading(self) -> str:
        threads, seed = self.settings.threads, self.settings.seed
        return f"{self.hardware}; threads: {threads}; seed: {seed}; {self.versions}"


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor() or platform.machine()
