import pytest
import torch

from fastanchors import AccelerationWarning, accelerate

from ...support.pooling import STRIDES, assert_taken_over, boxes, results
from . import models  # noqa: F401  skips without detectron2

# isort: split
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes

pytestmark = pytest.mark.filterwarnings("error::fastanchors.AccelerationWarning")


def pooler(kind="ROIAlignV2", sampling_ratio=0, strides=STRIDES, *rule):
    return ROIPooler(7, [1 / stride for stride in strides], sampling_ratio, kind, *rule)


def on(*counts):
    return lambda module, maps: module(maps, [Boxes(boxes(n, n)) for n in counts])


@pytest.mark.parametrize("strides", [STRIDES, [16]], ids=str)
@pytest.mark.parametrize(("kind", "sampling_ratio"), [("ROIAlignV2", 0), ("ROIAlign", 2)])
def test_equals_detectron2(strides, kind, sampling_ratio):
    assert_taken_over(pooler(kind, sampling_ratio, strides), on(40, 9), strides)


@pytest.mark.parametrize("counts", [(0, 30), (0, 0)])
def test_another_rule_and_images_without_boxes(counts):
    assert_taken_over(pooler("ROIAlignV2", 0, STRIDES, 100, 3), on(*counts))


def test_roi_pool_is_left():
    with pytest.raises(TypeError, match=r"level_poolers\.0 is a torchvision.*RoIPool"):
        accelerate(pooler("ROIPool"))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda layer: layer.register_forward_hook(lambda _, __, out: 2 * out), "has hooks"),
        (lambda layer: setattr(layer, "aligned", False), "differ in more than their scales"),
    ],
)
def test_a_customised_level_is_called(change, reason):
    ours, stock = accelerate(pooler()), pooler()
    for module in (ours, stock):
        change(module.level_poolers[1])
    with pytest.warns(AccelerationWarning, match=reason):
        torch.testing.assert_close(results(ours, on(9, 8)), results(stock, on(9, 8)))
