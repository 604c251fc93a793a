"""``python -m fastanchors``."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import fastanchors
from fastanchors.__main__ import main

WITH_TORCH_ALONE = """
import runpy, sys
sys.modules.update(torchvision=None, numpy=None)
runpy.run_module("fastanchors", run_name="__main__")
"""


def test_reports_the_build_and_every_step_with_torch_alone():
    run = subprocess.run(
        [sys.executable, "-c", WITH_TORCH_ALONE],
        cwd=Path(fastanchors.__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    assert f"CPU kernels: {fastanchors.build_info().instruction_sets[-1]}" in run.stdout
    timed = re.findall(r"^(\w+(?: call)?) .* ms .* ms +\d+x$", run.stdout, re.MULTILINE)
    assert timed == ["priors", "decoding", "NMS", "one call"]
    kept, candidates = map(
        int, re.search(r"(\d+) of (\d+) cand", run.stdout.replace(",", "")).groups()
    )
    assert 0 < kept < candidates
    assert f" {kept} detections" in run.stdout


@pytest.mark.parametrize(
    ("function", "step", "spoil"),
    [
        ("decode_boxes", "decoding", lambda boxes: boxes + 1e-3),
        ("batched_nms", "NMS", lambda kept: kept[:-1]),
        ("detections", "one call", lambda found: found._replace(labels=found.labels + 1)),
    ],
)
def test_a_wrong_result_fails_and_names_its_step(monkeypatch, capsys, function, step, spoil):
    right = getattr(fastanchors, function)
    monkeypatch.setattr(fastanchors, function, lambda *a, **k: spoil(right(*a, **k)))
    assert main() == 1
    assert capsys.readouterr().err.strip().endswith(f"in: {step}")
