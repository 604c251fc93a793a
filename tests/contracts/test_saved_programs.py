"""torch.export saves and loads every public op, and each kind of result."""

import pytest
import torch
from torch.utils._pytree import tree_structure, treespec_dumps

import fastanchors
from fastanchors.compat import torchvision
from fastanchors.export import aotinductor
from fastanchors.video_rpn import VideoRPN

from ..fuzz.calls import valid_call
from ..support import raw, scenes
from ..support.exporting import Function, RawCalls, free_sizes, public_calls, saved_and_loaded
from ..support.layouts import map_tensors, needing_grad
from ..support.parity import assert_identical
from .test_tracing import SHAPES, capped_engine, head_outputs


def test_every_op():
    module = RawCalls(public_calls(1), torch.device("cpu"))
    program = saved_and_loaded(module, (module.inputs,)).module()
    assert_identical(program(module.inputs), module(module.inputs))


@pytest.mark.parametrize("name", [name for name in raw.op_names() if not name.startswith("_")])
def test_a_call_that_is_restated_for_aotinductor_gives_the_same(name):
    """On more calls than tests/deployment has the time to compile."""
    for seed in range(40):
        call = valid_call(scenes.seeded(seed), name)
        if call.op in aotinductor.SUBSTITUTES:
            restated = aotinductor.SUBSTITUTES[call.op](**call.arguments)
        else:
            args, kwargs = aotinductor.passable(call.op, call.arguments)
            restated = call.op(*args, **kwargs)
        assert_identical(restated, call(), f"seed {seed}")


def test_sizes_stay_dynamic_when_the_inputs_need_gradients():
    """As a head's outputs do, unless the user exports under ``no_grad``."""
    first, second = [map_tensors(needing_grad, head_outputs(*shape)) for shape in SHAPES[:2]]
    program = saved_and_loaded(Function(capped_engine), first, free_sizes(first)).module()
    assert_identical(program(*second), capped_engine(*second))


def test_ssd_priors_leave_no_nested_list_in_a_program():
    def priors(images, scores, _):
        maps = [level.shape[-2:] for level in scores]
        return fastanchors.ssd_priors(images.shape[-2:], maps, [8, 16], [16, 32], [], [[2], []])

    first, second = [head_outputs(*shape) for shape in SHAPES[:2]]
    program = saved_and_loaded(Function(priors), first, free_sizes(first))
    assert "fastanchors.ssd_priors" not in program.graph_module.code
    assert_identical(program.module()(*second), priors(*second))


def test_results_keep_their_types():
    def both(*inputs):
        found = capped_engine(*inputs)
        return found, found.per_image()

    program = saved_and_loaded(Function(both), head_outputs(2, 3, 4)).module()
    inputs = head_outputs(2, 3, 4)
    inputs[1][0] -= 9
    found, images = program(*inputs)
    assert type(found) is fastanchors.Detections and type(images[1]) is fastanchors.ImageDetections
    assert_identical((found, images), both(*inputs))


@torch.no_grad()
def test_the_video_rpn():
    rng, rpn = scenes.seeded(0), VideoRPN(2, 3, post_nms_top_n=10)
    features = [scenes.normal(rng, 1, 2, 3, side, side) for side in (16, 8, 4, 2, 1)]
    output = saved_and_loaded(rpn, (features, (64, 64))).module()(features, (64, 64))
    assert_identical(output.rois(), rpn(features, (64, 64)).rois())


def test_every_public_tuple_of_tensors_can_be_saved():
    kinds = [
        kind
        for module in (fastanchors, fastanchors.video_rpn, torchvision)
        for kind in vars(module).values()
        if hasattr(kind, "_fields") and "Tensor" in str(kind.__annotations__)
    ]
    assert fastanchors.Detections in kinds
    for kind in kinds:
        assert kind.__name__ in treespec_dumps(tree_structure(kind(*kind._fields)))
