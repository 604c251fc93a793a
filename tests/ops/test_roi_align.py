import math

import pytest
import torch
import torchvision
from torch.export import Dim

import fastanchors
from fastanchors import AnchorGrid, BoxCoding, LevelRule, reference

from ..contracts.test_derivatives import WAYS
from ..support import backends, scenes
from ..support.counts import counted
from ..support.layouts import LAYOUTS, channels_last, to_device
from ..support.parity import (
    assert_close,
    assert_identical,
    check,
    check_dtypes,
    check_exactly,
    check_layouts,
    run,
)

STRIDES = [4, 8, 16]
RULE = LevelRule(canonical_scale=24, canonical_level=3)


def pyramid(*shared, dtype=torch.float32, image=(80, 112)):
    rng = scenes.seeded(1)
    return [scenes.normal(rng, *shared, image[0] // s, image[1] // s, dtype=dtype) for s in STRIDES]


def scene(*shape, frames=1, dtype=torch.float32):
    """Boxes of every level, some of them partly outside the image."""
    rng = scenes.seeded(2)
    centers = torch.tensor(rng.uniform(0, (112, 80), (*shape, frames, 2)))
    half = torch.tensor(2 ** rng.uniform(0, 6, (*shape, frames, 2)))
    return torch.cat([centers - half, centers + half], -1).flatten(-2).to(dtype)


def gradients(function, features, *args, **kwargs):
    leaves = [level.detach().requires_grad_() for level in features]
    pooled = function(leaves, *args, **kwargs)
    grad = scenes.normal(scenes.seeded(3), *pooled.shape).to(pooled)
    return torch.autograd.grad(pooled, leaves, grad, materialize_grads=True)


def test_the_half_pixel(device):
    ramp, box = torch.arange(16.0).view(1, 1, 4, 4), torch.tensor([[1.0, 1, 3, 3]])
    assert check(device, "roi_align", ramp, box, 1, 1).item() == 7.5
    assert check(device, "roi_align", ramp, box, 1, 1, aligned=False).item() == 10


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sampling_ratio", [-1, 0, 1, 2, 3])
def test_equals_torchvision(device, aligned, sampling_ratio):
    level, boxes = pyramid(2, 5, dtype=torch.float64)[0], scene(24, dtype=torch.float64)
    boxes[:8], boxes[8] = boxes[:8].round(), 20
    images = (torch.arange(24) % 2).double()
    rois = torch.cat([images[:, None], boxes], 1)

    def theirs(maps):
        return torchvision.ops.roi_align(maps[0], rois, (3, 4), 0.25, sampling_ratio, aligned)

    def ours(maps):
        options = {
            "images": images.to(device),
            "sampling_ratio": sampling_ratio,
            "aligned": aligned,
        }
        return fastanchors.roi_align(maps, boxes.to(device), (3, 4), 4, **options)

    assert_close(ours([level.to(device)]), theirs([level]))
    assert_close(gradients(ours, [level.to(device)]), gradients(theirs, [level]))


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sampling_ratio", [1, 2])
def test_few_samples_on_every_edge(device, aligned, sampling_ratio):
    """The CPU finds their taps its own way. They lie on, between and beyond lines, in any order."""
    ends = torch.arange(-3, 7.5, 0.5)
    sides = torch.cartesian_prod(ends, ends)
    shuffled = sides[scenes.seeded(4).permutation(len(sides))]
    boxes = torch.stack([sides.repeat(2, 1), torch.cat([sides, shuffled])], 2).flatten(1)
    for shape in ((4, 3), (1, 2)):
        features = scenes.normal(scenes.seeded(4), 1, 2, *shape)
        options = {"sampling_ratio": sampling_ratio, "aligned": aligned}
        assert check_exactly(device, "roi_align", features, boxes, (1, 2), 1, **options).any()


# One box has a window of its own and thirty share one; the channels fill blocks, or do not.
@pytest.mark.parametrize(
    ("channels", "count"), [(2, 1), (3, 30), (32, 1), (37, 30), (100, 2), (288, 2)]
)
def test_layouts(device, channels, count):
    features, boxes = pyramid(2, channels), scene(2, count)
    check_exactly(device, "roi_align", features, boxes, (3, 2), STRIDES, levels=RULE)
    check_layouts(device, "roi_align", features, boxes, (3, 2), STRIDES, levels=RULE)

    arguments = boxes, (3, 2), STRIDES
    with backends.use(backends.BASELINE):
        expected = gradients(fastanchors.roi_align, features, *arguments, levels=RULE)
    assert_close(expected, gradients(reference.roi_align, features, *arguments, levels=RULE), 1e-5)
    for layout in LAYOUTS[:2]:
        moved = to_device(([layout(level) for level in features], *arguments), device)
        assert_identical(gradients(fastanchors.roi_align, *moved, levels=RULE), expected)


@pytest.mark.parametrize(("channels", "bins"), [(1, 1), (4, 2), (32, 1), (40, 1), (4, 9)])
def test_many_small_regions_share_their_windows(device, channels, bins):
    features, boxes = pyramid(1, channels)[:1], scene(200)
    arguments, options = (features, boxes, bins, 4), {"sampling_ratio": 2}
    check_exactly(device, "roi_align", *arguments, **options)
    check_layouts(device, "roi_align", *arguments, **options)
    with backends.use(backends.BASELINE):
        _, totals = counted(fastanchors.roi_align, *arguments, **options)
    assert totals["pooling windows"] == (32 if channels <= 4 else 1)
    assert totals["regions left in order"] == (bins < 9)
    actual, expected = (
        gradients(module.roi_align, *arguments, **options) for module in (fastanchors, reference)
    )
    assert_close(actual, expected, 1e-5)


@pytest.mark.parametrize("channels", [9, 37])
def test_samples_that_lie_far_apart(device, channels):
    features, boxes = (
        pyramid(1, channels, image=(400, 400))[:1],
        torch.tensor([[9.0, 5, 390, 380]] * 2),
    )
    check_layouts(device, "roi_align", features, boxes, 3, 4, sampling_ratio=2)
    actual = gradients(
        fastanchors.roi_align, *to_device((features, boxes), device), 3, 4, sampling_ratio=2
    )
    assert_close(actual, gradients(reference.roi_align, features, boxes, 3, 4, sampling_ratio=2))


@pytest.mark.parametrize(
    ("size", "width"), [((2, 70), 112), ((70, 2), 112), ((20, 3), 112), ((1, 60), 2400)]
)
def test_many_bins_and_taps(device, size, width):
    features, boxes = pyramid(1, 2, image=(80, width))[:1], torch.tensor([[3.0, 5, width, 70]])
    check_exactly(device, "roi_align", features, boxes, size, 4)
    actual = gradients(fastanchors.roi_align, *to_device((features, boxes), device), size, 4)
    assert_close(actual, gradients(reference.roi_align, features, boxes, size, 4), 1e-5)


def test_features_keep_their_dtype(device):
    features, boxes = pyramid(2, 68), scene(2, 4)
    features[0] = features[0] * 2.0 ** torch.arange(-26.0, 25, 0.75).view(68, 1, 1)
    check_dtypes(device, "roi_align", features, boxes, 2, STRIDES, levels=RULE)
    for dtype in (torch.float16, torch.bfloat16):
        half = to_device([channels_last(level.to(dtype)) for level in pyramid(2, 68)], device)
        assert (
            check_exactly(
                device, "roi_align", to_device(half, boxes.device), boxes, 2, STRIDES
            ).dtype
            == dtype
        )
        for grad in gradients(fastanchors.roi_align, half, boxes.to(device), 2, STRIDES):
            assert grad.dtype == dtype and grad.stride(1) == 1


@pytest.mark.parametrize(
    ("rule", "sides"),
    [
        (LevelRule.torchvision(), [111.9, 112, 223.9, 224]),
        (LevelRule.detectron2(448, 5), [111.9, 112, 223.9, 224]),
        (LevelRule.mmdetection(10), [19.9, 20, 39.9, 40]),
        (LevelRule(plus_one=True), [110.9, 111, 222.9, 223]),
    ],
)
def test_levels(device, rule, sides):
    features = [torch.full((1, 1, 80, 80), float(level)) for level in range(3)]
    boxes = torch.tensor([1, *sides, 300])[:, None] * torch.tensor([0, 0, 1, 1])
    pooled = check(device, "roi_align", features, boxes, 1, STRIDES, levels=rule, sampling_ratio=1)
    assert pooled.flatten().round().tolist() == [0, 0, 1, 1, 2, 2]


def test_given_levels(device):
    features = [torch.full((1, 1, 9, 9), level + 1.0) for level in range(3)]
    boxes, levels = torch.tensor([[0.0, 0, 16, 16]] * 5), torch.tensor([2, 0, 1, 3, -1])
    pooled = check(device, "roi_align", features, boxes, 1, STRIDES, levels=levels)
    assert pooled.flatten().tolist() == [3, 1, 2, 0, 0]


def test_bad_rows_give_zeros_and_no_gradient(device):
    features, boxes = pyramid(2, 4), scene(9)
    boxes[1, 0], boxes[2, 3], boxes[3] = math.nan, math.inf, torch.tensor([30, 0, 10, 20])
    images = torch.tensor([1, 0, 0, 0, -1, 2, math.nan, 1e30, 0])
    pooled = check(device, "roi_align", features, boxes, 2, STRIDES, images=images)
    assert pooled.flatten(1).any(1).tolist() == [True, *[False] * 7, True]
    features, boxes, images = to_device((features, boxes, images), device)
    leaves = [level.requires_grad_() for level in features]
    pooled = fastanchors.roi_align(leaves, boxes, 2, STRIDES, images=images)
    grad = torch.zeros_like(pooled)
    grad[1:8] = math.nan
    assert not any(level.any() for level in torch.autograd.grad(pooled, leaves, grad))


def test_an_infinite_pixel_spoils_only_the_bins_that_weigh_it(device):
    level, box = torch.ones(1, 4, 4, 4), torch.tensor([[0.0, 0, 4, 4]])
    level[..., 1, 1] = math.inf
    assert_identical(check(device, "roi_align", level, box, 4, 1), level)


@pytest.mark.parametrize("reach", [1e4, 1e9, 1e30, 3e38])
def test_a_vast_box(device, reach):
    boxes = torch.tensor([[-reach, -reach, reach, reach], [0, 0, reach, 8]])
    pooled = check_exactly(device, "roi_align", torch.ones(1, 1, 8, 8), boxes, 1, 1)
    # Along each side, the samples at -1, 0, ... 8 count.
    assert pooled[0].item() == pytest.approx((10 / (2 * reach)) ** 2, abs=1e-9)


def test_padded_proposals_go_in_as_they_are(device):
    features = pyramid(2, 4)
    grid = AnchorGrid.torchvision([32], [1], [16])
    head = features[2][:, :1], features[2] / 4
    found = reference.proposals(*head, grid, BoxCoding.torchvision(), (80, 112), max_output=40)
    options = {"counts": found.counts, "aligned": False}
    pooled = check(device, "roi_align", features, found.boxes, 2, STRIDES, **options)
    assert found.counts.max() < 40
    assert torch.equal(pooled.flatten(2).any(2), found.indices >= 0)


def test_a_tube_pools_each_frame_from_its_own_map(device):
    features, tubes = pyramid(2, 9, 3), scene(2, 6, frames=3)
    pooled = check_layouts(device, "roi_align", features, tubes, 2, STRIDES, levels=RULE)
    levels = (
        fastanchors.assign_levels(tubes, 2, 4, canonical_scale=24, canonical_level=3, frames=3) - 2
    )
    for frame, boxes in enumerate(tubes.split(4, -1)):
        maps = [level[:, :, frame] for level in features]
        alone = run(device, "roi_align", maps, boxes, 2, STRIDES, levels=levels)
        assert_identical(pooled[:, :, :, frame], alone)
    arguments = features, tubes, 2, STRIDES
    actual = gradients(fastanchors.roi_align, *to_device(arguments, device), frames=3)
    assert_close(actual, gradients(reference.roi_align, *arguments), 1e-5)


@pytest.mark.parametrize(
    "shape", [(0, 3, 4, 4, 2), (2, 0, 4, 4, 2), (2, 3, 0, 4, 2), (2, 3, 4, 4, 0)]
)
def test_empty(device, shape):
    level, boxes = torch.ones(shape[:4]), scene(shape[0], shape[4])
    assert not check(device, "roi_align", level, boxes, 2, 4).any()
    (grad,) = gradients(fastanchors.roi_align, [level.to(device)], boxes.to(device), 2, 4)
    assert grad.shape == level.shape and not grad.any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": torch.ones(3, 4)}, "unless `images` numbers them"),
        ({"boxes": torch.ones(2, 3, 5)}, "frames=T"),
        ({"boxes": torch.ones(2, 3, 8), "frames": 2}, "features' 1 frames"),
        ({"strides": [4, 8]}, "strides must have one number for each of the 3 levels"),
        ({"output_size": 0}, "output_size must be in"),
        ({"counts": torch.ones(2)}, "counts must be integers"),
        ({"features": [torch.ones(2, 1, 4, 4), torch.ones(2, 2, 2, 2)]}, "on every level"),
    ],
)
def test_refusals(change, message):
    call = {"features": pyramid(2, 1), "boxes": scene(2, 3), "output_size": 2, "strides": STRIDES}
    with pytest.raises(ValueError, match=message):
        fastanchors.roi_align(**call | change)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", WAYS)
def test_every_derivative_equals_the_references(way):
    def pooled(module, x):
        boxes = scene(1, 3, dtype=torch.float64) / 8 + x[0, 0, :3]
        return module.roi_align([x, x[..., :2].sin()], boxes, 2, [2, 4], levels=LevelRule(4, 2))

    x = scenes.normal(scenes.seeded(4), 1, 2, 4, 4, dtype=torch.float64)
    actual, expected = [WAYS[way](lambda x, m=m: pooled(m, x), x) for m in (fastanchors, reference)]
    assert_close(actual, expected, 1e-10)
    assert expected[0].any()


def test_finite_differences(device):
    level, boxes = to_device([pyramid(2, 2, dtype=torch.float64)[2], scene(2, 2).double()], device)
    inputs = level.requires_grad_(), boxes.requires_grad_()
    for test in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert test(lambda *x: fastanchors.roi_align(*x, 2, 16), inputs, fast_mode=True)


class Pool(torch.nn.Module):
    def forward(self, features, boxes, counts):
        return fastanchors.roi_align(features, boxes, 3, STRIDES, counts=counts, levels=RULE)


def batches():
    for images, rows, image in [(3, 7, (80, 176)), (2, 9, (96, 112)), (5, 13, (192, 128))]:
        yield pyramid(images, 8, image=image), scene(images, rows), torch.arange(images) + 4


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_one_compilation_serves_every_size(layout):
    torch.compiler.reset()
    compiled = torch.compile(Pool(), fullgraph=True, dynamic=True, backend="aot_eager")
    with (
        torch._dynamo.config.patch(error_on_recompile=True),
        torch.fx.experimental._config.patch(use_duck_shape=False),
    ):
        for features, *rest in batches():
            features = [layout(level) for level in features]
            assert_identical(
                gradients(compiled, features, *rest), gradients(Pool(), features, *rest)
            )


@pytest.mark.filterwarnings("ignore:Error detected")
def test_the_derivative_in_the_boxes_refuses_to_be_compiled():
    features, boxes, counts = next(batches())
    with pytest.raises(RuntimeError, match="detach"):
        compiled = torch.compile(Pool(), fullgraph=True, backend="aot_eager")
        compiled(features, boxes.requires_grad_(), counts).sum().backward()


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict):
    free = {0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    dynamic = [free] * 3, {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, {0: Dim.DYNAMIC}
    program = torch.export.export(Pool(), next(batches()), dynamic_shapes=dynamic, strict=strict)
    for inputs in batches():
        assert_identical(program.module()(*inputs), Pool()(*inputs))
        assert_identical(gradients(program.module(), *inputs), gradients(Pool(), *inputs))
