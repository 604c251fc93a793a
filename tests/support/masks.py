"""Inputs of the mask functions, and a comparison for masks that others rounded differently."""

import torch

RULES = ["torchvision", "detectron2", "mmdetection"]


def any_size(rng, most):
    return [int(most ** (rng.random() ** 0.5)) for _ in range(2)]


def small_masks(rng, count, height=28, width=28):
    return torch.from_numpy(rng.random((count, height, width))).float()


def boxes_around(rng, count, size, reach=0.2):
    """Boxes of all sizes, which may jut out of the image. Every fourth has whole corners."""
    corners = torch.from_numpy(rng.uniform(-reach, 1 + reach, (count, 2, 2))).float()
    boxes = (corners.sort(1).values * torch.tensor([size[1], size[0]])).flatten(1)
    boxes[::4] = boxes[::4].round()
    return boxes


def assert_same_masks(actual, expected):
    """Only a pixel whose value is the threshold up to rounding may differ, and those are rare."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    painted = int(expected.count_nonzero())
    assert painted > 0
    assert int((actual != expected).sum()) <= 5e-5 * painted
