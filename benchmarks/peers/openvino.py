"""OpenVINO's operators, compiled for static shapes, on inputs that are bound once and shared."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastanchors import reference

from .. import heads
from ..agreement import rows
from ..case import Contender
from ..scenes import Head, Pyramid
from . import require

NAME = "OpenVINO"


def suppressor(
    shape: Sequence[int], iou_threshold: float, score_threshold: float, threads: int
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """``NonMaxSuppression`` from boxes and scores ``[N, C, P]`` to rows of (image, class, box)."""
    ops = require("openvino").opset9
    boxes = ops.parameter([shape[0], shape[2], 4], np.float32)
    scores = ops.parameter(list(shape), np.float32)
    limits = np.int64(shape[2]), np.float32(iou_threshold), np.float32(score_threshold)
    node = ops.non_max_suppression(
        boxes, scores, *map(ops.constant, limits), sort_result_descending=False, output_type="i32"
    )
    request = _request([node.output(0)], [boxes, scores], threads)
    return lambda *arrays: request.infer(arrays, share_inputs=True, share_outputs=True)[0]


def rpn(
    pyramid: Pyramid, scores: list[Tensor], deltas: list[Tensor], top_k: int, threads: int
) -> Contender:
    """``GenerateProposals`` on each level of one image, with constant anchors, then the merge."""
    ops = require("openvino").opset9
    arrays = [level.numpy() for level in (*scores, *deltas)]
    inputs = [ops.parameter(list(array.shape), np.float32) for array in arrays]
    info = ops.constant(np.array([[*pyramid.image, 1]], np.float32))
    levels = []
    for level, anchors in enumerate(pyramid.levels(pyramid.anchors()[None])):
        table = ops.constant(anchors.reshape(*pyramid.maps[level], -1, 4).numpy())
        head = inputs[len(scores) + level], inputs[level]
        levels.append(ops.generate_proposals(info, table, *head, 1e-3, 0.7, top_k, top_k))
    joined = [ops.concat([level.output(i) for level in levels], 0).output(0) for i in (0, 1)]
    run = _bound(joined, inputs, arrays, threads)

    def call() -> tuple[np.ndarray, np.ndarray]:
        boxes, logits = run()
        best = np.argsort(-logits)[:top_k]
        return boxes[best], logits[best]

    return Contender(call, lambda found: [rows(found[0], torch.from_numpy(found[1]).sigmoid())])


def ssd(head: Head, threads: int) -> Contender:
    """``Softmax`` and ``DetectionOutput`` with constant priors, at torchvision's SSD settings."""
    ops = require("openvino").opset9
    batch = len(head.logits)
    arrays = [head.logits.numpy(), head.deltas.flatten(1).numpy()]
    logits, deltas = [ops.parameter(list(array.shape), np.float32) for array in arrays]
    priors = reference.ssd_priors(**heads.SSD300, clip=False)
    variances = torch.tensor([0.1, 0.1, 0.2, 0.2]).expand_as(priors)
    table = torch.stack([heads.corners(priors[:, :2], priors[:, 2:]), variances]).view(1, 2, -1)
    node = ops.detection_output(
        deltas,
        ops.reshape(ops.softmax(logits, 2), [batch, -1], False),
        ops.constant(table.numpy()),
        {
            "background_label_id": 0,
            "code_type": "caffe.PriorBoxParameter.CENTER_SIZE",
            "normalized": True,
            "confidence_threshold": 0.01,
            "top_k": 400,
            "clip_before_nms": True,
            "nms_threshold": 0.45,
            "keep_top_k": [200],
        },
    )

    def view(outputs: list[np.ndarray]) -> list[Tensor]:
        found = outputs[0][0, 0]
        found = found[np.cumsum(found[:, 0] < 0) == 0]
        images = [found[found[:, 0] == image] for image in range(batch)]
        return [rows(image[:, 3:] * 300, image[:, 2], image[:, 1]) for image in images]

    return Contender(_bound([node.output(0)], [logits, deltas], arrays, threads), view)


def _request(outputs: list[Any], inputs: list[Any], threads: int) -> Any:
    openvino = require("openvino")
    options = {
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": 1,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
    }
    model = openvino.Core().compile_model(openvino.Model(outputs, inputs), "CPU", options)
    return model.create_infer_request()


def _bound(
    outputs: list[Any], inputs: list[Any], arrays: list[np.ndarray], threads: int
) -> Callable[[], list[np.ndarray]]:
    request = _request(outputs, inputs, threads)
    for place, array in enumerate(arrays):
        request.set_input_tensor(place, require("openvino").Tensor(array, shared_memory=True))
    return lambda: list(request.infer(share_outputs=True).values())
