"""The wheel and the sdist are complete. The wheel reuses the objects of the checkout's build."""

import email
import os
import re
import subprocess
import sys
import tarfile
import zipfile

import pytest

from ..support.pages import ROOT


def python(*arguments, **options):
    return subprocess.check_output([sys.executable, *arguments], text=True, **options)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    python("-m", "build", "--no-isolation", "--sdist", "--wheel", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl")), next(folder.glob("*.tar.gz"))


def test_the_description_renders_outside_the_repository(built):
    python("-m", "twine", "check", "--strict", *built)
    (path,) = [path for path in zipfile.Path(built[0]).iterdir() if path.name.endswith("-info")]
    metadata = email.message_from_string((path / "METADATA").read_text(encoding="utf-8"))
    assert "fastanchors.accelerate(model)" in metadata.get_payload()
    assert not re.findall(r"\]\((?!https://)[^)]*\)", metadata.get_payload())
    fields = ["Summary", "Author", "License", "License-File", "Keywords", "Requires-Python"]
    assert all(metadata[field] for field in fields)


def test_the_sdist_holds_what_a_build_and_the_docs_need(built):
    with tarfile.open(built[1]) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    wanted = ["csrc", "docs", "examples", "fastanchors", "setup.py", "README.md", "LICENSE"]
    assert (
        not {*subprocess.check_output(["git", "ls-files", *wanted], cwd=ROOT, text=True).split()}
        - held
    )
    assert not [name for name in held if name.endswith((".so", ".pyc"))]


def test_the_installed_wheel_runs(built, tmp_path):
    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", site, built[0])
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert "All results match" in python("-m", "fastanchors", **elsewhere)
    prefix = python("-c", "import fastanchors as fa; print(fa.cmake_prefix_path)", **elsewhere)
    assert prefix.strip() == str(site / "fastanchors" / "cmake")
    assert (site / "fastanchors" / "cmake" / "fastanchorsConfig.cmake").exists()
