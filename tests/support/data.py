"""Arrays recorded from other projects' code, as tests/data/README.md describes them."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

GOLDEN = Path(__file__).resolve().parents[1] / "data" / "golden"
DEFAULT_FOLDER = Path(__file__).resolve().parents[3] / "shared"


class Recording:
    """One ``.npz`` file: ``params`` is its description, and indexing gives a new CPU tensor."""

    def __init__(self, path):
        with np.load(path, allow_pickle=False) as arrays:
            self._arrays = dict(arrays)
        self.params = json.loads(str(self._arrays.pop("params")))

    def __getitem__(self, name):
        return torch.from_numpy(self._arrays[name].copy())

    def __contains__(self, name):
        return name in self._arrays

    def __iter__(self):
        return iter(self._arrays)


def golden(name):
    return Recording(GOLDEN / f"{name}.npz")


def heads(name):
    """Without the data the test skips, or fails in CI."""
    folder = Path(os.environ.get("FASTANCHORS_DATA", DEFAULT_FOLDER)) / "heads"
    if not folder.is_dir():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"no data in {folder}; set FASTANCHORS_DATA to the folder that holds heads/")
    return Recording(folder / f"{name.removesuffix('.npz')}.npz")
