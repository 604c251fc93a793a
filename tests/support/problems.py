"""Seeded engine calls that mix every layout, coding and option."""

import math

import numpy as np
import torch

from fastanchors import NMS, AnchorGrid, BoxCoding
from fastanchors._arguments import FORM_COLUMNS

from . import codings, rotated_codings, scenes
from .layouts import FLOAT_DTYPES, LAYOUTS

_CODINGS = [*codings.CODINGS.values(), *[BoxCoding.decoded(), BoxCoding.decoded("centers")] * 2]
SCOPES = ["image", "level", "class"]


def pick(rng, *options):
    return options[rng.integers(len(options))]


def maybe(rng, chance, value):
    return value if rng.random() < chance else None


def any_dtype(rng):
    return pick(rng, torch.float32, torch.float32, torch.float32, *FLOAT_DTYPES)


def any_layout(rng, tensor):
    return pick(rng, *LAYOUTS)(tensor) if rng.random() < 0.5 else tensor


def any_coding(rng, form=None):
    """Any mix of a coding's fields."""
    form = form or pick(rng, "corners", "centers", "points", "strided")
    kinds = ["delta", "linear", "distance", "corners"] + ["yolov3", "yolov5"] * (form == "strided")
    return BoxCoding(
        form,
        rng.uniform(0.1, 2, 4).tolist(),
        pick(rng, *kinds),
        maybe(rng, 0.3, rng.normal(0, 0.3, 4).tolist()),
        maybe(rng, 0.3, -0.5),
        maybe(rng, 0.5, 1.0),
        maybe(rng, 0.2, 10.0),
        rng.random() < 0.3,
        rng.random() < 0.2,
        pick(rng, 1, 1, 1, 1, 2, 16),
        rng.random() < 0.2,
    )


def any_grid(rng, form, maps, slots, frames):
    """A grid whose neighbouring anchors overlap. It does not know its feature sizes."""
    strides = rng.uniform(4, 16, (len(maps), 2))
    cells = [codings.anchors(rng, form, count, frames=frames).numpy() / 4 for count in slots]
    offsets = rng.choice([0, 0.5, 0.3], (len(maps), 2))
    return AnchorGrid(cells, strides.tolist(), offsets.tolist(), form, rng.random() < 0.1)


def any_image_sizes(rng, images):
    sizes = rng.integers(20, 220, (images + 1, 2))
    scaled = np.concatenate([sizes + 0.5, rng.uniform(0.5, 2, (images + 1, 1))], axis=1)
    return pick(
        rng,
        sizes[0].tolist(),
        sizes[1:].tolist(),
        scenes.tensor(sizes[1:], pick(rng, torch.int64, torch.int32, torch.float16)),
        scenes.tensor(scaled[0]),
        scenes.tensor(scaled[1:], any_dtype(rng)),
    )


def as_levels(rows, maps, slots, form):
    """Rows ``[N, P, K]`` as a head gives them: ``joined``, ``rows``, ``maps`` or ``split`` maps."""
    if form == "joined":
        return [rows]
    levels = rows.split([h * w * a for (h, w), a in zip(maps, slots)], dim=1)
    if form == "rows":
        return [level.squeeze(2).contiguous() for level in levels]
    levels = [
        level.unflatten(1, (*size, count)).permute(0, 3, 4, 1, 2).contiguous()
        for level, size, count in zip(levels, maps, slots)
    ]
    return levels if form == "split" else [level.flatten(1, 2) for level in levels]


def engine_call(rng, side, rotated=False):
    """The keyword arguments of a ``detections`` call, on maps of up to ``side`` squared."""
    images, frames = pick(rng, 1, 1, 2, 3), pick(rng, 1, 1, 1, 2, 3)
    classes = pick(rng, 1, 1, 2, 3, 5, 17, 35)
    side = max(2, side // 2) if classes > 5 else side
    maps = rng.integers(1, side + 1, (pick(rng, 1, 2, 3), 2)).tolist()
    if rng.random() < 0.05:
        maps[rng.integers(len(maps))][rng.integers(2)] = 0
    slots = rng.integers(1, 4, len(maps)).tolist()
    count = sum(h * w * a for (h, w), a in zip(maps, slots))
    coding = any_coding(rng) if rng.random() < 0.3 else pick(rng, *_CODINGS)
    call = _options(rng, images, count, classes) | {"coding": coding}
    if rotated:
        coding, frames = rotated_codings.with_any_angle(rng, coding), 1
        ending = maybe(rng, 0.5, NMS(pick(rng, "iou", "ios", "iof", "probiou"), rng.random() < 0.5))
        call |= {"coding": coding, "plus_one": None, "scale_to_image": False, "ending": ending}

    form = coding.anchor_form
    if form == "none":
        call |= {"anchors": None, "frames": frames}
    elif rng.random() < 0.6:
        call["anchors"] = any_grid(rng, form, maps, slots, frames)
    else:
        shape = pick(rng, [count], [images, count])
        table = codings.anchors(rng, form, *shape, frames=frames, dtype=any_dtype(rng))
        call["anchors"] = any_layout(rng, table)
    on_grid = isinstance(call["anchors"], AnchorGrid)

    sets = 1
    if classes < 6 and rng.random() < 0.3:
        sets = classes - (classes > 1 and call["background"] == -1 and rng.random() < 0.5)
    deltas = scenes.normal(rng, images, count, sets * frames * coding.channels, scale=0.5)
    if FORM_COLUMNS[form] == 0 and coding.kind == "corners" and not rotated:
        tubes = scenes.boxes(rng, images * count * sets, pick(rng, *scenes.SCENES), frames)
        deltas = tubes.view(deltas.shape)
    heads = {"scores": _head_values(rng, call, images, count, classes), "deltas": deltas}
    if rng.random() < 0.3:
        heads["factors"] = _head_values(rng, call, images, count, 1)

    forms = ["joined", "rows", "split", *["maps"] * 3 * (on_grid or sets == 1)]
    shared = pick(rng, *forms)
    for name, rows in heads.items():
        own = pick(rng, *forms) if on_grid and rng.random() < 0.3 else shared
        if on_grid and name == "scores" and (own in ("joined", "rows") or rng.random() < 0.2):
            call["feature_sizes"] = maps
        if rng.random() < 0.15:
            rows = scenes.spoiled(rng, rows, 0.02)
        levels = as_levels(rows.to(any_dtype(rng)), maps, slots, own)
        call[name] = [any_layout(rng, level) for level in levels]
    return call


def large_engine_call(rng):
    """Maps that span several tiles, with a top-k that the reference's NMS can afford."""
    call = engine_call(rng, side=60)
    return call | {"top_k": int(rng.integers(1, 30 if call["top_k_per"] == "class" else 400))}


def _head_values(rng, call, *shape):
    values = scenes.scores(rng, *shape, order=pick(rng, *[scenes.distinct] * 8, *scenes.ORDERS))
    if call["activation"] == "none":
        return pick(rng, values, values, values, values - 0.5, values * 3)
    return (values - pick(rng, 0.5, 0.8)) * pick(rng, 4, 10, 60, 300)


def _options(rng, images, count, classes):
    def limit(chance):
        return maybe(rng, chance, int(math.exp(rng.uniform(-0.2, math.log(count * classes + 2)))))

    call = {
        "activation": pick(rng, "none", "sigmoid", "softmax" if classes > 1 else "sigmoid"),
        "iou_threshold": pick(rng, None, 0.0, 0.1, 0.3, 0.5, 0.5, 0.7, 1.0),
        "background": maybe(rng, 0.4 * (classes > 1), pick(rng, 0, -1, classes // 2)),
        "factor_mode": pick(rng, "product", "sqrt"),
        "best_class": rng.random() < 0.3,
        "classes": maybe(rng, 0.2, rng.integers(classes, size=rng.integers(5)).tolist()),
        "score_threshold": maybe(rng, 0.6, pick(rng, -1.0, 0.0, 1e-30, 0.01, 0.25, 0.5, 0.9)),
        "top_k": limit(0.6),
        "top_k_per": pick(rng, *SCOPES),
        "min_size": maybe(rng, 0.3, pick(rng, 0.0, 1.0, 4.0)),
        "plus_one": pick(rng, None, None, False, True),
        "nms_per": pick(rng, *SCOPES),
        "max_per_group": limit(0.3),
        "max_output": limit(0.6),
    }
    if rng.random() < 0.6:
        call["image_sizes"] = any_image_sizes(rng, images)
        call["scale_to_image"] = rng.random() < 0.15
        call["clip"] = rng.random() < 0.7
        call["center_inside"] = rng.random() < 0.3
    return call
