import pytest
import torch

from fastanchors import accelerate

from ...support.pooling import STRIDES, assert_taken_over, boxes
from . import models  # noqa: F401  skips without mmdetection

# isort: split
from mmdet.models.roi_heads.roi_extractors import SingleRoIExtractor

pytestmark = pytest.mark.filterwarnings("error::fastanchors.AccelerationWarning")


def extractor(strides=STRIDES, finest_scale=56, **layer):
    layer = {"type": "RoIAlign", "output_size": 7, "sampling_ratio": 0} | layer
    return SingleRoIExtractor(layer, 6, strides, finest_scale)


def on(count, **options):
    rois = torch.cat([(torch.arange(count) % 2)[:, None], boxes(count)], 1)
    return lambda module, maps: module(tuple(maps), rois, **options)


@pytest.mark.parametrize("strides", [STRIDES, [16]], ids=str)
@pytest.mark.parametrize("factor", [None, 1.3])
@pytest.mark.parametrize(
    "options",
    [{}, {"finest_scale": 20, "output_size": (3, 5), "sampling_ratio": 2, "aligned": False}],
    ids=["usual", "other"],
)
def test_equals_mmdetection(strides, factor, options):
    assert_taken_over(extractor(strides, **options), on(40, roi_scale_factor=factor), strides)


def test_no_regions():
    assert_taken_over(extractor(), on(0))


def test_fewer_maps_than_layers():
    assert_taken_over(extractor(), on(20), STRIDES[:2])


def test_max_pooling_is_left():
    with pytest.raises(TypeError, match=r"roi_layers\.0\.pool_mode is 'max'"):
        accelerate(extractor(pool_mode="max"))
