"""ONNX Runtime's ``NonMaxSuppression``."""

from collections.abc import Callable

import numpy as np

from . import require

NAME = "ONNX Runtime"


def suppressor(
    iou_threshold: float, score_threshold: float, threads: int, cap: int | None
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """From boxes ``[N, P, 4]`` and scores ``[N, C, P]`` to rows of (image, class, box)."""
    onnx, runtime = require("onnx"), require("onnxruntime")
    make, types = onnx.helper, onnx.TensorProto
    limits = [
        make.make_tensor("cap", types.INT64, [1], [cap or 2**31 - 1]),
        make.make_tensor("iou", types.FLOAT, [1], [iou_threshold]),
        make.make_tensor("least", types.FLOAT, [1], [score_threshold]),
    ]
    inputs = [
        make.make_tensor_value_info("boxes", types.FLOAT, [None, None, 4]),
        make.make_tensor_value_info("scores", types.FLOAT, [None, None, None]),
    ]
    node = make.make_node("NonMaxSuppression", [each.name for each in inputs + limits], ["kept"])
    output = make.make_tensor_value_info("kept", types.INT64, [None, 3])
    graph = make.make_graph([node], "nms", inputs, [output], limits)
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=8)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda boxes, scores: session.run(["kept"], {"boxes": boxes, "scores": scores})[0]
