"""Writes figures into docs/performance.md and README.md, and draws docs/speed.svg.

benchmarks/published.json holds all that they show, so one suite can be published by itself.
"""

import argparse
import re
from pathlib import Path

from . import chart, columns
from .case import NOT_SLOWER
from .record import PUBLISHED, Record, Run, load, save
from .result import Result
from .table import MET, markdown, notes, outcome, worst_first

ROOT = Path(__file__).parents[1]

_RECORD = "benchmarks/published.json"
_WORST_ROWS = 8
_TITLES = {
    "targets": "Functions, CPU",
    "models": "Models, CPU",
    "growth": "Growth",
    "threads": "Two threads",
    "hard": "Hard inputs",
    "cuda targets": "Functions, GPU",
    "cuda models": "Models, GPU",
}

# What the README's chart calls the cases that it shows.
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
# The README's table of whole models.
HEADLINE_MODELS = (
    "ultralytics YOLO11n at 0.001",
    "ultralytics YOLO11n-seg at 0.05",
    "torchvision SSDlite",
    "torchvision Faster R-CNN",
    "torchvision Mask R-CNN",
    "mmdetection RTMDet-tiny",
    "detectron2 Mask R-CNN",
)


def published() -> Record:
    return load(ROOT / _RECORD) if (ROOT / _RECORD).exists() else {}


def publish(new: Record) -> None:
    """The ``new`` suites replace those published before, and the others stay."""
    record = published() | {suite: run for suite, run in new.items() if suite in PUBLISHED}
    record = {suite: record[suite] for suite in PUBLISHED if suite in record}
    save(record, ROOT / _RECORD)
    page = ROOT / "docs/performance.md"
    for suite, run in record.items():
        _fill(page, suite, _table(suite, run))
    _fill(page, "misses", _misses(record))
    if record.keys() & {"models", "cuda models"}:
        _fill(ROOT / "README.md", "headline", _headline(record))
    if "targets" in new:
        _draw(record["targets"])


def _table(suite: str, run: Run) -> str:
    rows = [columns.OF_SUITE[suite](row) for row in _shown(suite, run.results) if row.times]
    method = f"Measured on {run.hardware}; {run.versions}."
    return "\n\n".join(filter(None, [markdown(rows), notes(run.results), method]))


def _shown(suite: str, results: list[Result]) -> list[Result]:
    if suite == "hard":
        return worst_first(results)[:_WORST_ROWS]
    if suite == "threads":
        return [row for row in results if outcome(row) != MET or _had_to_gain(row)]
    return results


def _had_to_gain(result: Result) -> bool:
    return any(verdict.target != NOT_SLOWER for verdict in result.verdicts)


def _misses(record: Record) -> str:
    rows = []
    for suite, run in record.items():
        for row in run.results:
            where = {"Table": _TITLES[suite], "Work": row.name}
            if row.failure:
                rows.append(where | {"Measured": row.failure})
            missed = [(v, v.ratio) for v in row.verdicts if v.ratio and v.ratio < v.target]
            rows += [where | columns.miss(*each) for each in missed]
    return markdown(rows) or "No measured row misses its target."


def _headline(record: Record) -> str:
    rows = {name: {"Model": name} for name in HEADLINE_MODELS}
    for run in (record[suite] for suite in ("models", "cuda models") if suite in record):
        for row in (row for row in run.results if row.name in rows and row.times):
            cells = columns.model(row)
            gain = "{Speed-up}, from {Stock} to {Accelerated}".format_map(cells)
            rows[row.name][f"Speed-up on {run.hardware}"] = gain
    return markdown([cells for cells in rows.values() if len(cells) > 1])


def _draw(run: Run) -> None:
    compared = {row.name: row for row in run.results if row.strongest()}
    rows = {label: compared[name] for name, label in HEADLINES.items() if name in compared}
    if rows:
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
