import fastanchors
from fastanchors._overlap import ROTATIONS

from ...support import rotated_codings, scenes
from ...support.problems import pick
from ...support.raw import RawCall, raw_call
from .. import draw

OPS = ["match_anchors", "_match_anchors"]


def valid_call(rng, name):
    batch, frames, scene = draw.batch(rng), draw.frames(rng), pick(rng, *scenes.SCENES)
    high = pick(rng, 0, 0.1, 0.5, 1)
    call = raw_call(
        fastanchors.match_anchors,
        draw.boxes(
            rng,
            *pick(rng, [], batch),
            draw.count(rng) * pick(rng, 1, 4),
            frames=frames,
            scene=scene,
        ),
        draw.boxes(rng, *batch, draw.count(rng) % 30, frames=frames, scene=scene),
        high,
        high * pick(rng, 0, 0.5, 1),
        force=pick(rng, "none", "low_quality", "best_anchor", "all_best_anchors"),
        min_force_iou=pick(rng, 0, 0, 0.1, 0.5),
        plus_one=rng.random() < 0.3,
    )
    if rng.random() < 0.25:
        rotation = pick(rng, *ROTATIONS)
        rows = {
            key: draw.stored(
                rng, rotated_codings.boxes(rng, rotation, *call.arguments[key].shape[:-1])
            )
            for key in ("anchors", "boxes")
        }
        call = call.changed(**rows, rotation=rotation, plus_one=False)
    return RawCall(name, call.arguments)
