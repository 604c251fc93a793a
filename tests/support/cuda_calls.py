"""One call of each op, for tests of how the CUDA kernels are launched.

Each maps a seed to a function's name and keyword arguments. The shapes do not depend on the seed.
"""

from fastanchors import NMS, AnchorGrid, BoxCoding

from . import assignments, backends, codings, masks, rotated, rotated_codings, scenes
from .parity import run


def on_cpu(name, arguments):
    """The baseline kernels' result, which the parity tests hold to the reference."""
    with backends.use(backends.BASELINE) as cpu:
        return run(cpu, name, **arguments)


def _masked(seed, **shapes):
    rng, size = scenes.seeded(seed), (37, 45)
    maps = {name: scenes.normal(rng, *shape) for name, shape in shapes.items()}
    return maps | {"boxes": masks.boxes_around(rng, 6, size), "image_size": size}


def pyramid(sides):
    sizes = [(16 << level,) for level in range(len(sides))]
    strides = [4 << level for level in range(len(sides))]
    return AnchorGrid.detectron2(sizes, [(0.5, 1, 2)] * len(sides), strides, offset=0.5)


def head(seed, sides=(12, 6), images=2, classes=3, order=scenes.distinct, **options):
    """Arguments of ``detections`` on square maps with three anchors a cell."""
    rng = scenes.seeded(seed)
    return {
        "scores": [scenes.scores(rng, images, 3 * classes, n, n, order=order) for n in sides],
        "deltas": [scenes.normal(rng, images, 12, n, n, scale=0.3) for n in sides],
        "anchors": pyramid(sides),
        "coding": BoxCoding.torchvision(),
        "image_sizes": [(4 * sides[0], 4 * sides[0] - image % 3) for image in range(images)],
        "activation": "none",
        "clip": True,
        "iou_threshold": 0.5,
    } | options


def scored_boxes(seed, count=700, scene=scenes.clustered, order=scenes.distinct, **options):
    """Arguments of ``nms``."""
    rng = scenes.seeded(seed)
    boxes, scores = scenes.boxes(rng, count, scene), scenes.scores(rng, count, order=order)
    return {"boxes": boxes, "scores": scores, "iou_threshold": 0.4} | options


def _labels(seed):
    return (scenes.scores(scenes.seeded(seed, 1), 700) * 3).long()


def _batch(seed, **options):
    call = scored_boxes(seed, **options)
    return call | {"boxes": call["boxes"].view(2, -1, 4), "scores": call["scores"].view(2, -1)}


def _coded(seed, values, **options):
    deltas, anchors = codings.inputs(scenes.seeded(seed), BoxCoding.ssd(), 2, 300)
    if values == "boxes":
        deltas = codings.anchors(scenes.seeded(seed, 1), "corners", 2, 300)
    return {values: deltas, "anchors": anchors, "coding": BoxCoding.ssd()} | options


def _turned(seed):
    rows = rotated.rows(scenes.seeded(seed), 300, rotated.ROTATED[0])
    return {"a": rows[:100], "b": rows[100:]} | rotated.ROTATED[0]


def _matching(seed):
    boxes = scored_boxes(seed)["boxes"]
    options = {"high_threshold": 0.5, "force": "best_anchor"}
    return {"anchors": boxes[20:], "boxes": boxes[:20].view(2, 10, 4)} | options


def _assigning(rule):
    return lambda seed: assignments.scene(scenes.seeded(seed)).call(rule)[1]


def _rpn(seed):
    call = head(seed, sides=(48, 24), classes=1, top_k=100, max_output=50)
    del call["clip"]
    return call


_PRIORS = {
    "image_size": 300,
    "feature_maps": [19, 10],
    "steps": [16, 32],
    "min_sizes": [60, 111],
    "max_sizes": [111, 162],
    "aspect_ratios": [[2, 3], [2]],
}

FIXED_SHAPE = {
    "ssd_priors": lambda seed: _PRIORS,
    "grid_anchors": lambda seed: {"grid": pyramid([9, 5]), "feature_sizes": [(9, 9), (5, 5)]},
    "decode_boxes": lambda seed: _coded(seed, "deltas", image_sizes=[(90.5, 150), (170, 120)]),
    "decode_points": lambda seed: _coded(seed, "deltas"),
    "encode_boxes": lambda seed: _coded(seed, "boxes"),
    "assign_levels": lambda seed: {"boxes": scored_boxes(seed)["boxes"] * 9},
    "box_iou": _turned,
    "match_anchors": _matching,
    "paste_masks": lambda seed: _masked(seed, masks=(6, 7, 7)) | {"rule": "torchvision"},
    "prototype_masks": lambda seed: _masked(seed, prototypes=(4, 9, 9), coefficients=(6, 4)),
    "roi_align": lambda seed: {
        "features": head(seed)["deltas"],
        "boxes": _batch(seed, count=20)["boxes"] / 4,
        "output_size": 3,
        "strides": [16, 32],
    },
    "match_atss": _assigning("atss"),
    "match_fcos": _assigning("fcos"),
    "match_simota": _assigning("rtmdet"),
    "match_task_aligned": _assigning("one-to-one"),
    "topk_per_level": lambda seed: {"scores": _rpn(seed)["scores"], "k": 100},
    "nms_padded": lambda seed: _batch(seed, max_output=100),
    "soft_nms_padded": lambda seed: _batch(seed, method="gaussian", top_k=300, max_output=100),
    "merge_boxes": lambda seed: _batch(seed, score="mean", max_output=100),
    "proposals": _rpn,
    "detections": lambda seed: head(seed, top_k=200, max_output=50) | {"classes": [0, 2]},
}

DATA_DEPENDENT_SHAPE = {
    "nms": scored_boxes,
    "batched_nms": lambda seed: scored_boxes(seed, idxs=_labels(seed)),
    "nms_padded": _batch,
    "soft_nms": lambda seed: scored_boxes(seed, method="linear", idxs=_labels(seed)),
    "merge_boxes": lambda seed: scored_boxes(seed, box="enclosing"),
    "proposals": lambda seed: _rpn(seed) | {"max_output": None},
    "detections": lambda seed: head(seed, score_threshold=0.7),
}


def _rotated_coding(seed, values):
    rng, coding = scenes.seeded(seed), rotated_codings.CODINGS["mmrotate_le90"]
    deltas, anchors = rotated_codings.inputs(rng, coding, 2, 300)
    call = {"anchors": anchors, "coding": coding}
    if values == "deltas":
        return call | {"deltas": deltas, "image_sizes": (90, 150)}
    return call | {"boxes": rotated_codings.boxes(rng, "cw_radians", 2, 300)}


def _rotated_matching(seed):
    rows = {key: assignments.turned(_matching(seed)[key]) for key in ("anchors", "boxes")}
    return _matching(seed) | rows | {"rotation": "cw_radians"}


_ROTATED_GRID = AnchorGrid.detectron2_rotated([[16], [32]], [0.5], [4, 8], [-60, 0, 60], offset=0)


def rotated_head(seed, sides=(12, 6), images=2, **options):
    """As :func:`head`, for detectron2's rotated boxes."""
    rng = scenes.seeded(seed, 1)
    deltas = [scenes.normal(rng, images, 15, n, n, scale=0.3) for n in sides]
    coded = {"deltas": deltas, "anchors": _ROTATED_GRID, "coding": BoxCoding.detectron2_rotated()}
    return head(seed, sides, images, **coded | options)


def _rotated_rpn(seed):
    call = rotated_head(seed, classes=1, top_k=100, max_output=50)
    del call["clip"]
    return call


# These have fixed shapes too.
ROTATED = {
    "grid_anchors": lambda seed: {"grid": _ROTATED_GRID, "feature_sizes": [(9, 9), (5, 5)]},
    "decode_boxes": lambda seed: _rotated_coding(seed, "deltas"),
    "encode_boxes": lambda seed: _rotated_coding(seed, "boxes"),
    "match_anchors": _rotated_matching,
    "match_task_aligned": _assigning("oriented"),
    "proposals": _rotated_rpn,
    "detections": lambda seed: rotated_head(seed, max_output=50, ending=NMS("probiou", False)),
}

EVERY_CALL = [*FIXED_SHAPE.items(), *DATA_DEPENDENT_SHAPE.items(), *ROTATED.items()]
CALL_IDS = [*FIXED_SHAPE, *(f"{name}, uncapped" for name in DATA_DEPENDENT_SHAPE)]
CALL_IDS += [f"{name}, rotated" for name in ROTATED]
