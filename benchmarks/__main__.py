"""Times fastanchors beside its peers and prints the table of ratios.

The exit status is non-zero if a case fails or its results disagree, but not if a target is missed.
"""

import argparse
import re
import sys
import traceback
from pathlib import Path

import torch

from .case import Case, Settings
from .cases import SUITES, suite_cases
from .measure import Result, measure
from .record import Record
from .table import table, worst_first


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.threads < 1 or not options.seconds > 0:
        parser.error("--threads and --seconds must be positive")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and torch sees none")
    if options.docs and (options.k.pattern or options.ours_only or options.threads > 1):
        parser.error("--docs takes whole suites, with their peers, on one thread")
    settings = Settings(
        options.device, options.threads, options.seed, options.ours_only, options.seconds
    )
    chosen = {
        suite: cases
        for suite in (SUITES if "all" in options.suite else options.suite)
        if (cases := [c for c in suite_cases(suite, settings) if options.k.search(c.name)])
    }
    if not chosen:
        parser.error(f"no case of {', '.join(options.suite)} matches {options.k.pattern!r}")
    if options.list:
        print("\n".join(f"{s}: {case.name}" for s, cases in chosen.items() for case in cases))
        return 0
    if options.docs:
        from .report import publish  # it alone needs matplotlib
    record = Record.begin(settings)
    print(record.heading())
    for suite, cases in chosen.items():
        results = [_run(case, settings) for case in cases]
        record.suites[suite] = worst_first(results) if suite == "wide" else results
        print(f"\n{suite}\n\n{table(record.suites[suite])}", flush=True)
        if options.json:
            record.save(options.json)
    failed = any(result.failure for results in record.suites.values() for result in results)
    if options.docs:
        publish(record)
    return int(failed)


def _run(case: Case, settings: Settings) -> Result:
    """An error in one case must not cost the run the others' results."""
    print(f"... {case.name}", file=sys.stderr, flush=True)
    try:
        return measure(case, settings)[0]
    except Exception as error:
        traceback.print_exc()
        return Result(case.name, failure=repr(error))


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"not a regular expression: {error}") from error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("-k", type=_pattern, default="", metavar="PATTERN", help="a regex for the cases' names")
    add("--suite", nargs="+", choices=[*SUITES, "all"], default=["targets"])
    add("--threads", type=int, default=1, help="for every runtime (default: 1)")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--seed", type=int, default=0, help="of the scenes, and of the wide suite's shapes")
    add("--seconds", type=float, default=Settings.seconds, help="of timing per contender")
    add("--json", type=Path, metavar="FILE", help="also write the results there")
    add("--docs", action="store_true", help="write the figures and the chart into the docs")
    add("--ours-only", action="store_true", help="skip the peers, the reference and their checks")
    add("--list", action="store_true", help="name the cases without running them")
    return parser


if __name__ == "__main__":
    sys.exit(main())
