import fastanchors

from ...support import problems
from ...support.problems import pick
from ...support.raw import raw_call

OPS = ["detections"]


def valid_call(rng, name):
    if rng.random() < 0.25:
        return raw_call(fastanchors.detections, **problems.engine_call(rng, 3, rotated=True))
    if rng.random() < 0.02:
        return raw_call(fastanchors.detections, **problems.large_engine_call(rng))
    return raw_call(fastanchors.detections, **problems.engine_call(rng, pick(rng, 2, 2, 3, 5)))
