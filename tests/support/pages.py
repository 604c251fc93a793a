"""The Markdown pages, and the code in them."""

import re
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).resolve().parents[2]


def run_page(path):
    """Runs a page's Python blocks as one program with its line numbers, and returns its names."""
    page = ROOT / path
    text = page.read_text()
    blocks = list(re.finditer(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL))
    assert blocks, f"{path} has no Python code"
    names = {}
    for block in blocks:
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, str(page), "exec"), names)
    return SimpleNamespace(**names)
