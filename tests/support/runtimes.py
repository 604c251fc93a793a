"""Exports a function to ONNX, and runs the result in ONNX Runtime and in OpenVINO."""

import io
import logging
import os
import sys
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves

from benchmarks.case import Unavailable
from benchmarks.peers import require

from .parity import assert_close

RUNTIMES = ["onnxruntime", "openvino"]
TOLERANCE = 2e-5
QUIET = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


class Program(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def needed(name):
    """Without the package the test skips, or fails in CI."""
    try:
        return require(name)
    except Unavailable as error:
        unbuilt = name == "onnxruntime" and sys.version_info >= (3, 15)
        reason = "it has no build for Python 3.15" if unbuilt else error
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name}: {reason}")


def free(*axes):
    return dict.fromkeys(axes, torch.export.Dim.DYNAMIC)


def export(function, inputs=(), dynamic=None):
    """The ONNX model of a function, a module or an exported program."""
    for name in ("onnxscript", *RUNTIMES):  # before the seconds that an export takes
        needed(name)
    if not isinstance(function, torch.export.ExportedProgram):
        function = Program(function).eval()
    shapes = dynamic and (tuple(dynamic),)
    # pytest listens to this logger, which makes torch describe every step.
    with mock.patch.object(logging.getLogger("torch.__trace"), "handlers", []):
        model = torch.onnx.export(
            function, inputs, dynamic_shapes=shapes, verbose=False
        ).model_proto
    assert {node.domain for node in model.graph.node} <= {""} and not model.functions
    needed("onnx").checker.check_model(model)
    return model


def traced(module, inputs, **options):
    """The ONNX model from the old exporter."""
    onnx, file = needed("onnx"), io.BytesIO()
    torch.onnx.export(module, inputs, file, dynamo=False, **options)
    return onnx.load_from_string(file.getvalue())


def load(model, runtime):
    """A function from the inputs, in any nesting, to a flat list of the outputs."""
    package, content = needed(runtime), model.SerializeToString()
    if runtime == "onnxruntime":
        options = package.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        session = package.InferenceSession(content, options, ["CPUExecutionProvider"])

        def run(arrays):
            return session.run(None, arrays)
    else:
        core = package.Core()
        options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
        compiled = core.compile_model(core.read_model(content), "CPU", options)

        def run(arrays):
            read = {name for port in compiled.inputs for name in port.names}
            found = compiled({name: arrays[name] for name in arrays if name in read})
            return [found[port] for port in compiled.outputs]

    def call(*inputs):
        arrays = [x.detach().contiguous().numpy() for x in tree_leaves(inputs)]
        named = {port.name: array for port, array in zip(model.graph.input, arrays, strict=True)}
        return [torch.tensor(array) for array in run(named)]

    return call


def one_operator(name, inputs, attributes=None, **_):
    """Stands in for ``torch.onnx.ops.symbolic``, which gives zeros outside an export."""
    helper, names = needed("onnx").helper, [f"input{n}" for n in range(len(inputs))]
    types = [helper.np_dtype_to_tensor_dtype(x.numpy().dtype) for x in inputs]
    graph = helper.make_graph(
        [helper.make_node(name, names, ["output"], **attributes or {})],
        name,
        [helper.make_tensor_value_info(*port, None) for port in zip(names, types)],
        [helper.make_empty_tensor_value_info("output")],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])
    return load(model, "onnxruntime")(inputs)[0]


def check(function, *calls, dynamic=None, tolerance=TOLERANCE):
    """Exports on the first call. On each one, both runtimes must agree with the kernels."""
    model = export(function, calls[0], dynamic)
    for runtime in RUNTIMES:
        run = load(model, runtime)
        for number, inputs in enumerate(calls):
            with torch.no_grad():
                expected = function(*inputs)
            assert_close(run(*inputs), expected, tolerance, f"in {runtime}, call {number}")
    return model
