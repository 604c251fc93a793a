import math

import torch

import fastanchors

from ...support import assignments, scenes
from ...support.problems import maybe, pick
from ...support.raw import raw_call
from .. import draw

_RULES = {
    "match_task_aligned": ["ultralytics", "tood", "oriented"],
    "match_simota": ["yolox", "rtmdet"],
    "match_atss": ["atss"],
    "match_fcos": ["fcos"],
}
OPS = list(_RULES)


def valid_call(rng, name):
    scene = assignments.scene(
        rng,
        draw.batch(rng),
        draw.count(rng) % 40,
        (pick(rng, 8, 24, 50), pick(rng, 20, 64, 150)),
        pick(rng, (8,), (8, 16), (8, 16, 32)),
        pick(rng, 1, 3, 20),
        pick(rng, 1, 1, 2),
    )
    if rng.random() < 0.3:  # ties, and points on sides
        rounded = {key: (getattr(scene, key) / 4).round() * 4 for key in ("predicted", "boxes")}
        scene = scene._replace(**rounded, logits=scene.logits.round())
    _, given = scene.call(pick(rng, *_RULES[name]), **_options(rng, name, scene))
    if name == "match_task_aligned" and rng.random() < 0.4:
        limits = torch.tensor(rng.choice([0.0, 8, 16, 33], (*scene.labels.shape, 2)))
        given |= {"points": scene.points, "limits": limits.float()}
    if "scores" in given and rng.random() < 0.5:
        given |= {"scores": scene.logits.sigmoid(), "activation": "none"}
    for key, value in given.items():
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            given[key] = draw.stored(rng, value, spoil=0.1)
    return raw_call(getattr(fastanchors, name), **given)


def _options(rng, name, scene):
    top_k, objects = pick(rng, 1, 3, 9, 13, 32), scene.labels.shape
    if name == "match_atss":
        return {"top_k": top_k}
    if name == "match_fcos":
        areas = maybe(rng, 0.4, scenes.normal(rng, *objects).round())
        return {"radius": pick(rng, 0.6, 1.5, math.inf), "areas": areas}
    if name == "match_simota":
        centers = scene.boxes[..., :2] + scenes.normal(rng, *objects, 2, scale=9)
        return {
            "top_k": top_k,
            "radius": pick(rng, 0, 1.5, 3),
            "iou_weight": pick(rng, 0, 3, 3),
            "class_weight": pick(rng, 0, 1, 1, 5),
            "centers": maybe(rng, 0.4, centers),
        }
    return {
        "top_k": top_k,
        "alpha": pick(rng, 0, 0.5, 1, 0.8),
        "beta": pick(rng, 0, 6, 6, 2.2),
        "min_size": pick(rng, 0, 16),
        "max_per_object": pick(rng, None, None, 1, 3),
    }
