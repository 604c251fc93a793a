"""FCOS's matching under ``accelerate``, beside torchvision's on crowded images."""

import pytest
import torch

from fastanchors import accelerate

from ..support import assignments, detectors, scenes


def matches(model, scene, boxes):
    model.head.compute_loss = lambda *arguments: arguments[-1]
    at, reach = scene.points[:, :2], scene.points[:, 2:] / 2
    anchors = [torch.cat([at - reach, at + reach], 1) + image for image in range(len(boxes))]
    return model.compute_loss([{"boxes": x} for x in boxes], {}, anchors, scene.level_sizes)


@pytest.mark.parametrize("radius", [0.8, 1.5, 1e3])
def test_the_same_matches(radius):
    scene = assignments.scene(scenes.seeded(0), (2,), 60, (256, 320))
    # The copies are smaller, but by too little for torchvision to tell.
    copies = scene.boxes[1, :20] + torch.tensor([0, 0, -0.01, 0])
    boxes = [scene.boxes[0] * 1.5, torch.cat([scene.boxes[1], copies]), scene.boxes[0, :0]]
    stock, ours = detectors.build("fcos"), accelerate(detectors.build("fcos"))
    stock.center_sampling_radius = ours.center_sampling_radius = radius
    expected = matches(stock, scene, boxes)
    assert len(expected[0].unique()) > 10
    torch.testing.assert_close(matches(ours, scene, boxes), expected)
