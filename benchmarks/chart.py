"""The README's chart."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from .case import OURS
from .result import Result
from .table import against, milliseconds


def draw(results: dict[str, Result], hardware: str, path: Path) -> None:
    """Under each label, the speed-up over the strongest peer."""
    drawing = Figure(figsize=(8.5, 1.0 + 0.3 * len(results)), layout="constrained")
    axes = drawing.add_subplot(xscale="log")
    for place, result in enumerate(results.values()):
        ratio = result.speed_up(result.strongest())
        axes.barh(place, ratio - 1, 0.7, left=1, color="#2a6fb0")
        label = against(result, result.strongest())
        axes.text(max(ratio, 1) * 1.04, place, label, va="center", fontsize=8.5)
    labels = [f"{label}: {milliseconds(row.times[OURS])}" for label, row in results.items()]
    axes.set_yticks(range(len(results)), labels)
    axes.set_ylim(len(results) - 0.4, -0.6)
    axes.set_xlim(right=axes.get_xlim()[1] * 2)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter("{x:,g}x")
    axes.set_xlabel(
        f"times as fast as the fastest other code, on a logarithmic scale\n{hardware}, one thread"
    )
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    # Without the salt and the missing date, the same results would give another file each time.
    with matplotlib.rc_context({"svg.hashsalt": "fastanchors"}):
        drawing.savefig(path, metadata={"Date": None})
