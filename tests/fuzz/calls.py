"""Small valid calls of every op."""

import dataclasses

import torch

import fastanchors
from fastanchors.coding import FORM_COLUMNS

from ..support import codings, problems, scenes
from ..support.problems import any_dtype, any_layout, maybe, pick
from ..support.raw import RawCall, raw_call


def _stored(rng, tensor, spoil=0.15):
    if rng.random() < spoil:
        tensor = scenes.spoiled(rng, tensor, 0.1)
    return any_layout(rng, tensor.to(any_dtype(rng)))


def _count(rng):
    """Mostly a few, and now and then enough for the kernels' indexes, tiles and threads."""
    luck = rng.random()
    if luck < 0.03:
        return int(rng.integers(4100, 5000) if luck < 0.002 else rng.integers(160, 600))
    return int(2 ** rng.uniform(-0.3, 4.5))


def _boxes(rng, *shape, frames, scene=None):
    scene = scene or pick(rng, *scenes.SCENES)
    boxes = scenes.boxes(rng, torch.Size(shape).numel(), scene, frames)
    return _stored(rng, boxes.view(*shape, 4 * frames))


def _scores(rng, *shape):
    return _stored(rng, scenes.scores(rng, *shape, order=pick(rng, *scenes.ORDERS)), spoil=0)


def _batch(rng):
    return pick(rng, [], [], [1], [2], [3])


def _frames(rng):
    return pick(rng, 1, 1, 1, 2, 3)


def _factory_options(rng):
    return {
        "dtype": pick(rng, None, torch.float32, torch.float64),
        "device": pick(rng, None, torch.device("cpu")),
    }


def ssd_priors(rng, name):
    levels, sides = rng.integers(4), 2 if name.endswith("pairs") else 1
    image_size = rng.integers(1, 600, 2).tolist()
    arguments = {
        "image_size": image_size if sides == 2 else image_size[0],
        "feature_maps": rng.integers(4, size=levels * sides).tolist(),
        "steps": rng.uniform(1, 200, levels * sides).tolist(),
        "min_sizes": rng.uniform(1, 300, levels).tolist(),
        "max_sizes": rng.uniform(1, 600, levels * rng.integers(2)).tolist(),
        "aspect_ratios": [rng.uniform(0.2, 4, rng.integers(3)).tolist() for _ in range(levels)],
        "clip": rng.random() < 0.5,
        "offset": pick(rng, 0.0, 0.5, -0.3),
    }
    return RawCall(name, arguments | _factory_options(rng))


def grid_anchors(rng, name):
    maps = rng.integers(7, size=(pick(rng, 1, 1, 2, 3), 2)).tolist()
    form, slots = pick(rng, *list(FORM_COLUMNS)[:-1]), rng.integers(1, 9, len(maps))
    grid = problems.any_grid(rng, form, maps, slots, _frames(rng))
    call = raw_call(fastanchors.grid_anchors, grid, maps, anchor_major=rng.random() < 0.3)
    return call.changed(**_factory_options(rng))


def coder(rng, name):
    coding, frames, options = problems.any_coding(rng), _frames(rng), {}
    batch, rows, sets = _batch(rng), _count(rng) % 1000, pick(rng, 1, 1, 2, 5)
    if "points" in name:
        coding = dataclasses.replace(coding, kind=pick(rng, "delta", "linear"), bins=1)
        function, frames, width, result_width = fastanchors.decode_points, 1, 2, 2
    elif "encode" in name:
        coding = dataclasses.replace(coding, kind="delta") if "yolo" in coding.kind else coding
        function, width, result_width = fastanchors.encode_boxes, 4, 4
    else:
        function, width, result_width = fastanchors.decode_boxes, 4 * coding.bins, 4
        options["image_sizes"] = maybe(rng, 0.4, problems.any_image_sizes(rng, sum(batch) or 1))
    values = scenes.normal(rng, *batch, rows, sets * frames * width)
    anchors = codings.anchors(rng, coding.anchor_form, *pick(rng, [], batch), rows, frames=frames)
    call = raw_call(function, _stored(rng, values), _stored(rng, anchors), coding, **options)
    if not name.endswith("backward"):
        return RawCall(name, call.arguments)
    grad = _stored(rng, scenes.normal(rng, *batch, rows, sets * frames * result_width))
    return RawCall(name, {"grad": grad, "anchors_grad": rng.random() < 0.7} | call.arguments)


def topk_per_level(rng, name):
    images = rng.integers(1, 4)
    shapes = [
        pick(rng, [_count(rng) * pick(rng, 1, 1, 30)], rng.integers(1, 12, 3))
        for _ in range(rng.integers(1, 4))
    ]
    levels = [_scores(rng, images, *shape) for shape in shapes]
    return RawCall(name, {"scores": levels, "k": _count(rng)})


def nms(rng, name):
    count = _count(rng)
    shape = [rng.integers(3), count] if name == "nms_padded" else [count]
    arguments = {"boxes": _boxes(rng, *shape, frames=_frames(rng)), "scores": _scores(rng, *shape)}
    if name != "nms":
        ids = pick(rng, [0], [0, 1, 2], [-(2**63), 2**32, 0, 2**63 - 1], range(-50, 50))
        idxs = any_layout(rng, scenes.tensor(rng.choice(ids, shape), torch.int64))
        arguments["idxs"] = maybe(rng, 1 if name == "batched_nms" else 0.5, idxs)
    arguments |= {
        "iou_threshold": pick(rng, 0.0, 0.1, 0.25, 0.5, 1.0, rng.random()),
        "score_threshold": maybe(rng, 0.3, pick(rng, 0.0, 0.25, 0.5)),
        "top_k": maybe(rng, 0.3, int(rng.integers(count + 2))),
        "max_output": maybe(rng, 0.5, int(rng.integers(count // 2 + 2))),
        "plus_one": rng.random() < 0.3,
    }
    return RawCall(name, arguments)


def detections(rng, name):
    if rng.random() < 0.02:
        return raw_call(fastanchors.detections, **problems.large_engine_call(rng))
    return raw_call(fastanchors.detections, **problems.engine_call(rng, pick(rng, 2, 2, 3, 5)))


def assign_levels(rng, name):
    return raw_call(
        fastanchors.assign_levels,
        _boxes(rng, *_batch(rng), _count(rng), frames=_frames(rng)),
        rng.integers(3),
        rng.integers(2, 9),
        canonical_scale=pick(rng, 4, 32, 224),
        canonical_level=rng.integers(6),
        epsilon=pick(rng, 0, 1e-6, 0.1),
        plus_one=rng.random() < 0.3,
    )


def match_anchors(rng, name):
    batch, frames, scene = _batch(rng), _frames(rng), pick(rng, *scenes.SCENES)
    high = pick(rng, 0, 0.1, 0.5, 1)
    return raw_call(
        fastanchors.match_anchors,
        _boxes(
            rng, *pick(rng, [], batch), _count(rng) * pick(rng, 1, 4), frames=frames, scene=scene
        ),
        _boxes(rng, *batch, _count(rng) % 30, frames=frames, scene=scene),
        high,
        high * pick(rng, 0, 0.5, 1),
        force=pick(rng, "none", "low_quality", "best_anchor"),
        plus_one=rng.random() < 0.3,
    )


GENERATORS = {
    "ssd_priors": ssd_priors,
    "ssd_priors.pairs": ssd_priors,
    "grid_anchors": grid_anchors,
    "decode_boxes": coder,
    "_decode_boxes": coder,
    "_decode_boxes_backward": coder,
    "decode_points": coder,
    "_decode_points": coder,
    "_decode_points_backward": coder,
    "encode_boxes": coder,
    "topk_per_level": topk_per_level,
    "nms": nms,
    "batched_nms": nms,
    "nms_padded": nms,
    "detections": detections,
    "assign_levels": assign_levels,
    "match_anchors": match_anchors,
}


def valid_call(rng, name):
    return GENERATORS[name](rng, name)
