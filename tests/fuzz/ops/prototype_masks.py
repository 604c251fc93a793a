import fastanchors

from ...support import masks, scenes
from ...support.problems import pick
from ...support.raw import raw_call
from .. import draw

OPS = ["prototype_masks"]


def valid_call(rng, name):
    count, channels, size = draw.count(rng) % 12, pick(rng, 1, 2, 5, 9), masks.any_size(rng, 90)
    return raw_call(
        fastanchors.prototype_masks,
        draw.stored(rng, scenes.normal(rng, channels, *masks.any_size(rng, 90))),
        draw.stored(rng, scenes.normal(rng, count, channels)),
        draw.stored(rng, masks.boxes_around(rng, count, size)),
        size,
        letterbox=rng.random() < 0.5,
        threshold=pick(rng, None, None, 0.5, 0.2),
    )
