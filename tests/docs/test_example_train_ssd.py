"""The training example learns, and draws what it finds."""

import re
import runpy
import sys
from pathlib import Path

from PIL import Image

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_ssd.py"


def test_a_short_run_finds_shapes(tmp_path, monkeypatch, capsys):
    picture = tmp_path / "new" / "shapes.png"
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, "--steps", "100", "--output", str(picture)])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    output = capsys.readouterr()
    assert "100/100" in output.err
    found, shapes = map(int, re.search(r"found (\d+) of (\d+) shapes", output.out).groups())
    assert found > shapes / 4
    with Image.open(picture) as sheet:
        assert sheet.format == "PNG"
        assert (255, 255, 255) in [color for _, color in sheet.getcolors(2**24)]
