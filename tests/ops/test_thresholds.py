import math

import pytest
import torch

from fastanchors import just_above, just_below

from ..support import scenes


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_equals_nextafter(dtype):
    rng = scenes.seeded(1)
    values = [0, 1e-45, 2**-126, 0.5, 1 - 1e-9, 1, 16, *2 ** rng.uniform(-150, 120, 200)]
    for value in values + [-value for value in values]:
        rounded = torch.tensor(value, dtype=dtype)
        for function, direction in [(just_above, math.inf), (just_below, -math.inf)]:
            assert function(value, dtype) == rounded.nextafter(rounded.new_tensor(direction)).item()
