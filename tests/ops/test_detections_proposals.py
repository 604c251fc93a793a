import pytest
import torch
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import AnchorGenerator, RegionProposalNetwork

from fastanchors import AnchorGrid, BoxCoding

from ..support import scenes
from ..support.parity import assert_close, check, run

STRIDES, SIZES = (4, 8, 16), [(128, 160), (100, 131)]


def rpn_outputs(frames=1, image=SIZES[0]):
    """Scores, deltas and a grid of three shapes that equals torchvision's."""
    rng = scenes.seeded(frames)
    maps = [(image[0] // stride, image[1] // stride) for stride in STRIDES]
    cells = AnchorGenerator(((16,), (32,), (64,)), ((0.5, 1, 2),) * 3).cell_anchors
    return (
        [scenes.scores(rng, 2, 3, *size) * 6 - 3 + 1e-3 * rng.random() for size in maps],
        [scenes.normal(rng, 2, 12 * frames, *size, scale=0.3) for size in maps],
        AnchorGrid([cell.repeat(1, frames) for cell in cells], STRIDES),
    )


@pytest.mark.parametrize(
    "options",
    [
        {"top_k": 100},
        {"top_k": None, "max_output": 30, "iou_threshold": 0.3},
        {"top_k": 60, "max_output": None, "iou_threshold": None},
        {"max_per_level": 20, "min_size": 12, "center_inside": True},
        {"activation": "sigmoid", "score_threshold": 0.94},
    ],
    ids=str,
)
@pytest.mark.parametrize("frames", [1, 3])
def test_options(device, frames, options):
    check(device, "proposals", *rpn_outputs(frames), BoxCoding.detectron(), SIZES, **options)


@pytest.mark.large
def test_a_large_image(device):
    inputs = rpn_outputs(image=(640, 800))
    check(device, "proposals", *inputs, BoxCoding.torchvision(), (640, 800), max_output=300)


def test_rows_and_decoded_tubes(device):
    scores, deltas, grid = rpn_outputs()
    maps = [level.shape[-2:] for level in scores]
    rows = torch.cat([level.movedim(1, -1).flatten(1) for level in scores], dim=1)
    options = {"top_k": 50, "feature_sizes": maps}
    check(device, "proposals", rows, deltas, grid, BoxCoding.torchvision(), SIZES, **options)
    tubes = scenes.boxes(scenes.seeded(4), 200, frames=2).view(2, 100, 8)
    check(device, "proposals", [rows[:, :100]], tubes, None, BoxCoding.decoded(), SIZES, frames=2)


def test_equals_torchvisions_rpn(device):
    scores, deltas, grid = rpn_outputs()
    generator = AnchorGenerator(((16,), (32,), (64,)), ((0.5, 1, 2),) * 3)
    limits = {"testing": 200}, {"testing": 300}
    rpn = RegionProposalNetwork(generator, lambda _: (scores, deltas), 0.7, 0.3, 1, 1, *limits, 0.7)
    images = ImageList(torch.zeros(2, 3, *SIZES[0]), SIZES)
    expected, _ = rpn.eval()(images, dict(enumerate(scores)))
    options = {"top_k": 200, "max_output": 300, "min_size": rpn.min_size}
    result = run(
        device, "proposals", scores, deltas, grid, BoxCoding.torchvision(), SIZES, **options
    )
    assert_close([image.boxes for image in result.per_image()], expected)
