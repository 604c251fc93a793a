import copy

import pytest
import torch
from torchvision.ops import MultiScaleRoIAlign, poolers

from fastanchors import AccelerationWarning, accelerate

from ..support.pooling import IMAGE, STRIDES, assert_taken_over, boxes, results

pytestmark = pytest.mark.filterwarnings("error::fastanchors.AccelerationWarning")

SIZES = [(200, 384), IMAGE]


def pooler(size=7, sampling_ratio=2, **options):
    return MultiScaleRoIAlign(list("0123"), size, sampling_ratio, **options)


def named(maps):
    return dict(zip("0123", maps)) | {"pool": maps[-1][..., ::2, ::2]}


def on(*lists):
    return lambda module, maps: module(named(maps), list(lists), SIZES)


@pytest.mark.parametrize("strides", [STRIDES, [16], [32, 32], [4, 16], [8, 16, 16]], ids=str)
@pytest.mark.parametrize(
    "options",
    [{}, {"size": (3, 5), "sampling_ratio": -1, "canonical_scale": 100, "canonical_level": 3}],
    ids=["usual", "other"],
)
def test_equals_torchvision(strides, options):
    assert_taken_over(pooler(**options), on(boxes(40), boxes(9, 1)), strides)


@pytest.mark.parametrize("counts", [(0, 5), (0, 0)])
def test_images_without_boxes(counts):
    assert_taken_over(pooler(), on(*map(boxes, counts)))


def test_an_inverted_box_and_boxes_that_need_gradients():
    given = boxes(5)
    given[4] = torch.tensor([90, 10, 20, 80])
    assert_taken_over(pooler(), on(given.requires_grad_(), given))
    results(accelerate(pooler()), on(given, given))
    assert given.grad is None


@pytest.mark.parametrize("compiled", [False, True])
def test_a_padded_batch(compiled):
    padded, counts = torch.stack([boxes(9), boxes(9, 1)]), torch.tensor([9, 4])

    def call(module, maps):
        return module.pool_padded(named(maps), padded, SIZES, counts)

    if compiled:
        call = torch.compile(call, fullgraph=True, dynamic=True, backend="aot_eager")
    pooled = results(accelerate(pooler()), call)[0]
    expected = results(pooler(), on(padded[0], padded[1, :4]))[0]
    torch.testing.assert_close(pooled[:13], expected, atol=5e-5, rtol=0)
    assert pooled.shape[0] == 18 and not pooled[13:].any()


class Finest(poolers.LevelMapper):
    def __call__(self, lists):
        return super().__call__(lists) * 0


def test_a_mapper_of_ones_own_is_called():
    call, stock = on(boxes(9), boxes(9, 1)), pooler()
    ours = accelerate(copy.deepcopy(stock))
    for module in (stock, ours):
        module.scales, module.map_levels = [1 / s for s in STRIDES], Finest(2, 5)
    with pytest.warns(AccelerationWarning, match="map_levels is a .*Finest"):
        torch.testing.assert_close(results(ours, call), results(stock, call))
