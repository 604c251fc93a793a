"""Writes figures into docs/performance.md and README.md, and draws docs/speed.svg.

benchmarks/published.json holds all that they show, so one suite can be published by itself.
"""

import argparse
import re
from pathlib import Path

from . import chart
from .case import NOT_SLOWER, OURS
from .record import PUBLISHED, Record, Run, load, save
from .result import Result
from .table import (
    FAILED,
    MET,
    MISSED,
    against,
    markdown,
    milliseconds,
    outcome,
    reached,
    table,
    worst_first,
)

ROOT = Path(__file__).parents[1]

_RECORD = "benchmarks/published.json"
_WORST_ROWS = 8

# What the README calls the cases that it shows. Its table has the first few, its chart all.
HEADLINES = {
    "SSD300 detections": "SSD300 detections, 91 classes",
    "RPN, 1,000 a level": "RPN proposals, 800x1344",
    "RetinaNet detections": "RetinaNet detections, 800x1344",
    "YOLOv8 at 0.001": "YOLOv8 NMS at confidence 0.001",
    "RetinaFace crowd, one call": "RetinaFace on a crowd photo",
    "NMS 1,000": "NMS of 1,000 boxes",
    "NMS 30,000": "NMS of 30,000 boxes",
    "priors, SSD300": "SSD300 priors",
    "anchors, FPN 800x1344": "FPN anchors, 800x1344",
    "decode 8,732": "Decoding 8,732 boxes",
    "top-k": "Top 1,000 of 201,600 scores",
    "match 12 boxes": "Matching 268,569 anchors to 12 boxes",
}
_TABLE_ROWS = 7


def published() -> Record:
    return load(ROOT / _RECORD) if (ROOT / _RECORD).exists() else {}


def publish(new: Record) -> None:
    """The ``new`` suites replace those published before, and the others stay."""
    record = published() | {suite: run for suite, run in new.items() if suite in PUBLISHED}
    record = {suite: record[suite] for suite in PUBLISHED if suite in record}
    save(record, ROOT / _RECORD)
    page = ROOT / "docs/performance.md"
    for suite, run in record.items():
        rows = table(run.results, _shown(suite, run.results))
        _fill(page, suite, f"{rows}\n\nMeasured on {run.hardware}; {run.versions}.")
    _fill(page, "misses", _misses(record))
    if "targets" in new:
        _headlines(record["targets"])


def _shown(suite: str, results: list[Result]) -> list[Result]:
    if suite == "unkind":
        return worst_first(results)[:_WORST_ROWS]
    if suite == "threads":
        return [row for row in results if outcome(row) != MET or _had_to_gain(row)]
    return results


def _had_to_gain(result: Result) -> bool:
    return any(verdict.target != NOT_SLOWER for verdict in result.verdicts)


def _misses(record: Record) -> str:
    rows = [
        {
            "Suite": suite,
            "Work": row.name,
            "Speed against the target": row.failure
            or "; ".join(reached(v) for v in row.verdicts if v.ratio and v.ratio < v.target),
        }
        for suite, run in record.items()
        for row in run.results
        if outcome(row) in (MISSED, FAILED)
    ]
    return markdown(rows) or "No measured row misses its target."


def _headlines(run: Run) -> None:
    compared = {row.name: row for row in run.results if row.strongest()}
    rows = {label: compared[name] for name, label in HEADLINES.items() if name in compared}
    if not rows:
        return
    cells = [
        {
            "Work": label,
            "Our time": milliseconds(row.times[OURS]),
            "Speed against the strongest peer": against(row, row.strongest()),
            "Against the usual code": against(row, row.usual),
        }
        for label, row in list(rows.items())[:_TABLE_ROWS]
    ]
    body = f"{run.hardware}, one thread, on a stream of different inputs:"
    _fill(ROOT / "README.md", "headline", f"{body}\n\n{markdown(cells)}")
    chart.draw(rows, run.hardware, ROOT / "docs/speed.svg")


def _fill(page: Path, name: str, body: str) -> None:
    text = page.read_text()
    block = re.search(f"<!-- {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)
    if block is None:
        raise ValueError(f"{page} has no <!-- {name} --> ... <!-- end --> block")
    page.write_text(f"{text[: block.start(1)]}{body}\n{text[block.end(1) :]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("results", type=Path, help="a file of `python -m benchmarks --json`")
    publish(load(parser.parse_args().results))
