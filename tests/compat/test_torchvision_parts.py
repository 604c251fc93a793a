"""The anchor generators and the box coder beside torchvision's."""

import inspect

import pytest
import torch
from torchvision.models.detection import _utils, anchor_utils
from torchvision.models.detection.image_list import ImageList

from fastanchors.compat import torchvision as compat

SSD300 = {
    "aspect_ratios": [[2], [2, 3], [2, 3], [2, 3], [2], [2]],
    "scales": [0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05],
    "steps": [8, 16, 32, 64, 100, 300],
}
SSD_MAPS = [(size, size) for size in (38, 19, 10, 5, 3, 1)]
GENERATORS = [
    ("AnchorGenerator", {}, (540, 960), [(68, 120)]),
    (
        "AnchorGenerator",
        {"sizes": (32, 64, 128), "aspect_ratios": (0.5, 1.0, 2.0)},
        (200, 333),
        [(25, 42), (13, 21), (7, 11)],
    ),
    (
        "AnchorGenerator",
        {"sizes": ((5, 7.5), (33,)), "aspect_ratios": ((0.3,), (1, 4))},
        (64, 48),
        [(16, 12), (1, 1)],
    ),
    ("DefaultBoxGenerator", SSD300, (300, 300), SSD_MAPS),
    ("DefaultBoxGenerator", {**SSD300, "clip": False}, (301, 533), SSD_MAPS),
    ("DefaultBoxGenerator", {"aspect_ratios": [[2, 3]] * 2}, (320, 200), [(20, 13), (10, 7)]),
    ("DefaultBoxGenerator", {"aspect_ratios": [[]]}, (50, 70), [(3, 6)]),
]


def inputs(image_size, maps, device, dtype=torch.float32):
    images = ImageList(torch.empty(2, 0, *image_size, device=device), [image_size, (9, 9)])
    return images, [torch.empty(2, 0, *size, device=device, dtype=dtype) for size in maps]


@pytest.mark.parametrize(
    "stock", [anchor_utils.AnchorGenerator, anchor_utils.DefaultBoxGenerator, _utils.BoxCoder]
)
def test_signatures(stock):
    ours = getattr(compat, stock.__name__)
    for name, method in inspect.getmembers(stock, inspect.isfunction):
        parameters = inspect.signature(getattr(ours, name)).parameters
        assert list(parameters) == list(inspect.signature(method).parameters)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("name", "options", "image_size", "maps"), GENERATORS)
def test_anchors_equal_torchvisions_float32_ones(name, options, image_size, maps, dtype, device):
    expected = getattr(anchor_utils, name)(**options)(*inputs(image_size, maps, device))
    anchors = getattr(compat, name)(**options)(*inputs(image_size, maps, device, dtype))
    torch.testing.assert_close(anchors, expected, rtol=0, atol=0)
    assert anchors[0].data_ptr() != anchors[1].data_ptr()


def test_an_inexact_stride_is_kept():
    last = compat.AnchorGenerator()(*inputs((540, 960), [(68, 120)], "cpu"))[0][-1]
    assert ((last[:2] + last[2:]) / 2).tolist() == [952, 469]


def test_changed_cell_anchors_apply():
    generator, arguments = compat.AnchorGenerator(), inputs((64, 64), [(4, 4)], "cpu")
    before = generator(*arguments)[0]
    generator.cell_anchors[0] += 3
    assert torch.equal(generator(*arguments)[0], before + 3)


def test_a_table_that_a_stock_half_precision_pass_rounded():
    generator, arguments = compat.AnchorGenerator([(510,)]), inputs((64, 64), [(4, 4)], "cpu")
    expected = generator(*arguments)
    generator.set_cell_anchors(torch.bfloat16, "cpu")
    assert generator.cell_anchors[0].max() == 360 != expected[0][0, 2]
    torch.testing.assert_close(generator(*arguments), expected, rtol=0, atol=0)
    generator.cell_anchors[0][0] = 0  # a table of the user's own is left alone
    assert generator(*arguments)[0][0].tolist() == [0, 0, 0, 0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("generator", [compat.AnchorGenerator(), compat.DefaultBoxGenerator([[2]])])
@pytest.mark.torchscript
def test_generators_trace_as_torchvisions_and_refuse_scripting(generator):
    images, maps = inputs((64, 64), [(4, 4)], "cpu")
    with pytest.raises(RuntimeError, match="use torchvision's class"):
        torch.jit.script(generator)
    traced = torch.jit.trace(lambda level: generator(images, [level]), maps[0])
    _, other = inputs((64, 64), [(8, 2)], "cpu")
    torch.testing.assert_close(traced(other[0]), generator(images, other))


@pytest.mark.parametrize("generator", [compat.AnchorGenerator(), compat.DefaultBoxGenerator([[2]])])
def test_too_many_feature_maps(generator):
    with pytest.raises(ValueError, match="1 feature maps, got 2"):
        generator(*inputs((64, 64), [(4, 4), (2, 2)], "cpu"))


def random_boxes(counts, device, seed):
    values = torch.rand(sum(counts), 4, generator=torch.Generator().manual_seed(seed)) * 100 + 1
    values[:, 2:] += values[:, :2]
    return list(values.to(device).split(counts))


@pytest.mark.parametrize("arguments", [((1.0, 1.0, 1.0, 1.0),), ((10, 9, 5, 4), 0.5)])
@pytest.mark.parametrize("counts", [[37], [20, 0, 17]])
def test_coder(arguments, counts, device):
    ours, theirs = compat.BoxCoder(*arguments), _utils.BoxCoder(*arguments)
    boxes, objects = random_boxes(counts, device, 0), random_boxes(counts, device, 1)
    torch.testing.assert_close(ours.encode(objects, boxes), theirs.encode(objects, boxes))

    deltas = (torch.randn(37, 12, generator=torch.Generator().manual_seed(2)) * 3).to(device)
    results = []
    for coder in (ours, theirs):
        decoded = coder.decode(deltas.requires_grad_(), boxes)
        results.append((decoded, *torch.autograd.grad(decoded[..., 2:].sum(), deltas)))
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-3)


def test_encoding_has_torchvisions_gradients():
    boxes, objects = (random_boxes([9], "cpu", seed)[0].requires_grad_() for seed in (0, 1))
    results = []
    for kind in (compat.BoxCoder, _utils.BoxCoder):
        deltas = kind((10, 10, 5, 5)).encode_single(objects, boxes)
        results.append(torch.autograd.grad(deltas.sum(), (objects, boxes)))
    torch.testing.assert_close(*results)


def test_coder_edge_cases(device):
    coder = compat.BoxCoder((1, 1, 1, 1))
    anchor = torch.tensor([[1026, 1026, 1030, 1030]], device=device)
    zeros = torch.zeros(1, 4, dtype=torch.bfloat16, device=device)
    assert coder.decode_single(zeros, anchor).tolist() == anchor.tolist()
    assert coder.encode_single(anchor, anchor).tolist() == zeros.tolist()
    assert coder.decode(zeros.new_zeros(0, 12), [anchor[:0]]).shape == (0, 3, 4)
    with pytest.raises(TypeError, match="boxes must be a list"):
        coder.decode(zeros, anchor)
