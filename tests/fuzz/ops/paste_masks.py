import fastanchors

from ...support import masks
from ...support.problems import pick
from ...support.raw import raw_call
from .. import draw

OPS = ["paste_masks"]


def valid_call(rng, name):
    count, size = draw.count(rng) % 12, masks.any_size(rng, 90)
    return raw_call(
        fastanchors.paste_masks,
        draw.stored(rng, masks.small_masks(rng, count, *masks.any_size(rng, 20))),
        draw.stored(rng, masks.boxes_around(rng, count, size)),
        size,
        rule=pick(rng, *masks.RULES),
        threshold=pick(rng, None, None, 0.5, 0.1, -1),
    )
