import fastanchors

from ...support.problems import pick
from ...support.raw import raw_call
from .. import draw

OPS = ["assign_levels"]


def valid_call(rng, name):
    return raw_call(
        fastanchors.assign_levels,
        draw.boxes(rng, *draw.batch(rng), draw.count(rng), frames=draw.frames(rng)),
        rng.integers(3),
        rng.integers(2, 9),
        canonical_scale=pick(rng, 4, 32, 224),
        canonical_level=rng.integers(6),
        epsilon=pick(rng, 0, 1e-6, 0.1),
        plus_one=rng.random() < 0.3,
    )
