"""Coding, matching and the fused call on rotated boxes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from ...case import Case
from .. import assigners, rotated
from .rows import Draw, every_way, full_row, row


def cases(near: Draw) -> Iterator[Case]:
    yield from _coding(near)
    yield from _matching(near)
    yield from _fused(near)


def _coding(near: Draw) -> Iterator[Case]:
    decode = partial(row, "decode_boxes, rotated", rotated.decode)
    yield from every_way(decode(image=near.image(3)), decode(image=near.image(400)))
    yield decode(image=near.image(2500))
    for side in (3, 400):
        yield row(
            "decode_boxes, rotated, backward", rotated.decode_backward, image=near.image(side)
        )
    encode = partial(row, "encode_boxes, rotated", rotated.encode)
    yield from every_way(encode(count=near(10)), encode(count=near(9000)))
    yield encode(count=near(1_000_000))


def _matching(near: Draw) -> Iterator[Case]:
    def match(side: int, objects: int, **options: Any) -> Case:
        sizes = {"image": near.image(side), "objects": near(objects)}
        return row("match_anchors, rotated", rotated.match, **sizes, **options)

    yield from every_way(match(24, 2), match(300, 12))
    yield from (match(3, 1), match(1500, 1), match(100, 500))
    yield from (match(300, 12, sides=(2, 8)), match(200, 12, sides=(400, 800)))

    def align(objects: int, side: int, **options: Any) -> Case:
        build = partial(assigners.function, rotation="cw_radians")
        sizes = {"objects": near(objects), "side": side}
        name = "match_task_aligned"
        return full_row(f"{name}, rotated", build, name, **sizes, **options)

    yield from every_way(align(2, 32), align(30, 640))
    yield from (align(300, 640), align(30, 640, sides=(500, 900)))
    for images, objects in ((1, 1), (4, 100)):
        build = partial(assigners.task_aligned, oriented=True)
        yield full_row(
            "ultralytics' oriented assigner", build, images=images, objects=near(objects)
        )


def _fused(near: Draw) -> Iterator[Case]:
    for name, classes in (("proposals", 0), ("detections", 15)):
        fused = partial(full_row, f"{name}, rotated", partial(rotated.fused, classes=classes))
        small, usual = (
            fused(image=near.image(24), top_k=10),
            fused(image=near.image(500), top_k=300),
        )
        yield from every_way(small, usual)
        yield fused(image=near.image(1500), top_k=300)
        yield fused(image=near.image(200), top_k=100, batch=8)
    for candidates, anchors in ((10, 100), (10, 21_504), (4000, 21_504)):
        name = "yolov8.non_max_suppression, rotated"
        yield full_row(name, rotated.oriented_yolo, candidates=candidates, anchors=near(anchors))
