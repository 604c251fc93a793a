"""The table of ratios, in Markdown that also reads well in a terminal."""

import math
from collections.abc import Sequence
from dataclasses import replace

from .case import FLOOR, OURS, REFERENCE, TORCHVISION
from .measure import Result, Verdict

_OWN_COLUMN = (OURS, TORCHVISION, REFERENCE, FLOOR)


def table(results: Sequence[Result], shown: Sequence[Result] | None = None) -> str:
    """A row for each result, then a count and the notes.

    With ``shown``, only those get a row, without the reference and the slower of the other peers.
    """
    rows = [_cells(result) for result in (results if shown is None else map(_brief, shown))]
    verdicts = [_outcome(result) for result in results]
    counts = ", ".join(f"{verdicts.count(kind)} {kind}" for kind in dict.fromkeys(verdicts))
    return "\n".join([markdown(rows), "", f"Times in ms. Cases: {counts}.", *_notes(results)])


def markdown(rows: Sequence[dict[str, str]]) -> str:
    """Rows by column title, without the columns that are empty throughout."""
    titles = list(dict.fromkeys(title for row in rows for title in row))
    columns = [[title, *(row[title] for row in rows)] for title in titles]
    columns = [column for column in columns if any(column[1:])]
    for column in columns:
        width = max(map(len, column))
        column[:] = [cell.ljust(width) for cell in (column[0], "-" * width, *column[1:])]
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns))


def worst_first(results: Sequence[Result]) -> list[Result]:
    return sorted(results, key=lambda r: 0 if r.failure else r.margin() or float("inf"))


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:,.{max(2 - math.floor(math.log10(value)), 0)}f}"


def _brief(result: Result) -> Result:
    hidden = {REFERENCE, *result.other_peers()[1:]} - {v.against for v in result.verdicts}
    return replace(result, times={n: t for n, t in result.times.items() if n not in hidden})


def _cells(result: Result) -> dict[str, str]:
    def ms(name: str) -> str:
        return figure(result.times[name] * 1000) if name in result.times else ""

    others = sorted(set(result.times) - set(_OWN_COLUMN), key=result.times.__getitem__)
    return {
        "case": result.name,
        "scene": result.scene,
        OURS: ms(OURS),
        TORCHVISION: ms(TORCHVISION),
        "others": ", ".join(f"{name} {ms(name)}" for name in others),
        REFERENCE: ms(REFERENCE),
        FLOOR: ms(FLOOR),
        "GPU time": ", ".join(f"{n} {figure(t * 1000)}" for n, t in result.gpu_times.items()),
        "ratio (target)": ", ".join(_ratio(verdict) for verdict in result.verdicts),
        "result": _outcome(result),
    }


def _ratio(verdict: Verdict) -> str:
    ratio = "?" if verdict.ratio is None else f"{figure(verdict.ratio)}x"
    return f"{ratio} {verdict.against} ({verdict.target:.3g})"


def _outcome(result: Result) -> str:
    if result.failure:
        return "FAILED"
    if not result.times:
        return "not run"
    margin = result.margin()
    if margin is not None and margin < 1:
        return "MISSED"
    judged = result.verdicts and all(verdict.ratio is not None for verdict in result.verdicts)
    return "met" if judged else "not judged"


def _notes(results: Sequence[Result]) -> list[str]:
    cases: dict[str, list[str]] = {}
    for result in results:
        for note in filter(None, [result.failure, *result.notes]):
            cases.setdefault(note, []).append(result.name)
    lines = [
        f"- {note} ({'; '.join(names) if len(names) <= 3 else f'{len(names)} cases'})"
        for note, names in cases.items()
    ]
    return ["", *lines] if lines else []
