"""Times fastanchors beside its peers and prints the table of ratios.

The exit status is non-zero if a case fails or its results disagree, but not if a target is missed.
"""

import argparse
import re
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path

import torch

from . import machine, record
from .case import Case, Settings
from .cases import PUBLISHED, SUITES, suite_cases, threads
from .measure import measure
from .models import Family, measure_family
from .result import Result
from .table import all_times, table, worst_first


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.threads < 1 or not options.seconds > 0:
        parser.error("--threads and --seconds must be positive")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and torch sees none")
    if options.docs and (options.ours_only or options.threads > 1):
        parser.error("--docs takes results with their peers, on one thread")
    if not options.widest:
        machine.hold_to_avx2()
    settings = Settings(
        options.device, options.threads, options.seed, options.ours_only, options.seconds
    )
    prefix = "" if settings.device == "cpu" else "cuda "
    suites = options.suite or (PUBLISHED if options.docs and not prefix else ["targets"])
    hardware, versions = machine.hardware(settings.device), machine.versions()
    known: record.Record = {}
    if options.docs:
        from . import report  # it alone needs matplotlib

        if unpublished := [suite for suite in suites if prefix + suite not in report.BLOCKS]:
            parser.error(f"the docs have no table for {prefix}{unpublished[0]}")
        known = {s: run for s, run in report.published().items() if run.hardware == hardware}
    if not options.list:
        print(f"{hardware}; threads: {settings.threads}; seed: {settings.seed}; {versions}")
    measured: record.Record = {}
    matched = False
    # A suite is listed only when its turn comes, since importing a framework changes the process.
    for suite in (suite for suite in SUITES if suite in suites):
        listed = suite_cases(suite, settings)
        rows = [row for row in listed if options.k.search(row.name)]
        matched = matched or bool(rows)
        if options.list or not rows:
            print("".join(f"{suite}: {row.name}\n" for row in rows), end="")
            continue
        start, key = time.perf_counter(), prefix + suite
        main_table = known["targets"].results if suite == "threads" and "targets" in known else []
        results = [_run(row, settings, main_table) for row in rows]
        shown = worst_first(results) if suite == "wide" else results
        print(f"\n{suite}, in {time.perf_counter() - start:.0f} s\n\n{table(shown)}", flush=True)
        measured[key] = record.Run(hardware, versions, results)
        by_name = {r.name: r for r in [*(known[key].results if key in known else []), *results]}
        merged = [by_name[row.name] for row in listed if row.name in by_name]
        known[key] = record.Run(hardware, versions, merged)
        if options.json:
            record.save(measured, options.json)
        if options.docs:
            report.publish({key: known[key]})
    if not matched:
        parser.error(f"no case of {', '.join(suites)} matches {options.k.pattern!r}")
    return int(any(result.failure for run in measured.values() for result in run.results))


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
