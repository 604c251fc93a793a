from typing import get_args

import torch

from fastanchors.merging import BoxRule, ScoreRule

from ...support import rotated, scenes
from ...support.problems import any_layout, maybe, pick
from ...support.raw import RawCall
from .. import draw

OPS = ["merge_boxes", "_merge_boxes"]


def valid_call(rng, name):
    count, choice = min(draw.count(rng), 600), rotated.any_choice(rng)
    shape = [*draw.batch(rng), count]
    leaders = rng.integers(-1, count + 1, [*shape[:-1], rng.integers(min(count, 40) + 2)])
    arguments = {
        "boxes": draw.boxes(rng, *shape, frames=draw.frames(rng), rotation=choice["rotation"]),
        "scores": draw.scores(rng, *shape),
        "idxs": maybe(rng, 0.3, draw.groups(rng, *shape)),
        "extras": maybe(rng, 0.4, draw.stored(rng, scenes.normal(rng, *shape, rng.integers(7)))),
        "indices": any_layout(rng, scenes.tensor(leaders, pick(rng, torch.int64, torch.int32))),
        "iou_threshold": pick(rng, 0.0, 0.1, 0.25, 0.5, 1.0, rng.random()),
        "vote_threshold": maybe(rng, 0.4, pick(rng, 0.0, 0.25, 0.8)),
        "box": pick(rng, *get_args(BoxRule)),
        "score": pick(rng, *get_args(ScoreRule)),
        "beta": pick(rng, 0.5, 1.0, 2.0),
        "score_threshold": maybe(rng, 0.3, pick(rng, 0.0, 0.25, 0.5)),
    }
    return RawCall(name, arguments | choice)
