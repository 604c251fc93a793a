"""Writes the tables of docs/performance.md and draws docs/speed.svg from `--json` results."""

import argparse
import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .case import OURS, TORCHVISION
from .measure import Result
from .record import Record
from .table import figure, table

_CHARTED = (
    "priors, SSD300",
    "anchors, FPN 800x1344",
    "decode 8,732",
    "top-k",
    "NMS 1,000",
    "NMS 30,000",
    "RPN, 1,000 a level",
    "SSD300 detections",
    "RetinaNet detections",
    "YOLOv8 at 0.001",
    "RetinaFace crowd, one call",
    "match 12 boxes",
)
_WIDE_ROWS = 15


def fill(page: str, record: Record) -> str:
    """``page`` with each of the record's suites between its pair of markers."""
    for suite, results in record.suites.items():
        name = suite if record.device == "cpu" else f"{record.device} {suite}"
        body = table(results, _WIDE_ROWS if suite == "wide" else None)
        block = re.search(f"<!-- {name} -->\n(.*?)<!-- end -->", page, re.DOTALL)
        if block is None:
            raise SystemExit(f"the page has no <!-- {name} --> ... <!-- end --> block")
        page = f"{page[: block.start(1)]}{record.machine}.\n\n{body}\n{page[block.end(1) :]}"
    return page


def chart(results: list[Result], machine: str) -> Figure:
    """Per case, our speed-up over torchvision and over the fastest other peer."""
    drawing = Figure(figsize=(8.5, 1.3 + 0.42 * len(results)), layout="constrained")
    axes = drawing.add_subplot(xscale="log")
    legend = {}
    for place, result in enumerate(results):
        stock = [name for name in result.peers if name in (TORCHVISION, "torch")]
        others = sorted(set(result.peers) - set(stock), key=result.times.__getitem__)[:1]
        peers = stock + others
        for slot, peer in enumerate(peers):
            ratio = result.times[peer] / result.times[OURS]
            height = place + 0.38 * (slot - (len(peers) - 1) / 2)
            colour = "#2a6fb0" if peer in stock else "#e39a3b"
            bars = axes.barh(height, ratio - 1, 0.36, left=1, color=colour)
            label = f"{figure(ratio)}x" + ("" if peer in stock else f"  {peer}")
            axes.text(max(ratio, 1) * 1.05, height, label, va="center", fontsize=8.5)
            legend["torchvision or torch" if peer in stock else "fastest other peer"] = bars
    names = [f"{result.name}  ({figure(result.times[OURS] * 1000)} ms)" for result in results]
    axes.set_yticks(range(len(results)), names)
    axes.set_ylim(len(results) - 0.4, -0.6)
    axes.set_xlim(right=axes.get_xlim()[1] * 1.6)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel(f"times as fast (logarithmic)\n{machine.split(', seed')[0]}")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    drawing.legend(
        legend.values(), [f"against {key}" for key in legend], loc="outside upper right", ncols=2
    )
    return drawing


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="files of `--json`")
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[1] / "docs")
    options = parser.parse_args()
    page = options.docs / "performance.md"
    for record in map(Record.load, options.results):
        page.write_text(fill(page.read_text(), record))
        timed = {row.name: row for row in record.suites.get("targets", []) if row.times}
        charted = [timed[name] for name in _CHARTED if name in timed and timed[name].peers]
        if record.device == "cpu" and charted:
            # Without these two, each run would change the file's ids and date.
            matplotlib.rcParams["svg.hashsalt"] = "fastanchors"
            drawing = chart(charted, record.machine)
            drawing.savefig(options.docs / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
