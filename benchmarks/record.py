"""Suites' results with the machine that gave them, as JSON."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeAlias

from .result import Result, Verdict


@dataclass
class Run:
    """One suite's rows."""

    hardware: str
    versions: str
    results: list[Result]


Record: TypeAlias = dict[str, Run]  # by :func:`key`

PUBLISHED = ("targets", "models", "growth", "threads", "hard", "cuda targets", "cuda models")


def key(suite: str, device: str) -> str:
    return suite if device == "cpu" else f"{device} {suite}"


def load(path: Path) -> Record:
    record = {}
    for suite, run in json.loads(path.read_text()).items():
        rows = [
            row | {"verdicts": [Verdict(**v) for v in row["verdicts"]]} for row in run["results"]
        ]
        record[suite] = Run(run["hardware"], run["versions"], [Result(**row) for row in rows])
    return record


def save(record: Record, path: Path) -> None:
    """With a line for each row, so that a diff shows which were measured again."""
    runs = [
        json.dumps({suite: asdict(run)})[1:-1].replace('{"name": ', '\n {"name": ')
        for suite, run in record.items()
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{\n" + ",\n".join(runs).replace(" \n", "\n") + "\n}\n")
