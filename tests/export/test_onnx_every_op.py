"""Every registered op, with every option, is exported rightly or refused by name."""

import inspect
from unittest import mock

import pytest
import torch
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx.experimental.proxy_tensor import make_fx

import fastanchors as fa
from fastanchors.export.onnx import FORMS, form_of

from ..fuzz.calls import valid_call
from ..fuzz.oracle import answer
from ..fuzz.runner import describe
from ..support import raw, runtimes, scenes
from ..support.parity import assert_close

pytestmark = runtimes.QUIET

# Parts of a coding for which these ops take only the default.
ONE_VALUE = {
    "decode_points": ["bins"],
    "decode_rotated_boxes": ["plus_one", "inclusive_corner"],
    "encode_rotated_boxes": ["plus_one", "inclusive_corner"],
}
BOXES, SCORES = scenes.boxes(scenes.seeded(0), 6), torch.arange(6.0)


def lowered(function, *args, **kwargs):
    """The exporter's pass that meets the forms, without the seconds that all its others take."""
    functional = dispatch_functionalize(function, FunctionalTensorMode())
    with mock.patch("torch.onnx.is_in_onnx_export", return_value=True):
        make_fx(lambda a, k: functional(*a, **k), tracing_mode="fake")(args, kwargs)


def random_call(name, number):
    call = valid_call(scenes.seeded(number), name)
    if name == "roi_align":  # runtimes spread a NaN further, as docs/onnx.md says
        maps = call.arguments["features"]
        return call.changed(features=[level.float().nan_to_num(0, 0, 0) for level in maps])
    return call


def calls_with_every_option(name):
    """Random calls, among which each argument leaves its default."""
    calls = [random_call(name, number) for number in range(60)]
    for argument in calls[0].op._schema.arguments:
        values = [in_full(call)[argument.name] for call in calls]
        changed = [x for x in values if torch.is_tensor(x) or x != argument.default_value]
        assert changed or argument.name in ONE_VALUE.get(name, ()), argument.name
    return calls


def in_full(call):
    defaults = {argument.name: argument.default_value for argument in call.op._schema.arguments}
    return defaults | call.arguments


@pytest.mark.parametrize("name", FORMS)
def test_a_form_gives_what_the_kernels_give(name):
    """Forms run here as they stand, with ONNX Runtime for their ONNX operators."""
    for call in calls_with_every_option(name):
        form = form_of(call.op, in_full(call))
        with mock.patch("torch.onnx.ops.symbolic", runtimes.one_operator):
            found = form()
        try:
            assert_close(found, call(), runtimes.TOLERANCE)
        except AssertionError:  # the cosine of a vast angle, say, is torch's and not the kernels'
            assert_close(found, answer(call), runtimes.TOLERANCE, describe(call))


@pytest.mark.parametrize("name", sorted(set(raw.op_names()) - set(FORMS)))
def test_an_op_without_a_form_is_named(name):
    call = valid_call(scenes.seeded(0), name)
    with pytest.raises(NotImplementedError, match=f"cannot export {name} to ONNX.*been written"):
        lowered(call.op, **call.arguments)


@pytest.mark.parametrize("name", FORMS)
def test_an_argument_that_a_form_does_not_name_is_refused(name):
    call, form = valid_call(scenes.seeded(0), name), FORMS[name]
    signature = inspect.signature(form)
    first = next(
        key
        for key, value in call.arguments.items()
        if key in signature.parameters and value is not None
    )

    def forgetful(**_):
        raise AssertionError("the form was called")

    others = [item for key, item in signature.parameters.items() if key != first]
    forgetful.__signature__ = signature.replace(parameters=others)
    refusal = pytest.raises(NotImplementedError, match=f"cannot export {name} with {first}")
    with mock.patch.dict(FORMS, {name: forgetful}), refusal:
        lowered(call.op, **call.arguments)


def test_a_letterbox_needs_fixed_sizes():
    def program(prototypes, weights, boxes):
        return fa.prototype_masks(prototypes, weights, boxes, (30, 20), letterbox=True)

    inputs, dynamic = (torch.ones(2, 8, 8), torch.ones(6, 2), BOXES), [runtimes.free(1), {}, {}]
    with pytest.raises(torch.onnx.OnnxExporterError, match="cannot export prototype_masks with"):
        runtimes.export(program, inputs, dynamic)


def test_the_exporter_shows_a_bad_argument():
    with pytest.raises(torch.onnx.OnnxExporterError, match="iou_threshold must be in"):
        runtimes.export(lambda b, s: fa.nms(b, s, 50), (BOXES, SCORES))
