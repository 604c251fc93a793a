import dataclasses

import fastanchors

from ...support import codings, problems, rotated_codings, scenes
from ...support.problems import maybe, pick
from ...support.raw import RawCall, raw_call
from .. import draw

OPS = [
    "decode_boxes",
    "_decode_boxes",
    "_decode_boxes_backward",
    "decode_points",
    "_decode_points",
    "_decode_points_backward",
    "encode_boxes",
    "_encode_boxes",
    "decode_rotated_boxes",
    "_decode_rotated_boxes",
    "_decode_rotated_boxes_backward",
    "encode_rotated_boxes",
    "_encode_rotated_boxes",
]


def valid_call(rng, name):
    coding, frames, options = problems.any_coding(rng), draw.frames(rng), {}
    batch, rows, sets = draw.batch(rng), draw.count(rng) % 1000, pick(rng, 1, 1, 2, 5)
    if "rotated" in name:
        coding, frames = rotated_codings.with_any_angle(rng, coding), 1
    if "points" in name:
        coding = dataclasses.replace(coding, kind=pick(rng, "delta", "linear"), bins=1)
        function, frames, width, result_width = fastanchors.decode_points, 1, 2, 2
    elif "encode" in name:
        coding = dataclasses.replace(coding, kind="delta") if "yolo" in coding.kind else coding
        function, width, result_width = fastanchors.encode_boxes, coding.columns, coding.columns
    else:
        function, width, result_width = fastanchors.decode_boxes, coding.channels, coding.columns
        options["image_sizes"] = maybe(rng, 0.4, problems.any_image_sizes(rng, sum(batch) or 1))
    values = scenes.normal(rng, *batch, rows, sets * frames * width)
    anchors = codings.anchors(rng, coding.anchor_form, *pick(rng, [], batch), rows, frames=frames)
    call = raw_call(
        function, draw.stored(rng, values), draw.stored(rng, anchors), coding, **options
    )
    if not name.endswith("backward"):
        return RawCall(name, call.arguments)
    grad = draw.stored(rng, scenes.normal(rng, *batch, rows, sets * frames * result_width))
    return RawCall(name, {"grad": grad, "anchors_grad": rng.random() < 0.7} | call.arguments)
