"""Changes arguments to other values of their schema types, which may or may not be valid.

A size is small or beyond the limits. One just inside them would take gigabytes.
"""

import itertools
import math
from typing import get_args

import torch
from torch.utils._pytree import tree_leaves

from fastanchors.merging import BoxRule, ScoreRule

from ..support import scenes
from ..support.layouts import map_tensors
from ..support.masks import RULES
from ..support.problems import pick

INTS = [-1, 0, 1, 2, 3, 17, 65, -5, 2**31, 2**32 + 1, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [*scenes.EXTREMES, -1.0, 0.5, 1.0, 1.0000001, 45.0, 5e-324, 1e300, -1e300]
STRINGS = {
    ("form", "anchor_form"): ["corners", "centers", "points", "strided", "rotated", "none"],
    ("clipping",): ["center", "upright"],
    ("kind",): ["delta", "linear", "distance", "corners", "yolov3", "yolov5"],
    ("activation",): ["none", "sigmoid", "softmax"],
    ("factor_mode",): ["product", "sqrt"],
    ("top_k_per", "nms_per"): ["image", "level", "class"],
    ("rule",): ["ultralytics", "tood", "yolox", "rtmdet", *RULES],
    ("overlap",): ["iou", "ios", "iof", "diou", "probiou"],
    ("rotation",): ["cw_radians", "cw_degrees", "ccw_radians", "ccw_degrees"],
    ("method",): ["linear", "gaussian"],
    ("box",): get_args(BoxRule),
    ("score",): get_args(ScoreRule),
    ("force",): ["none", "low_quality", "best_anchor", "all_best_anchors"],
}
DTYPES = [
    *(torch.float16, torch.bfloat16, torch.float64, torch.float8_e4m3fn, torch.complex64),
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint16),
]


def mutated(rng, call):
    """The changed call. Half of the time a tensor is changed, however many options there are."""
    items = call.op._schema.arguments
    tensors = [item for item in items if "Tensor" in str(item.type)]
    if tensors and rng.random() < 0.1:
        return _resized(rng, call)
    return mutated_in(rng, call, pick(rng, *(tensors if tensors and rng.random() < 0.5 else items)))


def mutated_in(rng, call, parameter):
    value = _other(rng, parameter.real_type, parameter.name, call.arguments[parameter.name])
    return call.changed(**{parameter.name: value})


def _resized(rng, call):
    """Changes one size in every tensor that has it, so that their shapes may still agree."""
    shapes = [x.shape for x in tree_leaves(call.arguments) if isinstance(x, torch.Tensor)]
    old = pick(rng, *itertools.chain(*shapes))
    new = pick(rng, 0, 1, 4, old + 1, min(map(_vast_side, shapes)))

    def resize(tensor):
        if old not in tensor.shape:
            return tensor
        axis = tensor.shape.index(old)
        source = tensor.narrow(axis, 0, 1) if old else tensor.sum(axis, True, dtype=tensor.dtype)
        return source.expand(*tensor.shape[:axis], new, *tensor.shape[axis + 1 :])

    return call.changed(**map_tensors(resize, call.arguments))


def _vast_side(shape):
    """About the longest that torch lets one of these axes be."""
    return 2**62 // math.prod(max(side, 1) for side in shape)


def _other(rng, schema_type, name, value):
    kind = schema_type.kind()
    if kind == "OptionalType":
        if value is not None and rng.random() < 0.15:
            return None
        return _other(rng, schema_type.getElementType(), name, value)
    if kind == "ListType":
        return _other_list(rng, schema_type.getElementType(), name, list(value or []))
    if kind == "TensorType":
        return _other_tensor(
            rng, torch.ones(rng.integers(1, 4, 2).tolist()) if value is None else value
        )
    if kind == "BoolType":
        return not value
    if kind == "StringType":
        known = next(options for names, options in STRINGS.items() if name in names)
        return pick(rng, *known, "", "Corners")
    if kind == "ScalarTypeType":
        return pick(rng, *DTYPES)
    if kind == "DeviceObjType":
        return torch.device(pick(rng, "cpu", "cpu:0", "mps"))
    return pick(rng, *(FLOATS if kind == "FloatType" else INTS))


def _other_list(rng, element_type, name, values):
    way = rng.integers(8)
    if not values or way == 0:
        return values + [_other(rng, element_type, name, None) for _ in range(rng.integers(1, 5))]
    if way == 1:
        return pick(rng, [], values[1:], values[:-1], values[::-1], values * 2, values * 17)
    if way == 2 and "Int" in element_type.kind():
        return [pick(rng, 2**16, 2**32, 0)] * len(values)
    place = rng.integers(len(values))
    values[place] = _other(rng, element_type, name, values[place])
    return values


def _other_tensor(rng, tensor):
    axis, way = int(rng.integers(tensor.dim())), rng.integers(12)
    size = tensor.shape[axis]
    if way == 0:
        return tensor.to(pick(rng, *DTYPES))
    if way == 1:
        return scenes.spoiled(rng, tensor, 0.3) if tensor.is_floating_point() else -tensor
    if way == 2:
        return tensor.unsqueeze(pick(rng, axis, -1))
    if way == 3:
        return tensor.transpose(axis, -1)
    if way == 4:
        return torch.cat([tensor, tensor], axis)
    if way == 5:
        return pick(rng, tensor.flatten(), tensor.new_ones(()), tensor[(None,) * 5])
    if way == 6 or size == 0:
        return tensor.narrow(axis, 0, 0)
    if way == 7:
        return tensor.narrow(axis, 1, size - 1)
    if way == 8:
        return tensor.select(axis, 0)
    if way == 9 and rng.random() < 0.2:
        return tensor.to_sparse()
    shape = list(tensor.shape)
    if way > 9:
        shape[axis] = _vast_side(shape)
    return tensor.narrow(axis, 0, 1).expand(shape)
