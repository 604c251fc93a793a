import math

import pytest
import torch
from torch.nn.functional import grid_sample
from torchvision.models.detection.roi_heads import paste_masks_in_image

import fastanchors as fa

from ..support import memory, scenes
from ..support.masks import RULES, boxes_around, small_masks
from ..support.parity import assert_identical, check, check_dtypes, check_exactly, check_layouts

SIZE = (75, 141)
every_rule = pytest.mark.parametrize("rule", RULES)


def scene(count=9, mask_size=(14, 14), size=SIZE):
    rng = scenes.seeded(count)
    return small_masks(rng, count, *mask_size), boxes_around(rng, count, size), size


@pytest.mark.parametrize("mask_size", [(28, 28), (5, 9), (1, 1)])
def test_equals_torchvision(device, mask_size):
    masks, boxes, _ = scene(mask_size=mask_size)
    boxes = boxes.clamp(min=0).minimum(torch.tensor(SIZE[::-1] * 2) - 1)  # or theirs may raise
    boxes[1, 2:] = boxes[1, :2]
    expected = paste_masks_in_image(masks[:, None], boxes, SIZE)[:, 0]
    pasted = check(device, "paste_masks", masks, boxes, SIZE, rule="torchvision")
    torch.testing.assert_close(pasted, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("rule", ["detectron2", "mmdetection"])
def test_samples_at_the_pixels_centres_up_to_a_pixel_beyond_the_box(device, rule):
    masks, boxes, _ = scene(mask_size=(5, 9))
    low, high = boxes[:, None, None, :2], boxes[:, None, None, 2:]
    pixels = torch.stack(torch.meshgrid(*map(torch.arange, SIZE[::-1]), indexing="xy"), -1)
    grid = (pixels + 0.5 - low) / (high - low) * 2 - 1
    near = ((pixels >= low.floor() - 1) & (pixels < high.ceil() + 1)).all(-1)
    expected = grid_sample(masks[:, None], grid, align_corners=False)[:, 0] * near
    pasted = check(device, "paste_masks", masks, boxes, SIZE, rule=rule)
    torch.testing.assert_close(pasted, expected, rtol=0, atol=1e-5)


@every_rule
def test_the_threshold_is_strict_and_holds_only_in_the_box(device, rule):
    def paste(threshold):
        masks, boxes = torch.full((1, 4, 4), 0.5), torch.tensor([[8.0, 8, 24, 24]])
        return check(device, "paste_masks", masks, boxes, (40, 40), rule=rule, threshold=threshold)

    assert not paste(0.5).any()
    assert paste(fa.just_below(0.5))[0, 16, 16]
    assert paste(-1)[0, 8:24, 8:24].all() and not paste(-1)[0, :4].any()


@every_rule
@pytest.mark.parametrize("threshold", [None, 0.4])
def test_bad_rows_are_empty_and_leave_the_others_alone(device, rule, threshold):
    masks, boxes, size = scene()
    options = {"rule": rule, "threshold": threshold}
    expected = check_exactly(device, "paste_masks", masks, boxes, size, **options)
    bad = [[math.nan, 0, 9, 9], [0, 0, 9, math.inf], [30, 30, 10, 10], [500, 5, 600, 9]]
    boxes[:4], expected[:4] = torch.tensor(bad), 0
    assert_identical(check_exactly(device, "paste_masks", masks, boxes, size, **options), expected)


def test_a_side_of_length_zero(device):
    masks, boxes = torch.ones(1, 4, 4), torch.tensor([[5.0, 2, 5, 10]])
    columns = {
        rule: check(device, "paste_masks", masks, boxes, (12, 12), rule=rule)[0, 6].nonzero()
        for rule in RULES
    }
    assert {rule: found.flatten().tolist() for rule, found in columns.items()} == {
        "torchvision": [5],
        "detectron2": [],
        "mmdetection": [4, 5],
    }


def test_layouts_dtypes_and_no_masks(device):
    check_layouts(device, "paste_masks", *scene(3), rule="torchvision")
    check_dtypes(device, "paste_masks", *scene(3), rule="detectron2", threshold=0.5)
    assert check(device, "paste_masks", *scene(0), rule="detectron2").shape == (0, *SIZE)


@pytest.mark.large
def test_threads_share_one_mask(device):
    masks, boxes = scene(1)[0], torch.tensor([[-20, 100.5, 900, 1000]])
    check_exactly(device, "paste_masks", masks, boxes, (1100, 801), rule="detectron2")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"masks": torch.ones(9, 1, 4, 4)}, r"masks must have shape \[K, h, w\]"),
        ({"boxes": torch.ones(8, 4)}, r"boxes must have shape \[9, 4\]"),
        ({"image_size": (3, 20, 20)}, "image_size must be"),
        ({"image_size": (0, 20)}, "image_size must be in"),
        ({"image_size": (2**16, 2**16)}, "pixels of image_size must be at most"),
        ({"rule": "detectron"}, "rule must be one of"),
        ({"threshold": math.nan}, "^threshold must be a number"),
    ],
)
def test_refusals(change, message):
    given = dict(zip(("masks", "boxes", "image_size"), scene()), rule="torchvision")
    with pytest.raises(ValueError, match=message):
        fa.paste_masks(**given | change)


def test_gradients_equal_torchvisions_under_autocast_too():
    masks, _, size = scene(2)
    boxes, weights = torch.tensor([[3.0, 4, 60, 70], [50, 9, 57, 16]]), torch.rand(2, *size)
    expected = paste_masks_in_image(masks.requires_grad_()[:, None], boxes, size)[:, 0]
    with torch.autocast("cpu"):
        pasted = fa.paste_masks(masks, boxes, size, rule="torchvision")
    gradients = [torch.autograd.grad(each, masks, weights) for each in (pasted, expected)]
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-4)


def _peak_of_small_masks_on_a_large_image():
    masks, boxes = torch.rand(20, 28, 28), torch.tensor([[10.0, 10, 30, 30]] * 20)
    return memory.peak_of(
        lambda: fa.paste_masks(masks, boxes, (2000, 2000), rule="detectron2", threshold=0.5)
    )


def test_memory_is_the_results():
    assert memory.in_child(_peak_of_small_masks_on_a_large_image) < 1.05 * 20 * 2000 * 2000


@pytest.mark.parametrize("rule", ["torchvision", "detectron2", "mmdetection"])
def test_the_derivative_in_the_masks_alone_is_the_references(rule):
    masks, boxes, size = scene()
    masks, boxes[0, 0] = masks.double().requires_grad_(), torch.nan

    def derivatives(module):
        pasted = module.paste_masks(masks, boxes, size, rule=rule)
        loss = pasted.square().sum()
        (quick,) = torch.autograd.grad(loss, masks, retain_graph=True)
        (first,) = torch.autograd.grad(loss, masks, create_graph=True)
        return quick, first, torch.autograd.grad(first.square().sum(), masks)

    torch.testing.assert_close(derivatives(fa), derivatives(fa.reference))
