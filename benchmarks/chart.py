"""The README's chart."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from .case import OURS, TORCHVISION
from .measure import Result
from .table import figure

_BLUE, _ORANGE = "#2a6fb0", "#e39a3b"
_BAR = 0.38  # of the distance between cases


def draw(results: dict[str, Result], hardware: str, path: Path) -> None:
    """Under each label, the speed-up over torchvision and over the fastest other peer."""
    drawing = Figure(figsize=(8.5, 1.2 + 0.42 * len(results)), layout="constrained")
    axes = drawing.add_subplot(xscale="log")
    for place, result in enumerate(results.values()):
        peers = [name for name in (TORCHVISION, *result.other_peers()[:1]) if name in result.peers]
        for slot, peer in enumerate(peers):
            ratio, stock = result.speed_up(peer), peer == TORCHVISION
            height = place + _BAR * (slot - (len(peers) - 1) / 2)
            axes.barh(height, ratio - 1, 0.95 * _BAR, left=1, color=_BLUE if stock else _ORANGE)
            label = f"{figure(ratio)}x" + ("" if stock else f" {peer}")
            axes.text(max(ratio, 1) * 1.05, height, label, va="center", fontsize=8.5)
    labels = [f"{label}: {figure(row.times[OURS] * 1000)} ms" for label, row in results.items()]
    axes.set_yticks(range(len(results)), labels)
    axes.set_ylim(len(results) - 0.4, -0.6)
    axes.set_xlim(right=axes.get_xlim()[1] * 1.6)
    axes.xaxis.set_major_formatter("{x:,g}x")
    axes.set_xlabel(f"times as fast, on a logarithmic scale\n{hardware}, one thread")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    keys = {"against torchvision": _BLUE, "against the fastest other peer": _ORANGE}
    patches = [Patch(color=colour, label=label) for label, colour in keys.items()]
    drawing.legend(handles=patches, loc="outside upper right", ncols=2, frameon=False)
    # Without the salt and the missing date, the same results would give another file each time.
    with matplotlib.rc_context({"svg.hashsalt": "fastanchors"}):
        drawing.savefig(path, metadata={"Date": None})
