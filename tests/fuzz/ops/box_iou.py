from ...support import rotated, scenes
from ...support.problems import pick
from ...support.raw import RawCall
from .. import draw

OPS = ["box_iou", "_box_iou"]


def valid_call(rng, name):
    choice, aligned = rotated.any_choice(rng), rng.random() < 0.3
    options = {"frames": draw.frames(rng), "scene": pick(rng, *scenes.SCENES)}
    batch, count = draw.batch(rng), draw.count(rng) % 200
    a, b = (
        draw.boxes(rng, *pick(rng, batch, batch, []), size, rotation=choice["rotation"], **options)
        for size in (count, count if aligned else draw.count(rng) % 200)
    )
    return RawCall(name, {"a": a, "b": b, "aligned": aligned} | choice)
