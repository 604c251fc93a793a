"""The raw outputs of trained detectors on photos, which are not in the repository."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..case import Unavailable


def trained_outputs(name: str, device: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """A trained detector's arrays and parameters, from ``$FASTANCHORS_DATA/heads``."""
    root = os.environ.get("FASTANCHORS_DATA", Path(__file__).parents[3] / "shared")
    path = Path(root, "heads", f"{name}.npz")
    if not path.exists():
        raise Unavailable(f"no heads/{name}.npz under $FASTANCHORS_DATA")
    with np.load(path, allow_pickle=False) as data:
        arrays = {key: torch.from_numpy(data[key]).to(device) for key in data if key != "params"}
        return arrays, json.loads(str(data["params"]))
