"""The ops give the same bits after export, save, load and AOTInductor."""

import math

import pytest
import torch

import fastanchors
from fastanchors import LateFactors, SoftNMS

from ..contracts.test_stored_formats import FORMAT_1, stored
from ..contracts.test_tracing import CODING, GRID, PROGRAMS, SHAPES, head_outputs
from ..support.exporting import SAVES_NESTED_LISTS, Function, RawCalls, free_sizes, public_calls
from ..support.layouts import to_device
from ..support.parity import assert_close, assert_identical
from .packages import compiled


def test_every_op(where):
    module = RawCalls(public_calls(2), where)
    package = compiled(module, (module.inputs,))
    for inputs in (module.inputs, [x / 2 if x.is_floating_point() else x for x in module.inputs]):
        results = package(inputs)
        for name, expected in module(inputs).items():
            assert_identical(results[name], expected, name)


def restated_calls(images, scores, deltas):
    """Those whose arguments a package cannot pass as they are."""
    device, maps = images.device, [level.shape[-2:] for level in scores]
    lists = [8, 16], [16, 32], [32, 50], [[2], []]

    def detect(**options):
        return fastanchors.detections(
            scores, deltas, GRID, CODING, activation="sigmoid", iou_threshold=0.5, **options
        )

    return {
        "no class": detect(classes=[], max_output=5),
        "infinity": detect(score_threshold=-math.inf, min_size=-math.inf),
        "an ending": detect(
            factors=[level[:, ::3] for level in scores], ending=LateFactors(), top_k=20
        ),
        "a soft ending": detect(ending=SoftNMS("gaussian"), top_k=20, max_per_group=4),
        "a fixed size": fastanchors.ssd_priors(300, maps, *lists, device=device),
        "a free size": fastanchors.ssd_priors(images.shape[-2:], maps, *lists, device=device),
        "float64": fastanchors.grid_anchors(GRID, maps, dtype=torch.float64, device=device),
        "another device": fastanchors.grid_anchors(GRID, maps, device="cpu"),
    }


def test_dynamic_batch_and_image_size(where):
    def everything(*inputs):
        with torch.device(where):
            results = {program.__name__: program(*inputs) for program in PROGRAMS}
        return results | restated_calls(*inputs)

    inputs = to_device(head_outputs(*SHAPES[0]), where)
    package = compiled(Function(everything), inputs, free_sizes(inputs))
    for shape in SHAPES:
        inputs = to_device(head_outputs(*shape), where)
        results = package(*inputs)
        assert type(results["capped_engine"]) is fastanchors.Detections
        for name, expected in everything(*inputs).items():
            assert_identical(results[name], expected, name)


@pytest.mark.skipif(not SAVES_NESTED_LISTS, reason="a newer torch saved it")
def test_a_program_of_an_earlier_release():
    path = torch._inductor.aoti_compile_and_package(torch.export.load(FORMAT_1 / "every_op.pt2"))
    inputs, results = stored("every_op.pt")
    assert_close(torch._inductor.aoti_load_package(path)(*inputs), results)


@torch.no_grad()
def test_a_convolution_over_a_varying_number_of_regions_is_refused():
    def program(features, weight, boxes):
        boxes = boxes[fastanchors.nms(boxes, boxes[:, 0], 0.5)]
        pooled = fastanchors.roi_align(
            [features], boxes[None], 7, [1], sampling_ratio=2, aligned=True
        )
        masks = torch.conv2d(pooled[0], weight)[:, 0]
        return fastanchors.paste_masks(masks, boxes, (20, 20), rule="torchvision")

    inputs = torch.rand(1, 3, 20, 20), torch.rand(2, 3, 3, 3), 20 * torch.rand(5, 4)
    with pytest.raises(ValueError, match=r"miscompiles a convolution.*max_output"):
        compiled(Function(program), inputs)


def test_torch_still_mistakes_the_layout_of_such_a_convolution():
    """The refusal can go once this fails."""

    def program(maps, weight, chosen):
        return torch.conv2d(maps[chosen], weight)

    weight = torch.rand(2, 3, 3, 3).contiguous(memory_format=torch.channels_last)
    inputs = torch.rand(5, 3, 7, 7), weight, torch.arange(5) > 1
    (recorded,) = torch.export.export(Function(program), inputs).graph.output_node().args[0]
    assert recorded.meta["val"].stride(3) == 1 != program(*inputs).stride(3)


def test_an_empty_list_is_refused_by_name():
    def program(like):
        return fastanchors.ssd_priors(300, [], [], [], [], []) + like

    with pytest.raises(ValueError, match="feature_sizes must not be empty"):
        compiled(Function(program), (torch.ones(4),))
