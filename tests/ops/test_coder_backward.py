"""The kernels of decoding's gradients."""

import pytest
import torch
from torch.autograd import gradcheck

import fastanchors
from fastanchors import reference

from ..support import backends, codings, scenes
from ..support.codings import CODINGS
from ..support.layouts import LAYOUTS, to_device
from ..support.parity import assert_close, assert_identical


def leaves(tensors, device):
    return [tensor.detach().requires_grad_() for tensor in to_device(tensors, device)]


def gradients(function, device, deltas, anchors, grad, coding, **options):
    inputs = leaves([deltas, anchors], device)
    return torch.autograd.grad(
        function(*inputs, coding, **options), inputs, to_device(grad, device)
    )


@pytest.mark.parametrize("name", CODINGS)
def test_decode_boxes_gradcheck(device, name):
    coding = CODINGS[name]
    tubes = codings.inputs(scenes.seeded(1), coding, 2, 3, sets=2, frames=2, dtype=torch.float64)
    for sizes in (None, [(120, 150), (170, 100)]):
        assert gradcheck(
            lambda d, a, sizes=sizes: fastanchors.decode_boxes(
                d, a, coding, image_sizes=sizes, frames=2
            ),
            leaves(tubes, device),
            fast_mode=True,
        )


@pytest.mark.parametrize("name", codings.FOR_POINTS)
def test_decode_points_gradcheck(device, name):
    coding = CODINGS[name]
    inputs = codings.inputs(scenes.seeded(2), coding, 2, 3, dtype=torch.float64)
    assert gradcheck(
        lambda d, a: fastanchors.decode_points(d, a, coding), leaves(inputs, device), fast_mode=True
    )


@pytest.mark.parametrize("name", CODINGS)
@pytest.mark.parametrize("shape", [(33,), (2, 9)], ids=["single", "batch"])
def test_every_entry_equals_autograd(device, name, shape):
    rng, coding, cpu = scenes.seeded(3), CODINGS[name], torch.device("cpu")
    sets = frames = len(shape)
    inputs = codings.inputs(rng, coding, *shape, sets=sets, frames=frames, dtype=torch.float64)
    grad = scenes.normal(rng, *shape, sets * frames * 4, dtype=torch.float64)
    arguments, options = (*inputs, grad, coding), {"image_sizes": (150, 170), "frames": frames}
    expected = gradients(reference.decode_boxes, cpu, *arguments, **options)
    result = gradients(fastanchors.decode_boxes, device, *arguments, **options)
    assert_close(result, expected, 1e-11)
    with backends.use(backends.BASELINE):
        baseline = gradients(fastanchors.decode_boxes, cpu, *arguments, **options)
    assert_identical(result[0], baseline[0])


@pytest.mark.parametrize("function", ["decode_boxes", "decode_points"])
@pytest.mark.parametrize("anchor_shape", [(21,), (1, 21), (2, 21)])
def test_layouts_and_anchors_per_image(device, function, anchor_shape):
    rng, coding = scenes.seeded(4), CODINGS["mmdetection"]
    tensors = [
        scenes.normal(rng, 2, 21, 8),
        codings.anchors(rng, "corners", *anchor_shape),
        scenes.normal(rng, 2, 21, 8),
    ]
    expected = gradients(getattr(reference, function), torch.device("cpu"), *tensors, coding)
    for layout in LAYOUTS:
        result = gradients(getattr(fastanchors, function), device, *map(layout, tensors), coding)
        assert_close(result, expected, 1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_deltas_get_their_own_dtype(device, dtype):
    rng, coding = scenes.seeded(5), CODINGS["ssd"]
    deltas, anchors = codings.inputs(rng, coding, 30)
    rest = (anchors, scenes.normal(rng, 30, 4), coding)
    narrow = gradients(fastanchors.decode_boxes, device, deltas.to(dtype), *rest)
    wide = gradients(fastanchors.decode_boxes, device, deltas.to(dtype).float(), *rest)
    assert_identical(narrow, (wide[0].to(dtype), wide[1]))


@pytest.mark.parametrize("wanted", [0, 1], ids=["deltas", "anchors"])
def test_one_input_alone_through_a_sum(device, wanted):
    coding = CODINGS["torchvision"]
    results = []
    for module in (fastanchors, reference):
        inputs = to_device(codings.inputs(scenes.seeded(6), coding, 2, 9), device)
        inputs[wanted].requires_grad_()
        module.decode_boxes(*inputs, coding).sum().backward()
        results.append(inputs[wanted].grad)
    assert_close(*results, 1e-5)


def test_a_clamped_size_has_no_gradient(device):
    deltas, anchors = torch.tensor([[0, 0, 500.0, 0]]), torch.tensor([[0.0, 0, 16, 16]])
    grad, coding = torch.tensor([[0.0, 0, 1, 1]]), fastanchors.BoxCoding.torchvision()
    result = gradients(fastanchors.decode_boxes, device, deltas, anchors, grad, coding)
    assert result[0].tolist() == [[16, 16, 0, 8]]


@pytest.mark.parametrize("module", [fastanchors, reference], ids=["kernels", "reference"])
def test_a_corner_exactly_on_the_border_keeps_its_gradient(device, module):
    deltas, anchors = torch.zeros(1, 4), torch.tensor([[0.0, 0, 16, 16]])
    arguments = (deltas, anchors, torch.ones(1, 4), fastanchors.BoxCoding.torchvision())
    result = gradients(module.decode_boxes, device, *arguments, image_sizes=(16, 16))
    assert result[0].tolist() == [[32, 32, 0, 0]]


def test_empty(device):
    deltas, anchors = torch.zeros(2, 0, 4), torch.zeros(0, 4)
    result = gradients(fastanchors.decode_boxes, device, deltas, anchors, deltas, CODINGS["ssd"])
    assert_identical(result, (deltas, anchors))
