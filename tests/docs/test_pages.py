"""The docs' code runs, their links lead somewhere, and the API page names everything public."""

import re
import subprocess
import sys

import pytest
import torch
from PIL import Image
from torchvision.models import WeightsEnum, detection

import fastanchors

from ..support.pages import ROOT, run_page

PAGES = sorted(
    str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
)


def prose(path):
    return re.sub(r"^```.*?^```$", "", (ROOT / path).read_text(), flags=re.MULTILINE | re.DOTALL)


def fragments(path):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)$", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture
def stand_in_weights(monkeypatch):
    """In place of a download, an SSDlite that sees a person at each anchor of its last level."""
    torch.manual_seed(0)
    state = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None).state_dict()
    state["head.classification_head.module_list.5.1.bias"][1::91] = 9
    monkeypatch.setattr(WeightsEnum, "get_state_dict", lambda *_, **__: state)


def test_the_quick_start(stand_in_weights, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (160, 120)).save("photo.jpg")
    assert set(run_page("docs/quick-start.md").names) == {"person"}
    assert Image.open("boxes.png").getbbox()
    assert "decoding and NMS: taken over" in capsys.readouterr().out


def test_the_readme_examples(stand_in_weights):
    page = run_page("README.md")
    assert all("taken over" in str(part) for part in fastanchors.acceleration_report(page.model))
    found = page.found
    assert found.boxes.shape == (2, 100, 4)
    assert found.counts.tolist() == [100, 100]


@pytest.mark.parametrize(
    "page",
    [
        "api",
        "rules",
        "architecture",
        "regions",
        "masks",
        "merging",
        "training",
        "overlaps",
        "rotated",
    ],
)
def test_the_assertions_of_a_page_hold(page):
    torch.manual_seed(0)
    run_page(f"docs/{page}.md")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        file, _, fragment = link.partition("#")
        target = (ROOT / page).parent / file if file else ROOT / page
        if not target.exists() or (fragment and fragment not in fragments(target)):
            broken.append(link)
    assert not broken


@pytest.mark.parametrize("page", PAGES)
def test_named_files_exist(page):
    folders = "benchmarks|csrc|examples|fastanchors|scripts|tests"
    paths = re.findall(rf"`((?:{folders})/[\w./-]+)[` ]", prose(page))
    assert not [path for path in paths if not (ROOT / path).exists()]


def test_the_readme_lists_every_page():
    assert not [p for p in PAGES if p != "README.md" and f"]({p}) |" not in prose("README.md")]


def test_the_api_page_names_everything_public():
    constructors = [
        f"{kind.__name__}.{name}"
        for kind in (fastanchors.AnchorGrid, fastanchors.BoxCoding)
        for name, member in vars(kind).items()
        if isinstance(member, classmethod)
    ]
    named = set(re.findall(r"`([\w.]+)`", prose("docs/api.md")))
    assert not {*fastanchors.__all__, *constructors} - named
    assert {name for name in named if re.match(r"(AnchorGrid|BoxCoding)\.", name)} <= {
        *constructors
    }


def test_the_reference_is_up_to_date(tmp_path):
    fresh = tmp_path / "reference.md"
    subprocess.run([sys.executable, ROOT / "scripts" / "reference.py", fresh], check=True)
    is_current = fresh.read_bytes() == (ROOT / "docs" / "reference.md").read_bytes()
    assert is_current, "docs/reference.md is stale. Run `.venv/bin/python scripts/reference.py`."


def test_the_reference_has_everything_public():
    headings = re.findall(r"^### (?:class )?(\S+)$", prose("docs/reference.md"), re.MULTILINE)
    assert {*fastanchors.__all__, "compat.ssd.PriorBox", "video_rpn.VideoRPN"} <= {*headings}


def test_the_changelog_starts_with_this_version():
    assert (
        re.search(r"^## (\S+)", prose("CHANGELOG.md"), re.MULTILINE)[1] == fastanchors.__version__
    )
