from ...support import rotated
from ...support.problems import maybe, pick
from ...support.raw import RawCall
from .. import draw

OPS = ["soft_nms", "soft_nms_padded", "_soft_nms", "_soft_nms_padded"]


def valid_call(rng, name):
    count, choice = min(draw.count(rng), 200), rotated.any_choice(rng)
    shape = [rng.integers(3), count] if name.endswith("padded") else [count]
    arguments = {
        "boxes": draw.boxes(rng, *shape, frames=draw.frames(rng), rotation=choice["rotation"]),
        "scores": draw.scores(rng, *shape),
        "idxs": maybe(rng, 0.5, draw.groups(rng, *shape)),
        "method": pick(rng, "linear", "gaussian"),
        "sigma": pick(rng, 0.5, 0.01, 10.0),
        "iou_threshold": pick(rng, 0.0, 0.1, 0.25, 0.5, 1.0, rng.random()),
        "score_threshold": pick(rng, None, 0.0, 0.001, 0.25),
        "top_k": maybe(rng, 0.3, int(rng.integers(count + 2))),
        "max_output": maybe(rng, 0.5, int(rng.integers(count // pick(rng, 2, 20) + 2))),
    }
    return RawCall(name, arguments | choice)
