"""An argument gives the same result in every form that users hold it in, compiled or not."""

from collections import UserList
from functools import partial

import numpy as np
import pytest
import torch

import fastanchors
from fastanchors import AnchorGrid, BoxCoding

SSD = {
    "image_size": 30,
    "feature_maps": [3, 2],
    "steps": [10, 15],
    "min_sizes": [4, 8],
    "max_sizes": [8, 12],
    "aspect_ratios": [[2], [3]],
    "offset": 1,
}
GRID = AnchorGrid([[[0, 0, 8, 8]], [[0, 0, 16, 16]]], [8, 16])
CODING = BoxCoding.torchvision()
SEED = torch.Generator().manual_seed(0)
SCORES, DELTAS = torch.randn(2, 30, 3, generator=SEED), torch.randn(2, 30, 4, generator=SEED)
ENGINE = {
    "image_sizes": [[30, 40], [20, 44]],
    "feature_sizes": [[4, 6], [2, 3]],
    "classes": [2, 0],
    "background": 1,
    "score_threshold": 0,
    "top_k": 25,
    "min_size": 2,
    "max_per_group": 9,
    "max_output": 16,
}


def priors(**arguments):
    return fastanchors.ssd_priors(**SSD | arguments)


def engine(**arguments):
    options = {"activation": "none", "iou_threshold": 0.5, "clip": True}
    return fastanchors.detections(SCORES, DELTAS, GRID, CODING, **options, **ENGINE | arguments)


def nested(sequence, number):
    def convert(value):
        return sequence(map(convert, value)) if isinstance(value, list) else number(value)

    return convert


FORMS = {
    "tuples": nested(tuple, int),
    "a config's lists": nested(UserList, int),
    "floats": nested(list, float),
    "NumPy integers": nested(list, np.int64),
    "NumPy floats": nested(tuple, np.float32),
    "lone tensors": nested(list, torch.tensor),
    "an array": np.array,
    "a float array": lambda value: np.array(value, np.float32),
    "a tensor": torch.tensor,
}


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("function", "arguments"), [(priors, SSD), (engine, ENGINE)])
def test_each_argument_in_each_form(function, arguments, form):
    for name, value in arguments.items():
        assert_equal(function(**{name: FORMS[form](value)}), function())


@pytest.mark.parametrize("form", FORMS)
def test_a_coding_is_the_same_value_from_each_form(form):
    arguments = {"variances": [1, 2], "means": [0, 0, 1, 1], "max_shift": 32, "bins": 2}
    converted = {name: FORMS[form](value) for name, value in arguments.items()}
    assert len({BoxCoding("corners", **converted), BoxCoding("corners", **arguments)}) == 1


def test_steps_as_pairs_beside_square_maps():
    assert_equal(priors(steps=[(10, 10), 15]), priors())


@pytest.mark.parametrize("classes", [{0, 2}, range(0, 3, 2), {0: "cat", 2: "dog"}.keys()], ids=str)
def test_classes_in_any_collection(classes):
    assert_equal(engine(classes=classes), engine())


@pytest.mark.parametrize("form", ["tuples", "floats"])
@pytest.mark.parametrize(("function", "arguments"), [(priors, SSD), (engine, ENGINE)])
@pytest.mark.parametrize("dynamic", [False, True])
def test_numbers_passed_into_a_compiled_function(function, arguments, form, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    assert_equal(compiled(**{k: FORMS[form](v) for k, v in arguments.items()}), function())


@pytest.mark.parametrize("make", [priors, partial(fastanchors.grid_anchors, GRID, [2, 1])])
def test_anchors_follow_the_default_device(make):
    with torch.device("meta"):
        assert make().is_meta
        assert make(device="cpu").is_cpu
    assert make().is_cpu
    torch.set_default_device("meta")
    try:
        assert make().is_meta
    finally:
        torch.set_default_device(None)


def test_a_changed_list_or_result_does_not_reach_the_next_call():
    sizes = [4, 8]
    priors(min_sizes=sizes).zero_()
    assert priors(min_sizes=sizes).all()
    sizes[0] = 6
    assert priors(min_sizes=sizes)[0, 2] == 6 / 30


@pytest.mark.parametrize(
    ("function", "name", "value"),
    [
        (priors, "feature_maps", 3),
        (priors, "feature_maps", [np.float32(2.5), 2]),
        (priors, "steps", None),
        (priors, "steps", {10, 15}),
        (priors, "aspect_ratios", [[2], {3, 2}]),
        (priors, "steps", ["10", "15"]),
        (priors, "aspect_ratios", 2),
        (priors, "dtype", np.float32),
        (partial(fastanchors.grid_anchors, GRID, [2, 1]), "dtype", np.float32),
        (partial(fastanchors.ssd_sizes, 300, 6), "s_min", "0.2"),
        (engine, "nms_per", None),
        (engine, "top_k_per", 1),
        (engine, "classes", 2),
        (engine, "image_sizes", [[30, 40], 20]),
        (engine, "image_sizes", [[30, 40], [20, 44, 1]]),
        (engine, "image_sizes", ["30", "40"]),
        (engine, "image_sizes", [None, None]),
    ],
)
def test_another_form_is_refused_by_name(function, name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        function(**{name: value})
