"""Chooses the cases of `pytest benchmarks`, and ends its report with the table of ratios."""

import pytest

from . import machine
from .case import Settings
from .cases import SUITES, suite_cases
from .result import Result
from .table import table

_RESULTS = pytest.StashKey[list[Result]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    suites = [suite for suite in SUITES if suite != "models"]
    parser.addoption(
        "--suite", action="append", choices=suites, help="benchmark suite (default: targets)"
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    suites = metafunc.config.getoption("suite", None) or ["targets"]
    cases = [case for suite in suites for case in suite_cases(suite, Settings())]
    metafunc.parametrize("case", cases, ids=[case.name for case in cases])


@pytest.fixture
def results(pytestconfig: pytest.Config) -> list[Result]:
    return pytestconfig.stash.setdefault(_RESULTS, [])


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    if rows := config.stash.get(_RESULTS, []):
        terminalreporter.section("ratios")
        terminalreporter.write_line(f"{machine.hardware('cpu')}\n\n{table(rows)}")
