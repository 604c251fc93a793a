"""OpenVINO's operators, with constant anchors, on inputs that are shared and not copied."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastanchors import reference

from ..agreement import rows
from ..case import Contender, Inputs
from ..scenes import SSD300, Pyramid, corners
from . import require

NAME = "OpenVINO"


def suppressor(
    iou_threshold: float, score_threshold: float, threads: int, cap: int | None
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """``NonMaxSuppression`` from boxes and scores ``[N, C, P]`` to rows of (image, class, box).

    It keeps at most ``cap`` boxes of each class.
    """
    ops = require("openvino").opset9
    boxes, scores = (ops.parameter(shape, np.float32) for shape in ([-1, -1, 4], [-1, -1, -1]))
    limits = np.int64(cap or 2**31 - 1), np.float32(iou_threshold), np.float32(score_threshold)
    node = ops.non_max_suppression(
        boxes, scores, *map(ops.constant, limits), sort_result_descending=False, output_type="i32"
    )
    run = _compiled([node.output(0)], [boxes, scores], threads)
    return lambda *arrays: run(*arrays)[0]


def soft_suppressor(
    sigma: float, score_threshold: float, threads: int, cap: int | None
) -> Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Gaussian ``NonMaxSuppression`` on one image and class: the picks and their scores."""
    ops = require("openvino").opset9
    boxes, scores = (ops.parameter(shape, np.float32) for shape in ([1, -1, 4], [1, 1, -1]))
    limits = np.int64(cap or 2**31 - 1), *map(np.float32, (1, score_threshold, sigma / 2))
    node = ops.non_max_suppression(
        boxes, scores, *map(ops.constant, limits), sort_result_descending=False, output_type="i32"
    )
    run = _compiled([node.output(0), node.output(1)], [boxes, scores], threads)

    def call(*arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        picks, decayed = run(*arrays)
        return picks[:, 2], decayed[:, 2]

    return call


def yolo(stream: Inputs, version: int, confidence: float, cap: int, threads: int) -> Contender:
    """Every class above ``confidence`` at IoU 0.45. No class keeps more than ``cap`` boxes."""
    suppress = suppressor(0.45, confidence, threads, cap)

    def image(values: Tensor) -> tuple[Tensor, ...]:
        if version == 5:
            values = values.index_select(0, (values[:, 4] > confidence).nonzero()[:, 0])
            boxes = corners(values[:, :2], values[:, 2:4])
            scores = (values[:, 5:] * values[:, 4:5]).T.contiguous()
        else:
            half = values[2:4] / 2
            boxes = torch.stack([*(values[:2] - half), *(values[:2] + half)], 1)
            scores = values[4:]
        kept = suppress(boxes.numpy()[None], scores.numpy()[None])
        _, label, anchor = torch.from_numpy(kept).long().unbind(1)
        best, order = scores[label, anchor].topk(min(cap, len(label)))
        return boxes[anchor[order]], best, label[order]

    return Contender.over(
        lambda prediction: [image(each) for each in prediction],
        stream,
        lambda found: [rows(*each) for each in found],
    )


def rpn(stream: Inputs, pyramid: Pyramid, top_k: int, threads: int) -> Contender:
    """``GenerateProposals`` on each level of one image, with constant anchors, then the merge."""
    ops = require("openvino").opset9
    arrays = [[level.numpy() for level in (*scores, *deltas)] for scores, deltas in stream]
    inputs = [ops.parameter(list(array.shape), np.float32) for array in arrays[0]]
    info = ops.constant(np.array([[*pyramid.image, 1]], np.float32))
    levels = []
    for level, anchors in enumerate(pyramid.levels(pyramid.anchors[None])):
        table = ops.constant(anchors.reshape(*pyramid.maps[level], -1, 4).numpy())
        head = inputs[len(pyramid.maps) + level], inputs[level]
        levels.append(ops.generate_proposals(info, table, *head, 1e-3, 0.7, top_k, top_k))
    joined = [ops.concat([level.output(i) for level in levels], 0).output(0) for i in (0, 1)]
    run = _compiled(joined, inputs, threads)

    def call(*head: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        boxes, logits = run(*head)
        best = np.argsort(-logits)[:top_k]
        return boxes[best], logits[best]

    return Contender.over(
        call, arrays, lambda found: [rows(found[0], torch.from_numpy(found[1]).sigmoid())]
    )


def ssd(stream: Inputs, threads: int) -> Contender:
    """``Softmax`` and ``DetectionOutput`` with constant priors, at torchvision's SSD settings."""
    ops = require("openvino").opset9
    batch = len(stream[0][0])
    arrays = [(logits.numpy(), deltas.flatten(1).numpy()) for logits, deltas in stream]
    logits, deltas = [ops.parameter(list(array.shape), np.float32) for array in arrays[0]]
    priors = reference.ssd_priors(**SSD300, clip=False)
    variances = torch.tensor([0.1, 0.1, 0.2, 0.2]).expand_as(priors)
    table = torch.stack([corners(priors[:, :2], priors[:, 2:]), variances]).view(1, 2, -1)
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

    return Contender.over(_compiled([node.output(0)], [logits, deltas], threads), arrays, view)


def roi_align(
    stream: Inputs, strides: Sequence[int], bins: int, samples: int, threads: int
) -> Contender:
    """``ExperimentalDetectronROIFeatureExtractor``, which also takes a whole pyramid."""
    ops = require("openvino").opset9
    arrays = [[boxes.numpy(), *(level.numpy() for level in maps)] for maps, boxes in stream]
    inputs = [ops.parameter(list(array.shape), np.float32) for array in arrays[0]]
    node = (
        require("openvino.utils.node_factory")
        .NodeFactory("opset6")
        .create(
            "ExperimentalDetectronROIFeatureExtractor",
            inputs,
            {
                "output_size": bins,
                "sampling_ratio": samples,
                "pyramid_scales": list(strides),
                "aligned": False,
            },
        )
    )
    run = _compiled([node.output(0)], inputs, threads)
    return Contender.over(run, arrays, lambda results: torch.from_numpy(results[0]))


def _compiled(outputs: list[Any], inputs: list[Any], threads: int) -> Callable[..., list[Any]]:
    openvino = require("openvino")
    options = {
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": 1,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
    }
    model = openvino.Core().compile_model(openvino.Model(outputs, inputs), "CPU", options)
    request = model.create_infer_request()

    def run(*arrays: np.ndarray) -> list[Any]:
        for place, array in enumerate(arrays):
            request.set_input_tensor(place, openvino.Tensor(array, shared_memory=True))
        return list(request.infer(share_outputs=True).values())

    return run
