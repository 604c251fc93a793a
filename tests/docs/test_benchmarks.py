"""The benchmarks' cases build, agree with their peers and reach the docs. The clock is a fake."""

import itertools
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torchvision
from torch import nn

import fastanchors
from benchmarks import __main__ as command
from benchmarks import frameworks, machine, models, record, report, scenes, timing
from benchmarks.case import (
    FLOOR,
    ONE_THREAD,
    OURS,
    STOCK,
    TENTHS,
    TORCHVISION,
    Contender,
    Settings,
    case,
)
from benchmarks.cases import SUITES, assigners, engine, growth, nms, roi_align, suite_cases
from benchmarks.frameworks import torchvision as torchvision_models
from benchmarks.measure import measure
from benchmarks.memory import PeakMemory
from benchmarks.result import Result, Verdict
from benchmarks.waits import count_waits

ROOT = Path(__file__).parents[2]
SHORT = Settings(inputs=2, seconds=1e-3)
SLOW = re.compile(
    r"^RetinaNet|^RoI|^Mask R|\d\d,\d{3}|2,000|match \d|^tube|5 at 0\.001|op by op|batch 8"
    r"|batch 16|loss, 50"
)
CASE_SUITES = [suite for suite in SUITES if suite != "models"]
LABELS = torch.arange(1200) % 7
INTERLEAVED = timing._interleaved


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    """We take 1 ms and all others 8. Nothing is compiled, so lsnms counts as absent."""
    monkeypatch.setattr(
        timing, "_interleaved", lambda names, _: {n: 1e-3 if n == OURS else 8e-3 for n in names}
    )
    monkeypatch.setattr(timing, "_POOL_REST", 0)
    monkeypatch.setattr(timing, "_SLOW", float("inf"))
    monkeypatch.setattr(machine, "hold_to_avx2", lambda: None)
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    monkeypatch.setitem(sys.modules, "lsnms", None)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def pages(tmp_path, monkeypatch):
    """A copy of the docs, with nothing published yet."""
    (tmp_path / "docs").mkdir()
    for page in ("README.md", "docs/performance.md"):
        shutil.copy(ROOT / page, tmp_path / page)
    monkeypatch.setattr(report, "ROOT", tmp_path)
    return tmp_path


def run_command(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["benchmarks", *map(str, arguments)])
    return command.main()


def block(page, name):
    return re.search(f"<!-- {name} -->\n(.*?)<!-- end -->", page.read_text(), re.DOTALL)[1]


def quick_cases():
    """The small targets, each function's first wide case, and each unkind scene."""
    listed = {suite: suite_cases(suite, SHORT) for suite in CASE_SUITES}
    firsts = {re.split(r" \w+=", row.name)[0]: row for row in reversed(listed["wide"])}
    small = {"image": (96, 128)}
    return [
        *(row for row in listed["targets"] if not SLOW.search(row.name)),
        *firsts.values(),
        *(row for row in listed["wide"] if re.match(r"nms count=\d+ \(|.* frames=3", row.name)),
        *(row for row in listed["hard"] if row.name.startswith(("NMS 1,000", "top-k"))),
        *(case(kind, engine.rpn, 50, kind=kind, **small) for kind in scenes.UNKIND_HEADS),
        case("RoIAlign", roi_align.forward, 20, image=(512, 512)),
        case("RoIAlign, backward", roi_align.backward, 60, image=(512, 512)),
        case("RetinaNet", engine.retinanet, **small),
        case("RetinaNet, maps", engine.retinanet, layout=torch.contiguous_format, **small),
        case("task-aligned", assigners.task_aligned, 1, 9),
        case("ultralytics' loss", assigners.yolo_loss, 1, 9),
        case("YOLOX's loss", assigners.mmdetection_loss, "SimOTA", 1, 3),
        case("RTMDet's loss", assigners.mmdetection_loss, "soft labels", 1, 3),
        listed["threads"][0],
    ]


@pytest.mark.parametrize("row", quick_cases(), ids=lambda row: row.name)
def test_a_case_agrees_with_its_peers_on_a_stream(row):
    result, work = measure(row, SHORT)
    assert not result.failure
    if work is None:
        pytest.skip(result.notes[0])
    assert result.peers or work.reference or work.expected is not None
    assert len(result.verdicts) == len(work.targets)
    assert len(work.ours.calls) > 1
    assert all(len(each.calls) == len(work.ours.calls) for each in work.yardsticks.values())


@pytest.mark.parametrize("name", growth.JOBS)
def test_a_growth_case_agrees_with_the_reference(name, monkeypatch):
    job = growth.JOBS[name]
    monkeypatch.setitem(growth.JOBS, name, replace(job, size=job.checked))
    result, _ = measure(case(name, growth.growth, name), SHORT)
    assert result.verdicts == [Verdict(way, 0.5, 8) for way in (growth.TENTHS, *job.shortcuts)]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("suite", CASE_SUITES)
def test_names_are_distinct(suite, device):
    names = [row.name for row in suite_cases(suite, Settings(device))]
    assert len(set(names)) == len(names)


def test_the_clock_walks_through_the_stream():
    seen = []
    INTERLEAVED({OURS: Contender.over(seen.append, zip(range(5)))}, SHORT)
    assert len(seen) >= 3
    assert seen == [(1 + call) % 5 for call in range(len(seen))]


@pytest.mark.parametrize("right_calls", [0, 2], ids=["on the first input", "on a later one"])
def test_a_wrong_result_is_not_timed(monkeypatch, right_calls):
    right, calls = fastanchors.nms, itertools.count()
    monkeypatch.setattr(
        fastanchors,
        "nms",
        lambda *given: right(*given)[: None if next(calls) < right_calls else -2],
    )
    monkeypatch.setattr("benchmarks.measure._QUICK", float("inf"))
    result, _ = measure(case("NMS", nms.nms, 1000), SHORT)
    assert f"agrees with {TORCHVISION}" in result.failure
    assert not result.times


def test_the_command_judges_targets_and_names_what_is_absent(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("FASTANCHORS_DATA", str(tmp_path))
    saved = tmp_path / "run.json"
    assert run_command(monkeypatch, "-k", "priors|NMS 100$|4 photos$", "--json", saved) == 0
    printed = capsys.readouterr().out
    assert re.search(r"8\.00x torchvision \(target 40x\) *\| MISSED", printed)
    assert re.search(r"8\.00x torchvision \(target 6x\) *\| met", printed)
    assert "1 MISSED, 1 met, 1 not run" in printed
    assert "lsnms not run" in printed
    assert record.load(saved)["targets"].results[0].margin() == 8 / 40


def test_a_failing_case_does_not_lose_the_rest(monkeypatch, pages):
    monkeypatch.setattr(nms, "nms", lambda *given: 1 / 0)
    assert run_command(monkeypatch, "--docs", "--suite", "targets", "-k", "priors|NMS 100$") == 1
    page = pages / "docs/performance.md"
    assert re.search(r"priors.*8\.00x.*NMS 100: ZeroDivisionError", block(page, "targets"), re.S)
    assert "ZeroDivisionError" in block(page, "misses")
    assert re.search(r"8\.00 times as fast as torchvision *\| at least 40", block(page, "misses"))


def test_an_interrupted_run_publishes_what_it_has(monkeypatch, pages):
    def interrupt(*given):
        raise KeyboardInterrupt

    monkeypatch.setattr(nms, "nms", interrupt)
    assert run_command(monkeypatch, "--docs", "-k", "priors|NMS 100$") == 1
    assert list(report.published()) == ["targets"]
    assert "priors, SSD300" in block(pages / "docs/performance.md", "targets")


def test_rows_and_suites_are_published_by_themselves(monkeypatch, pages):
    for suite, rows in (("targets", "NMS 100$"), ("hard", "1,000, IoU"), ("targets", "priors")):
        assert run_command(monkeypatch, "--docs", "--suite", suite, "-k", rows) == 0
    page = pages / "docs/performance.md"
    assert re.findall(r"^\| (priors|NMS)", block(page, "targets"), re.M) == ["priors", "NMS"]
    assert "IoU 0.3" in block(page, "hard")


@pytest.mark.parametrize(("one_thread", "judged"), [(1.1e-3, True), (2e-3, False)])
def test_one_thread_must_agree_with_the_first_table(monkeypatch, capsys, one_thread, judged):
    times = {OURS: 1e-3, ONE_THREAD: one_thread}
    monkeypatch.setattr(
        timing, "_interleaved", lambda names, _: {n: times.get(n, 1) for n in names}
    )
    run_command(monkeypatch, "--suite", "threads", "targets", "-k", "priors")
    printed = capsys.readouterr().out
    assert (f"x {ONE_THREAD} (target" in printed) == judged
    assert ("2.00 times as long as in the first table" in printed) != judged


def test_every_suite_and_headline_reaches_the_docs(pages):
    peers = {TORCHVISION: 0.777, "Slow": 0.5, "Quick": 0.123}
    times = {OURS: 1e-3, FLOOR: 5e-4, STOCK: 3e-3, ONE_THREAD: 1.5e-3, TENTHS: 8e-4, **peers}
    names = [*(row.name for row in suite_cases("targets", SHORT)), *report.HEADLINE_MODELS]
    row = Result("", "", list(peers), TORCHVISION, times, gpu_times={OURS: 1e-4, FLOOR: 2.5e-5})
    row.outside, row.waits = {STOCK: 2e-3, OURS: 1e-4}, {STOCK: 9, OURS: 1}
    row.peaks, row.verdicts = {STOCK: 7e6, OURS: 2e6}, [Verdict(TORCHVISION, 2, 777)]
    results = [replace(row, name=name) for name in names]
    report.publish(
        {suite: record.Run(f"Chip for {suite}", "torch 9", results) for suite in record.PUBLISHED}
    )
    page = pages / "docs/performance.md"
    assert {*re.findall(r"<!-- ([\w ]+) -->", page.read_text())} == {
        *record.PUBLISHED,
        "misses",
        "end",
    }
    work = "1.00 ms | 777x torchvision | 123x Quick |"
    model = "3.00 ms | 1.00 ms | 3.00x | 20.0x | from 9 to 1 | from 7.00 to 2.00"
    expected = {
        **dict.fromkeys(["targets", "hard"], f"{work} 2.00"),
        **dict.fromkeys(["models", "cuda models"], model),
        "growth": "1.00 ms | 12.5",
        "threads": "1.50 ms | 1.00 ms | 1.50x",
        "cuda targets": f"{work} 0.100 ms | 4.00",
    }
    for suite in record.PUBLISHED:
        assert expected[suite] in re.sub(" +", " ", block(page, suite))
    assert block(page, "misses").startswith("No measured row")
    headline = block(pages / "README.md", "headline")
    assert headline.count("3.00x, from 3.00 ms to 1.00 ms") == 2 * len(report.HEADLINE_MODELS)
    chart = (pages / "docs/speed.svg").read_text()
    assert all(label in chart for label in report.HEADLINES.values())
    assert "123x Quick" in chart and "777x" not in chart


def test_the_docs_show_the_published_record(pages):
    report.publish(record.load(ROOT / "benchmarks/published.json"))
    for page in ("README.md", "docs/performance.md"):
        assert (pages / page).read_text() == (ROOT / page).read_text()


def test_a_model_is_compared_and_its_waits_are_counted(monkeypatch):
    monkeypatch.setattr(models, "_FEWEST_ROUNDS", 1)
    (family,) = [each for each in torchvision_models.FAMILIES if each.name == "SSDlite"]
    result = models.measure_family(family, SHORT)
    assert not result.failure and not result.notes
    assert result.waits[STOCK] > 90 > result.waits[OURS] > 0  # stock waits for each class
    assert all(0 < result.outside[name] < result.times[name] for name in (STOCK, OURS))


def test_a_missing_framework_is_skipped_with_a_reason(monkeypatch, tmp_path):
    (tmp_path / "absent.py").write_text("import no_such_framework")
    monkeypatch.setattr(frameworks, "__path__", [str(tmp_path)])
    (family,) = frameworks.families()
    result = models.measure_family(family, SHORT)
    assert (result.name, result.failure) == ("absent", "")
    assert result.notes == ["not run: No module named 'no_such_framework'"]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (lambda x: (x + 1).sum().item(), 1),
        (lambda x: bool(x.sum() > 0), 1),
        (lambda x: x.tolist(), 1),
        (lambda x: x.cpu().numpy().tolist(), 1),
        (lambda x: torch.where(x > 0), 1),
        (lambda x: x[x > 0], 1),
        (lambda x: x.clone().index_put_([x > 0], x[x > 0]), 2),
        (lambda x: x.clone().__setitem__(x > 0, 0), 0),
        (lambda x: x[x[0].argsort()], 0),
        (lambda x: torch.tensor([3, 4]).max().item(), 0),
        (lambda x: torchvision.ops.nms(x, x[:, 0], 0.5), 1),
        (lambda x: torchvision.ops.batched_nms(x.repeat(300, 1), torch.ones(1200), LABELS, 0.5), 1),
        (lambda x: fastanchors.nms(x, x[:, 0], 0.5, max_output=2), 1),
        (lambda x: fastanchors.nms_padded(x[None], x[None, :, 0], 0.5), 1),
        (lambda x: fastanchors.nms_padded(x[None], x[None, :, 0], 0.5, max_output=2), 0),
    ],
)
def test_host_waits(mode, step, expected):
    x = torch.arange(16.0).view(4, 4)
    with mode(), count_waits(nn.Identity(), x) as waits:
        step(x)
    assert waits.count == expected


def test_peak_memory_counts_what_is_held_at_once():
    given = torch.zeros(1000)
    with PeakMemory() as peak:
        for _ in range(5):
            (given + 1).view(10, 100).add_(1).double()
    assert peak.bytes == 4000 + 8000
