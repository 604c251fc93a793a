"""The cases under pytest-benchmark, which can save our own times and compare them between commits.

A case fails if its results disagree, never for its speed.
"""

import itertools
from dataclasses import asdict
from typing import Any

import pytest

from .case import Case, Settings
from .measure import measure
from .result import Result


@pytest.mark.benchmark(max_time=Settings.seconds, min_rounds=3)
def test_case(case: Case, benchmark: Any, results: list[Result]) -> None:
    result, work = measure(case, Settings())
    results.append(result)
    assert not result.failure
    if work is None:
        pytest.skip("; ".join(result.notes))
    benchmark.extra_info.update(asdict(result))
    calls = itertools.cycle(work.ours.calls)
    benchmark(lambda: next(calls)())
