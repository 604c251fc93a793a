import numpy as np
import pytest
import torch

import fastanchors
from fastanchors import reference

from ..support.parity import assert_identical, check, run

VOC = {
    "image_size": 300,
    "feature_maps": [38, 19, 10, 5, 3, 1],
    "steps": [8, 16, 32, 64, 100, 300],
    "min_sizes": [30, 60, 111, 162, 213, 264],
    "max_sizes": [60, 111, 162, 213, 264, 315],
    "aspect_ratios": [[2], [2, 3], [2, 3], [2, 3], [2], [2]],
}
WIDE = {
    "image_size": (240, 420),
    "feature_maps": [(15, 27), (8, 7), 1],
    "steps": [16, (30, 60.5), (240, 420)],
    "min_sizes": [20.5, 70, 200],
    "max_sizes": [70, 200, 330],
    "aspect_ratios": [[], [2, 3.5, 0.4], [2]],
}


@pytest.mark.parametrize("name", ["voc", "voc_noclip", "coco", "512"])
def test_equals_ssd_pytorch_bit_for_bit(device, golden, name):
    case = golden(f"ssd_priors_{name}")
    config = case.params["args"]["cfg"]
    arguments = [config[key] for key in ["min_dim", *list(VOC)[1:], "clip"]]
    assert_identical(run(device, "ssd_priors", *arguments), case["out_priors"])
    assert_identical(reference.ssd_priors(*arguments), case["out_priors"])


def test_raw_op_takes_plain_ints():
    priors = torch.ops.fastanchors.ssd_priors(
        300,
        [38, 19, 10, 5, 3, 1],
        [8, 16, 32, 64, 100, 300],
        [30, 60, 111, 162, 213, 264],
        [60, 111, 162, 213, 264, 315],
        [[2], [2, 3], [2, 3], [2, 3], [2], [2]],
        True,
    )
    assert priors.shape == (8732, 4)
    assert priors[0].tolist() == pytest.approx([0.0133, 0.0133, 0.1, 0.1], abs=5e-5)
    assert priors[-1].tolist() == pytest.approx([0.5, 0.5, 0.6223, 1.0], abs=5e-5)
    assert_identical(priors, reference.ssd_priors(**VOC))


def test_raw_op_takes_pairs():
    priors = torch.ops.fastanchors.ssd_priors([20, 40], [1, 2], [20, 20], [10], [], [[]], offset=0)
    assert priors.tolist() == [[0, 0, 0.25, 0.5], [0.5, 0, 0.25, 0.5]]


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"clip": False},
        {"offset": 0.0},
        {"max_sizes": []},
        {"dtype": torch.float64},
        {"feature_maps": [(0, 3), 2, (4, 0)]},
    ],
    ids=str,
)
def test_non_square(device, change):
    check(device, "ssd_priors", **WIDE | change)


@pytest.mark.parametrize("levels", [0, 40])
def test_any_number_of_levels(device, levels):
    sizes = [10 + level for level in range(levels)]
    priors = check(device, "ssd_priors", 99, [2] * levels, sizes, sizes, [], [[2]] * levels)
    assert priors.shape == (12 * levels, 4)


def test_arguments_as_users_have_them():
    priors = fastanchors.ssd_priors(
        np.int64(300),
        torch.tensor(VOC["feature_maps"]),
        np.array(VOC["steps"], dtype=np.float32),
        tuple(VOC["min_sizes"]),
        np.array(VOC["max_sizes"]),
        tuple(np.array(ratios) for ratios in VOC["aspect_ratios"]),
        np.True_,
        device="cpu",
    )
    assert_identical(priors, fastanchors.ssd_priors(**VOC | {"image_size": (300.0, 300.0)}))


def test_follows_the_default_device():
    with torch.device("meta"):
        priors = fastanchors.ssd_priors(**VOC)
    assert (priors.device.type, priors.shape) == ("meta", (8732, 4))


def test_the_papers_scale_rule():
    min_sizes, max_sizes = fastanchors.ssd_sizes(300, 6)
    assert min_sizes == pytest.approx([60, 102, 144, 186, 228, 270])
    assert max_sizes == pytest.approx([102, 144, 186, 228, 270, 312])
    assert fastanchors.ssd_sizes(100, 2, 0.1, 0.5)[0] == pytest.approx([10, 50])
    with pytest.raises(ValueError, match="num_levels"):
        fastanchors.ssd_sizes(300, 1)
    with pytest.raises(ValueError, match="s_min"):
        fastanchors.ssd_sizes(300, 6, 0.9, 0.2)
