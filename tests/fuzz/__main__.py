"""Fuzzes torch.ops.fastanchors on the CPU: each call must give the reference's answer or a clear
error. A failure or a crash names its round; `--seed S --first-round R --cases 1` repeats it."""

import argparse
import collections
import itertools
import multiprocessing
import sys
import time
import traceback

from . import sanitize

MOST_FAILURES = 10


def fuzz(cases, seed, current_round):
    # Imported late, so that the process that only starts the sanitized one needs no kernels.
    from .runner import run_round

    outcomes = collections.Counter()
    start = time.process_time()
    for number in itertools.count(current_round.value):
        if outcomes.total() >= cases or outcomes["failed"] == MOST_FAILURES:
            break
        if number % 5000 == 0:
            print(f"round {number}: {outcomes.total():,} cases", flush=True)
        current_round.value = number
        try:
            outcomes += run_round(seed, number)
        except AssertionError:
            traceback.print_exc()
            outcomes["failed"] += 1
    for outcome, count in outcomes.most_common():
        print(f"{count:>10,} {outcome}")
    rate = outcomes.total() / (time.process_time() - start)
    print(f"{outcomes.total():>10,} cases, {rate:,.0f} per second of CPU time")
    sys.exit(outcomes["failed"] > 0)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--cases", type=int, default=20_000, help="stop after so many calls")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first-round", type=int, default=0)
    parser.add_argument(
        "--sanitize", action="store_true", help="build with ASan and UBSan in build/, and run that"
    )
    options = parser.parse_args()
    if options.sanitize:
        passed_on = [f"--cases={options.cases}", f"--seed={options.seed}"]
        return sanitize.run("tests.fuzz", *passed_on, f"--first-round={options.first_round}")

    # In a child, so that this process can tell where one crashed.
    fork = multiprocessing.get_context("fork")
    current_round = fork.RawValue("q", options.first_round)
    child = fork.Process(target=fuzz, args=(options.cases, options.seed, current_round))
    child.start()
    child.join()
    if child.exitcode < 0:
        return f"seed {options.seed}, round {current_round.value}: signal {-child.exitcode}"
    return child.exitcode


if __name__ == "__main__":
    sys.exit(main())
