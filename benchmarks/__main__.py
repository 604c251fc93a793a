"""Times fastanchors beside its peers and prints the table of ratios.

The exit status is non-zero if a case fails or its results disagree, but not if a target is missed.
"""

import argparse
import contextlib
import re
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path

import torch

from . import machine, record
from .case import Case, Settings
from .cases import SUITES, suite_cases, threads
from .measure import measure
from .models import Family, measure_family
from .result import Result
from .table import all_times, table, worst_first


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    _check(parser, options)
    if not options.widest:
        machine.hold_to_avx2()
    settings = Settings(
        options.device, options.threads, options.seed, options.ours_only, options.seconds
    )
    hardware, versions = machine.hardware(settings.device), machine.versions()
    print(f"{hardware}; threads: {settings.threads}; seed: {settings.seed}; {versions}")
    known: dict[str, list[Result]] = {}
    if options.docs:
        from . import report  # it alone needs matplotlib

        known = {
            s: run.results for s, run in report.published().items() if run.hardware == hardware
        }
    measured: record.Record = {}
    matched = False
    # A suite is listed only when its turn comes, since importing a framework changes the process.
    for suite in _suites(options):
        listed = suite_cases(suite, settings)
        rows = [row for row in listed if options.k.search(row.name)]
        matched = matched or bool(rows)
        if options.list or not rows:
            print("".join(f"{suite}: {row.name}\n" for row in rows), end="")
            continue
        results, interrupted = _run_suite(suite, rows, settings, known.get("targets", []))
        key = record.key(suite, settings.device)
        measured[key] = record.Run(hardware, versions, results)
        # Rows that -k left out keep their figures. Those that an interruption cut off do not.
        kept = [row for row in known.get(key, []) if not options.k.search(row.name)]
        by_name = {row.name: row for row in (*kept, *results)}
        known[key] = [by_name[row.name] for row in listed if row.name in by_name]
        if options.json:
            record.save(measured, options.json)
        if options.docs and results:
            report.publish({key: record.Run(hardware, versions, known[key])})
        if interrupted:
            return 1
    if not matched:
        parser.error(f"no case of {', '.join(_suites(options))} matches {options.k.pattern!r}")
    return int(any(result.failure for run in measured.values() for result in run.results))


def _check(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    if options.threads < 1 or not options.seconds > 0:
        parser.error("--threads and --seconds must be positive")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and torch sees none")
    if options.docs and (options.ours_only or options.threads > 1):
        parser.error("--docs takes results with their peers, on one thread")
    for suite in _suites(options) if options.docs else ():
        if (key := record.key(suite, options.device)) not in record.PUBLISHED:
            parser.error(f"the docs have no table for {key}")


def _suites(options: argparse.Namespace) -> list[str]:
    """In their own order, in which the first table comes before the rows that are held to it."""
    published = [s for s in SUITES if record.key(s, options.device) in record.PUBLISHED]
    usual = published if options.docs else ["targets"]
    return [suite for suite in SUITES if suite in (options.suite or usual)]


def _run_suite(
    suite: str, rows: list[Case | Family], settings: Settings, main_table: list[Result]
) -> tuple[list[Result], bool]:
    """Prints the suite's table. Returns its results, and whether the user interrupted it."""
    start, results = time.perf_counter(), []
    with contextlib.suppress(KeyboardInterrupt):
        for row in rows:
            results.append(_run(row, settings, main_table))
    shown = worst_first(results) if suite == "wide" else results
    print(f"\n{suite}, in {time.perf_counter() - start:.0f} s\n\n{table(shown)}", flush=True)
    return results, len(results) < len(rows)


def _run(row: Case | Family, settings: Settings, main_table: list[Result]) -> Result:
    """A row whose one-thread time is not the ``main_table``'s gets one more try, then no ratio."""
    for _ in range(2):
        result = _measured(row, settings)
        if not (reason := threads.disagreement(result, main_table)):
            return result
    verdicts = [replace(verdict, ratio=None) for verdict in result.verdicts]
    return replace(result, verdicts=verdicts, notes=[*result.notes, reason])


def _measured(row: Case | Family, settings: Settings) -> Result:
    """An error in one case must not cost the run the others' results."""
    start = time.perf_counter()
    print(f"{row.name} ... ", end="", file=sys.stderr, flush=True)
    try:
        result = (
            measure_family(row, settings) if isinstance(row, Family) else measure(row, settings)[0]
        )
    except Exception as error:
        traceback.print_exc()
        result = Result(row.name, failure=f"{type(error).__name__}: {error}".splitlines()[0])
    print(f"{time.perf_counter() - start:.1f} s: {all_times(result)}", file=sys.stderr, flush=True)
    return result


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"not a regular expression: {error}") from error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("-k", type=_pattern, default="", metavar="PATTERN", help="a regex for the cases' names")
    add(
        "--suite", nargs="+", choices=SUITES, help="by default targets, or with --docs all but wide"
    )
    add("--threads", type=int, default=1, help="for every runtime (default: 1)")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--widest", action="store_true", help="use AVX-512 where there is one, not AVX2")
    add("--seed", type=int, default=0, help="of the scenes, and of the wide suite's shapes")
    add("--seconds", type=float, default=Settings.seconds, help="of timing per contender")
    add("--json", type=Path, metavar="FILE", help="also write the results there")
    add("--docs", action="store_true", help="write the figures and the chart into the docs")
    add("--ours-only", action="store_true", help="skip the peers, the reference and their checks")
    add("--list", action="store_true", help="name the cases without running them")
    return parser


if __name__ == "__main__":
    sys.exit(main())
