from ...support import rotated
from ...support.problems import maybe, pick
from ...support.raw import RawCall
from .. import draw

OPS = ["nms", "batched_nms", "nms_padded"]


def valid_call(rng, name):
    count, choice = draw.count(rng), rotated.any_choice(rng)
    shape = [rng.integers(3), count] if name == "nms_padded" else [count]
    arguments = {
        "boxes": draw.boxes(rng, *shape, frames=draw.frames(rng), rotation=choice["rotation"]),
        "scores": draw.scores(rng, *shape),
    }
    if name != "nms":
        arguments["idxs"] = maybe(
            rng, 1 if name == "batched_nms" else 0.5, draw.groups(rng, *shape)
        )
    arguments |= {
        "iou_threshold": pick(rng, 0.0, 0.1, 0.25, 0.5, 1.0, rng.random()),
        "score_threshold": maybe(rng, 0.3, pick(rng, 0.0, 0.25, 0.5)),
        "top_k": maybe(rng, 0.3, int(rng.integers(count + 2))),
        "max_output": maybe(rng, 0.5, int(rng.integers(count // 2 + 2))),
        "greedy": rng.random() < 0.75,
    }
    return RawCall(name, arguments | choice)
