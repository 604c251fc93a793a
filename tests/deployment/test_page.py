import torch

from ..support.pages import run_page


def test_the_assertions_of_the_page_hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    run_page("docs/deployment.md")
