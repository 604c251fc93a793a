import math

import pytest
import torch

from ..support import scenes
from ..support.parity import check, check_dtypes, check_layouts


def batch(n, frames=1):
    """Images whose counts differ. The last has no candidate."""
    rng = scenes.seeded(1)
    kinds = [scenes.clustered, scenes.repeated, scenes.broken, scenes.lattice]
    boxes = torch.stack([scenes.boxes(rng, n, scene, frames) for scene in kinds])
    scores = scenes.scores(rng, len(kinds), n)
    scores[-1] = math.nan
    return boxes, scores, scenes.tensor(rng.integers(3, size=scores.shape), torch.int64)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_output": 0},
        {"max_output": 10},
        {"max_output": 500},
        {"score_threshold": 0.5, "plus_one": True},
        {"top_k": 40, "max_output": 25},
    ],
    ids=str,
)
def test_options(device, options):
    boxes, scores, idxs = batch(260)
    check(device, "nms_padded", boxes, scores, 0.3, **options)
    boxes, scores, idxs = batch(70, frames=2)
    check(device, "nms_padded", boxes, scores, 0.3, idxs=idxs, **options)


def test_layouts_and_dtypes(device):
    boxes, scores, idxs = batch(50)
    check_layouts(device, "nms_padded", boxes, scores, 0.3, idxs=idxs)
    check_dtypes(device, "nms_padded", boxes, scores, 0.3, max_output=9)
    check(device, "nms_padded", boxes[0].expand(4, 50, 4), scores, 0.3, idxs=idxs[0].expand(4, 50))


def test_more_candidates_than_one_block(device):
    rng = scenes.seeded(2)
    boxes = scenes.boxes(rng, 2 * 4200, scenes.repeated).view(2, 4200, 4)
    boxes[1, -30:] = scenes.boxes(rng, 30)
    scores = scenes.scores(rng, 2, 4200, order=scenes.descending)
    check(device, "nms_padded", boxes, scores, 0.5, max_output=20)


@pytest.mark.parametrize("shape", [(0, 5), (3, 0), (0, 0)])
@pytest.mark.parametrize("cap", [None, 2])
def test_empty(device, shape, cap):
    inputs = torch.ones(*shape, 4), torch.ones(shape)
    indices, counts = check(device, "nms_padded", *inputs, 0.5, max_output=cap)
    assert (indices.shape, counts.tolist()) == ((shape[0], cap or 0), [0] * shape[0])
