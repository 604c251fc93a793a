"""The benchmarks' cases build, agree with their peers and reach the docs. The clock is a fake."""

import re
import shutil
import sys
from pathlib import Path

import pytest
import torch

import fastanchors
from benchmarks import __main__ as command
from benchmarks import report, scenes, timing
from benchmarks.case import OURS, TORCHVISION, Settings, case
from benchmarks.cases import SUITES, engine, nms, suite_cases
from benchmarks.measure import Result, Verdict, measure
from benchmarks.record import Record

ROOT = Path(__file__).parents[2]
SLOW = re.compile(r"R-CNN|FCOS|^RetinaNet|SSD300, (o|w)|\d\d,\d{3}|2,000|match \d|0\.001|^tube")


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    """We take 1 ms and all others 8. Nothing is compiled, so lsnms counts as absent."""
    monkeypatch.setattr(
        timing, "_interleaved", lambda names, _: {n: 1e-3 if n == OURS else 8e-3 for n in names}
    )
    monkeypatch.setattr(timing, "_POOL_REST", 0)
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    monkeypatch.setitem(sys.modules, "lsnms", None)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def quick_cases():
    """The small targets and models, each function's first wide case, and each unkind scene."""
    listed = {suite: suite_cases(suite, Settings()) for suite in SUITES}
    firsts = {re.split(r" \w+=", row.name)[0]: row for row in reversed(listed["wide"])}
    return [
        *(row for row in listed["targets"] + listed["models"] if not SLOW.search(row.name)),
        *firsts.values(),
        *(row for row in listed["wide"] if re.match(r"nms count=\d+ \(", row.name)),
        *(row for row in listed["unkind"] if row.name.startswith(("NMS 1,000", "top-k"))),
        *(case(kind, engine.rpn, 50, kind=kind, image=(96, 128)) for kind in scenes.UNKIND_HEADS),
        listed["threads"][0],
    ]


@pytest.mark.parametrize("row", quick_cases(), ids=lambda row: row.name)
def test_a_case_agrees_with_its_peers(row):
    result, work = measure(row, Settings())
    assert not result.failure
    if work is None:
        pytest.skip(result.notes[0])
    assert result.peers
    assert result.margin() is not None


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("suite", SUITES)
def test_names_are_distinct(suite, device):
    names = [row.name for row in suite_cases(suite, Settings(device))]
    assert len(set(names)) == len(names)


def test_a_wrong_result_is_not_timed(monkeypatch):
    right = fastanchors.nms
    monkeypatch.setattr(fastanchors, "nms", lambda *arguments: right(*arguments)[:-2])
    result, _ = measure(case("NMS", nms.nms, 1000), Settings())
    assert f"agrees with {TORCHVISION}" in result.failure
    assert not result.times


def test_the_command_judges_targets_and_names_what_is_absent(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("FASTANCHORS_DATA", str(tmp_path))
    arguments = ["-k", "priors|NMS 100$|NanoDet, 4 photos$", "--json", str(tmp_path / "run.json")]
    monkeypatch.setattr(sys, "argv", ["benchmarks", *arguments])
    assert command.main() == 0
    printed = capsys.readouterr().out
    assert re.search(r"8\.00x torchvision \(40\) *\| MISSED", printed)
    assert re.search(r"8\.00x torchvision \(6\) *\| met", printed)
    assert "1 MISSED, 1 met, 1 not run" in printed
    assert "lsnms not run" in printed
    assert Record.load(tmp_path / "run.json").suites["targets"][0].margin() == 8 / 40


def test_every_suite_and_headline_reaches_the_docs(tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs", ignore=shutil.ignore_patterns("*.svg"))
    shutil.copy(ROOT / "README.md", tmp_path)
    times = {OURS: 1e-3, TORCHVISION: 0.777, "Slow": 0.5, "Quick": 0.123}

    def results(suite, settings):
        verdicts = [Verdict(TORCHVISION, 2, 777)]
        rows = suite_cases(suite, settings)
        return [Result(row.name, "", list(times)[1:], times, {}, verdicts) for row in rows]

    for settings, suites in ((Settings(), SUITES), (Settings("cuda"), ["targets"])):
        record = Record(settings, "Chip", "torch 9", {s: results(s, settings) for s in suites})
        report.publish(record, tmp_path)
    page = (tmp_path / "docs/performance.md").read_text()
    blocks = re.findall(r"<!-- [\w ]+ -->\n(.*?)<!-- end -->", page, re.DOTALL)
    assert len(blocks) == len(SUITES) + 1
    assert all("777x" in block and "Quick 123" in block and "Slow" not in block for block in blocks)
    assert re.search(r"1\.00 ms *\| 777x *\| 123x Quick", (tmp_path / "README.md").read_text())
    chart = (tmp_path / "docs/speed.svg").read_text()
    assert all(label in chart for label in report.HEADLINES.values())
