"""The assigners that rank anchors by a cost, and the losses around them."""

from collections.abc import Iterator
from typing import Any

import torch

from ...case import Case
from .. import assigners, multibox
from .rows import Draw, every_way, full_row, on_two_threads

_OTHER_RULES = {"match_task_aligned": "tood", "match_simota": "rtmdet"}


def cases(near: Draw) -> Iterator[Case]:
    for name in (*_OTHER_RULES, "match_atss", "match_fcos"):
        yield from _function(near, name)
    for images, objects in ((1, 1), (16, 8), (1, 1000)):
        options = {"images": images, "objects": near(objects)}
        yield full_row("ultralytics' assigner", assigners.task_aligned, **options)
    for images, objects in ((1, 1), (2, 20), (1, 500)):
        options = {"images": images, "objects": near(objects)}
        yield full_row("torchvision's FCOS loss", assigners.fcos_loss, **options)
    for name in ("SimOTA", "soft labels", "ATSS"):
        for objects in (1, 200):
            build = assigners.mmdetection
            yield full_row(f"mmdetection's {name}", build, name, objects=near(objects))
    for name, faces in (("ssd", False), ("retinaface", True)):
        for batch, objects in ((1, 1), (32, 10), (2, 500)):
            options = {"batch": batch, "objects": near(objects)}
            loss = full_row(f"{name}.MultiBoxLoss", multibox.loss, faces, **options)
            yield from (loss, on_two_threads(loss))


def _function(near: Draw, name: str) -> Iterator[Case]:
    def match(objects: int, side: int = 640, **options: Any) -> Case:
        sizes = {"objects": near(objects), "side": 32 * near(side // 32)}
        return full_row(name, assigners.function, name, **sizes, **options)

    yield from every_way(match(2, 32), match(30))
    yield from (match(1), match(300), match(10, 2000), match(8, images=16))
    yield from (match(30, sides=(2, 8)), match(30, sides=(500, 900)), match(1000, 128))
    if name in _OTHER_RULES:
        yield from (match(30, dtype=torch.float16), match(30, top_k=32))
        for objects in (1, 30):
            yield match(objects, rule=_OTHER_RULES[name])
