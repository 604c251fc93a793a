"""Writes a run's figures into docs/performance.md and README.md, and draws docs/speed.svg."""

import argparse
import re
from pathlib import Path

from . import chart
from .case import NOT_SLOWER, OURS, TORCHVISION
from .measure import Result
from .record import Record
from .table import figure, markdown, table, worst_first

_ROOT = Path(__file__).parents[1]
_WORST_ROWS = 8

# What the README calls the cases that it shows. Its table has the first few, its chart all.
HEADLINES = {
    "SSD300 detections": "SSD300 detections, 91 classes",
    "RPN, 1,000 a level": "RPN proposals, 800x1344",
    "RetinaNet detections": "RetinaNet detections, 800x1344",
    "RetinaFace crowd, one call": "RetinaFace on a crowd photo",
    "NMS 1,000": "NMS of 1,000 boxes",
    "NMS 30,000": "NMS of 30,000 boxes",
    "YOLOv8 at 0.001": "YOLOv8 NMS at confidence 0.001",
    "priors, SSD300": "SSD300 priors",
    "anchors, FPN 800x1344": "FPN anchors, 800x1344",
    "decode 8,732": "Decoding 8,732 boxes",
    "top-k": "Top 1,000 of 201,600 scores",
    "match 12 boxes": "Matching 268,569 anchors to 12 boxes",
}
_TABLE_ROWS = 6


def publish(record: Record, root: Path = _ROOT) -> None:
    """Only the record's own suites are rewritten."""
    on_cpu = record.settings.device == "cpu"
    for suite, results in record.suites.items():
        machine = f"{record.hardware}; {record.versions}" if suite == "targets" else record.hardware
        body = f"{table(results, _shown(suite, results))}\n\nOn {machine}."
        _fill(root / "docs/performance.md", suite if on_cpu else f"cuda {suite}", body)
    if on_cpu and "targets" in record.suites:
        timed = {row.name: row for row in record.suites["targets"] if row.times}
        rows = {label: timed[name] for name, label in HEADLINES.items() if name in timed}
        headlines = markdown([_headline(*row) for row in list(rows.items())[:_TABLE_ROWS]])
        _fill(root / "README.md", "headline", f"{record.hardware}, one thread:\n\n{headlines}")
        chart.draw(rows, record.hardware, root / "docs/speed.svg")


def _shown(suite: str, results: list[Result]) -> list[Result]:
    if suite in ("unkind", "wide"):
        return worst_first(results)[:_WORST_ROWS]
    if suite == "threads":
        return [row for row in results if row.failure or not _merely_holds(row)]
    return results


def _merely_holds(result: Result) -> bool:
    """Whether a call had only not to lose on two threads, and did not."""
    return all(v.target == NOT_SLOWER and (v.ratio or 0) >= v.target for v in result.verdicts)


def _headline(label: str, result: Result) -> dict[str, str]:
    others = [f"{figure(result.speed_up(peer))}x {peer}" for peer in result.other_peers()[:1]]
    return {
        "Work": label,
        "Time": f"{figure(result.times[OURS] * 1000)} ms",
        "Against torchvision": f"{figure(result.speed_up(TORCHVISION))}x",
        "Against the fastest other peer": "".join(others),
    }


def _fill(page: Path, name: str, body: str) -> None:
    text = page.read_text()
    block = re.search(f"<!-- {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)
    if block is None:
        raise SystemExit(f"{page} has no <!-- {name} --> ... <!-- end --> block")
    page.write_text(f"{text[: block.start(1)]}{body}\n{text[block.end(1) :]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("results", type=Path, help="a file of `python -m benchmarks --json`")
    publish(Record.load(parser.parse_args().results))
