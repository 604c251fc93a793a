import fastanchors
from fastanchors._arguments import FORM_COLUMNS

from ...support import problems
from ...support.problems import pick
from ...support.raw import raw_call
from .. import draw

OPS = ["grid_anchors"]


def valid_call(rng, name):
    maps = rng.integers(7, size=(pick(rng, 1, 1, 2, 3), 2)).tolist()
    form, slots = pick(rng, *list(FORM_COLUMNS)[:-1]), rng.integers(1, 9, len(maps))
    grid = problems.any_grid(rng, form, maps, slots, draw.frames(rng))
    call = raw_call(fastanchors.grid_anchors, grid, maps, anchor_major=rng.random() < 0.3)
    return call.changed(**draw.factory_options(rng))
