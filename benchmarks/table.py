"""The terminal's table, in Markdown. A larger ratio is always better."""

import math
from collections.abc import Sequence

from .case import FLOOR, OURS, STOCK
from .result import Result, Verdict

MET, MISSED, FAILED, NOT_RUN, NOT_JUDGED = "met", "MISSED", "FAILED", "not run", "not judged"


def table(results: Sequence[Result]) -> str:
    """A row for each result, then a count and their notes."""
    rows = [_cells(result) for result in results]
    outcomes = [outcome(result) for result in results]
    counts = ", ".join(f"{outcomes.count(kind)} {kind}" for kind in dict.fromkeys(outcomes))
    return "\n\n".join(filter(None, [markdown(rows), f"All rows: {counts}.", notes(results)]))


def markdown(rows: Sequence[dict[str, str]]) -> str:
    """Rows by column title, without the columns that are empty throughout."""
    titles = dict.fromkeys(title for row in rows for title in row)
    columns = [[title, *(row.get(title, "") for row in rows)] for title in titles]
    columns = [column for column in columns if any(column[1:])]
    for column in columns:
        width = max(map(len, column))
        column[:] = [cell.ljust(width) for cell in (column[0], "-" * width, *column[1:])]
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns))


def worst_first(results: Sequence[Result]) -> list[Result]:
    return sorted(results, key=lambda r: 0 if r.failure else r.margin() or math.inf)


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:,.{max(2 - math.floor(math.log10(value)), 0)}f}"


def milliseconds(seconds: float) -> str:
    return f"{figure(seconds * 1000)} ms"


def against(result: Result, peer: str) -> str:
    return f"{figure(result.speed_up(peer))}x {peer}" if peer in result.times else ""


def reached(verdict: Verdict) -> str:
    ratio = "not measured against" if verdict.ratio is None else f"{figure(verdict.ratio)}x"
    return f"{ratio} {verdict.against} (target {verdict.target:.3g}x)"


def all_times(result: Result) -> str:
    """Every contender's, fastest first."""
    order = sorted(result.times, key=result.times.__getitem__)
    return ", ".join(f"{name} {milliseconds(result.times[name])}" for name in order)


def outcome(result: Result) -> str:
    if result.failure:
        return FAILED
    if not result.times:
        return NOT_RUN
    margin = result.margin()
    if margin is not None and margin < 1:
        return MISSED
    judged = result.verdicts and all(verdict.ratio is not None for verdict in result.verdicts)
    return MET if judged else NOT_JUDGED


def _cells(result: Result) -> dict[str, str]:
    """Every row has every title, so that the columns keep their order."""
    times, is_model = result.times, bool(result.outside)
    return {
        "Work": result.name,
        "Input": result.scene,
        "Our time": milliseconds(times[OURS]) if times and not is_model else "",
        "Speed against the usual code": "" if is_model else against(result, result.usual),
        "Against the strongest peer": "" if is_model else against(result, result.strongest()),
        "Share of the floor's speed": f"{result.speed_up(FLOOR):.0%}" if FLOOR in times else "",
        "GPU time": ", ".join(f"{n} {milliseconds(t)}" for n, t in result.gpu_times.items()),
        "Whole call, stock -> accelerated": _gain(times) if is_model else "",
        "Outside the layers": _gain(result.outside) if is_model else "",
        "Host waits": f"{result.waits[STOCK]} -> {result.waits[OURS]}" if is_model else "",
        "Peak memory, MB": " -> ".join(figure(size / 1e6) for size in result.peaks.values()),
        "Speed against the target": "; ".join(map(reached, result.verdicts)),
        "Result": outcome(result),
    }


def _gain(times: dict[str, float]) -> str:
    ratio = figure(times[STOCK] / times[OURS])
    return f"{figure(times[STOCK] * 1000)} -> {milliseconds(times[OURS])}, {ratio}x"


def notes(results: Sequence[Result]) -> str:
    cases: dict[str, list[str]] = {}
    for result in results:
        for note in filter(None, [result.failure, *result.notes]):
            cases.setdefault(note, []).append(result.name)
    return "\n".join(
        f"- {'; '.join(names) if len(names) <= 3 else f'{len(names)} rows'}: {note}."
        for note, names in cases.items()
    )
