"""The stand-ins for ultralytics' mask functions. test_ultralytics.py runs the whole models."""

import pytest
import torch

from ..support import scenes
from ..support.masks import assert_same_masks, boxes_around
from ..support.yolo import yolo  # noqa: F401  It gives ultralytics its settings.

# isort: split
from ultralytics.utils import ops

from fastanchors.compat.ultralytics import masks


def scene(size, count=8):
    rng = scenes.seeded(*size)
    prototypes, coefficients = scenes.normal(rng, 8, 24, 32), scenes.normal(rng, count, 8)
    return prototypes, coefficients, boxes_around(rng, count, size), size


@pytest.mark.parametrize("upsample", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_process_mask(upsample, dtype):
    prototypes, *rest = scene((96, 128))
    inputs = prototypes.to(dtype), *rest, upsample
    assert_same_masks(masks.process_mask(*inputs), ops.process_mask(*inputs))


def test_process_mask_native_with_every_padding():
    sides = range(150, 200, 3)
    for size in [
        (96, 128),
        (24, 32),
        (5, 300),
        *[(200, n) for n in sides],
        *[(n, 270) for n in sides],
    ]:
        inputs = scene(size)
        assert_same_masks(masks.process_mask_native(*inputs), ops.process_mask_native(*inputs))


def test_no_detections():
    inputs = scene((96, 128), 0)
    torch.testing.assert_close(masks.process_mask(*inputs), ops.process_mask(*inputs))
