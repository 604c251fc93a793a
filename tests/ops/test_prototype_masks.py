import math

import pytest
import torch
from torch.nn.functional import interpolate

import fastanchors as fa

from ..support import memory, scenes
from ..support.masks import boxes_around
from ..support.parity import assert_identical, check, check_dtypes, check_exactly, check_layouts


def scene(count=6, size=(48, 300), prototypes=(5, 12, 75)):
    rng = scenes.seeded(count)
    coefficients = scenes.normal(rng, count, prototypes[0])
    return scenes.normal(rng, *prototypes), coefficients, boxes_around(rng, count, size), size


def inside(boxes, size):
    x1, y1, x2, y2 = boxes.T[..., None, None]
    y, x = torch.arange(size[0])[:, None], torch.arange(size[1])
    return (x >= x1) & (x < x2) & (y >= y1) & (y < y2)


@pytest.mark.parametrize("size", [(48, 300), (12, 75), (7, 20), (31, 100)])
def test_equals_resizing_whole_masks_and_cropping_them(device, size):
    prototypes, coefficients, boxes, _ = inputs = scene(size=size)
    logits = torch.einsum("kc,chw->khw", coefficients, prototypes)
    expected = interpolate(logits[None], size, mode="bilinear")[0].sigmoid() * inside(boxes, size)
    probabilities = check(device, "prototype_masks", *inputs)
    torch.testing.assert_close(probabilities, expected, rtol=0, atol=2e-5)
    for threshold in (0, 0.3, 0.5):
        masks = check_exactly(device, "prototype_masks", *inputs, threshold=threshold)
        assert ((masks == (expected > threshold)) | ((expected - threshold).abs() < 2e-5)).all()


@pytest.mark.parametrize(("height", "factor", "top"), [(32, 1, 2), (36, 2, 3), (45, 4, 1)])
def test_a_letterbox_is_cut_off_at_whole_pixels(device, height, factor, top):
    """The input was 48 x 64, and held an image of half the result's size."""
    prototypes, coefficients, boxes, size = inputs = scene(4, (2 * height, 128), (3, 12, 16))
    logits = torch.einsum("kc,chw->khw", coefficients, prototypes)[None]
    content = interpolate(logits, scale_factor=factor, mode="bilinear")[..., top:, :]
    content = content[..., : height * factor // 4, :]
    expected = interpolate(content, size, mode="bilinear")[0].sigmoid() * inside(boxes, size)
    probabilities = check_exactly(device, "prototype_masks", *inputs, letterbox=True)
    torch.testing.assert_close(probabilities, expected, rtol=0, atol=2e-5)


def test_a_logit_is_compared_before_the_sigmoid_rounds_it(device):
    coefficients, boxes = torch.tensor([[1e-20], [0]]), torch.tensor([[0.0, 0, 4, 4]] * 2)
    inputs = torch.ones(1, 2, 2), coefficients, boxes, (4, 4)
    masks = check(device, "prototype_masks", *inputs, threshold=0.5)
    assert masks.sum((1, 2)).tolist() == [16, 0]


def test_bad_rows_are_empty_and_leave_the_others_alone(device):
    _, coefficients, boxes, _ = inputs = scene()
    expected = check_exactly(device, "prototype_masks", *inputs, threshold=0.5)
    boxes[:3] = torch.tensor([[math.nan, 0, 9, 9], [30, 30, 10, 10], [500, 5, 600, 9]])
    coefficients[3, 0], expected[:4] = math.nan, False
    assert_identical(check_exactly(device, "prototype_masks", *inputs, threshold=0.5), expected)


def test_layouts_dtypes_and_no_masks(device):
    check_layouts(device, "prototype_masks", *scene(2, (20, 70), (3, 5, 19)))
    check_dtypes(device, "prototype_masks", *scene(2, (20, 70), (3, 5, 19)), threshold=0.5)
    assert check(device, "prototype_masks", *scene(0), threshold=0.5).shape == (0, 48, 300)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prototypes": torch.ones(1, 5, 4, 4)}, r"prototypes must have shape \[C, h, w\]"),
        ({"coefficients": torch.ones(6, 4)}, r"coefficients must have shape \[K, 5\]"),
        ({"boxes": torch.ones(5, 4)}, r"boxes must have shape \[6, 4\]"),
        ({"threshold": 1.5}, r"threshold must be in \[0, 1\]"),
    ],
)
def test_refusals(change, message):
    given = dict(zip(("prototypes", "coefficients", "boxes", "image_size"), scene()))
    with pytest.raises(ValueError, match=message):
        fa.prototype_masks(**given | change)


def _peak_of_masks_that_fill_a_large_image():
    inputs = torch.randn(32, 160, 160), torch.randn(5, 32), torch.tensor([[0.0, 0, 4e3, 4e3]] * 5)
    return memory.peak_of(
        lambda: fa.prototype_masks(*inputs, (3001, 4000), letterbox=True, threshold=0.5)
    )


def test_memory_is_the_results():
    assert memory.in_child(_peak_of_masks_that_fill_a_large_image) < 1.08 * 5 * 3001 * 4000


@pytest.mark.parametrize("letterbox", [False, True])
@pytest.mark.parametrize("size", [(48, 300), (7, 20), (45, 310)])
def test_the_first_derivative_is_the_references_without_its_steps(monkeypatch, size, letterbox):
    prototypes, coefficients, boxes, _ = scene(size=size)
    leaves = prototypes.requires_grad_(), coefficients.requires_grad_()
    boxes[0, 1] = math.nan
    grad = scenes.normal(scenes.seeded(1), len(boxes), *size)
    masks = fa.reference.prototype_masks(*leaves, boxes, size, letterbox=letterbox)
    expected = torch.autograd.grad(masks, leaves, grad)
    monkeypatch.setattr(fa.reference, "prototype_masks", lambda *_, **__: 1 / 0)
    with torch.autocast("cpu"):
        masks = fa.prototype_masks(*leaves, boxes, size, letterbox=letterbox)
        actual = torch.autograd.grad(masks.mul_(2), leaves, grad / 2)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
