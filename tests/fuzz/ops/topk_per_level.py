from ...support.problems import pick
from ...support.raw import RawCall
from .. import draw

OPS = ["topk_per_level", "_topk_per_level"]


def valid_call(rng, name):
    images = rng.integers(1, 4)
    shapes = [
        pick(rng, [draw.count(rng) * pick(rng, 1, 1, 30)], rng.integers(1, 12, 3))
        for _ in range(rng.integers(1, 4))
    ]
    levels = [draw.scores(rng, images, *shape) for shape in shapes]
    return RawCall(name, {"scores": levels, "k": draw.count(rng)})
