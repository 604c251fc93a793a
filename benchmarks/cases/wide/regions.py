"""RoIAlign and the mask functions."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.roi_heads import paste_masks_in_image

import fastanchors

from ... import scenes
from ...case import STOCK, TORCHVISION, Case, Settings, Work
from ...peers import require
from .. import masks, roi_align
from ..shapes import beside, deltas_of, with_backward
from .rows import OTHER_DTYPES, Draw, every_way, full_row, on_two_threads

_SMALL = (128, 160)


def cases(near: Draw) -> Iterator[Case]:
    yield from _pyramids(near)
    for backward in (False, True):
        yield from _single_maps(near, backward)
    yield from _pasting(near)
    yield from _prototypes(near)


def _pyramids(near: Draw) -> Iterator[Case]:
    forward = partial(full_row, "roi_align", roi_align.forward)
    yield from every_way(forward(regions=near(10), image=_SMALL), forward(regions=near(1000)))
    yield from (forward(regions=1), forward(regions=near(10)))
    yield from (forward(regions=near(10_000), bins=3), forward(regions=near(100), bins=14))
    for regions in (10, 1000):
        yield forward(regions=near(regions), layout=torch.channels_last)

    module = partial(full_row, "MultiScaleRoIAlign", partial(roi_align.forward, accelerated=True))
    yield from (module(regions=near(10), image=_SMALL), module(regions=near(1000)))

    backward = partial(full_row, "roi_align, backward", roi_align.backward)
    for each in (backward(regions=near(10), image=_SMALL), backward(regions=near(512))):
        yield from (each, on_two_threads(each))
    yield from (backward(regions=near(10)), backward(regions=near(5000)))
    yield backward(regions=near(512), compiled=True)


def _single_maps(near: Draw, backward: bool) -> Iterator[Case]:
    def pool(regions: int, **options: Any) -> Case:
        name = "roi_align, one map" + ", backward" * backward
        build = partial(roi_align.one_map, backward=backward)
        return full_row(name, build, regions=near(regions), **options)

    yield from (pool(10, channels=8), pool(1), pool(10), pool(300), pool(300, batch=16))
    yield from (pool(100, samples=0), pool(100, layout=torch.channels_last))
    yield from (pool(100, dtype=dtype) for dtype in OTHER_DTYPES)
    # Samples that lie far apart, and boxes within a pixel.
    for regions in (1, 4, 30):
        yield pool(regions, side=near(400), stride=1, boxes=(370, 390), channels=64)
    yield pool(4, side=near(200), stride=4, boxes=(370, 390))
    yield pool(10, side=near(200), stride=4, bins=1, samples=1)
    yield pool(300, boxes=(1, 8))
    # Little work for each region.
    for channels in (1, 4, 8, 40):
        yield pool(2000, channels=channels, bins=1)
    yield from (pool(2000, channels=4, bins=1, samples=1), pool(2000, channels=4, bins=2))
    yield pool(2000, channels=4, bins=1, samples=0)
    # Mask targets, and crops of an image.
    yield pool(100, channels=1, side=near(800), stride=1, bins=28, samples=0, batch=12)
    yield pool(10, channels=3, side=near(800), stride=1, bins=112, samples=1)


def _pasting(near: Draw) -> Iterator[Case]:
    def paste(count: int, **options: Any) -> Case:
        return full_row("paste_masks", masks.pasting, count=near(count), **options)

    yield from every_way(paste(10, size=near.image(64)), paste(100, size=near.image(480)))
    yield from (paste(1), paste(1000, size=near.image(200)), paste(100, thresholded=True))
    for sides in ((1, 8), (700, 1200)):
        yield from (paste(20, sides=sides), paste(20, sides=sides, thresholded=True))
    yield paste(100, size=near.image(64), mask=224)
    for count, side in ((10, 64), (30, 480)):
        options = {"count": near(count), "size": near.image(side)}
        yield full_row("paste_masks, backward", _pasting_backward, **options)
        yield full_row("GeneralizedRCNNTransform.postprocess", _postprocess, **options)


def _prototypes(near: Draw) -> Iterator[Case]:
    def combine(count: int, side: int, **options: Any) -> Case:
        size = 4 * near(side // 4), 4 * near(side // 4)
        return full_row(
            "prototype_masks", masks.prototypes, count=near(count), size=size, **options
        )

    yield from every_way(combine(10, 64), combine(100, 640))
    yield from (combine(1, 640), combine(1000, 320), combine(10, 2000))
    yield from (combine(100, 640, sides=(2, 8)), combine(30, 640, sides=(600, 900)))
    for count, side in ((10, 64), (1, 640), (30, 320)):
        yield full_row(
            "prototype_masks, backward", _combining_backward, count=near(count), side=side
        )
    for count, side in ((10, 64), (1, 640), (100, 640)):
        for upsample in (False, True):
            options = {"count": near(count), "side": side, "upsample": upsample}
            yield full_row("ultralytics.process_mask", _process_mask, **options)


def _small_masks(settings: Settings, count: int, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    boxes = scenes.objects(count, size, (16, 480), settings.generator())
    return deltas_of(settings, count, 1, 28, 28).sigmoid(), boxes.to(settings.device)


def _pasting_backward(settings: Settings, count: int, size: tuple[int, int]) -> Work:
    small, boxes = _small_masks(settings, count, size)
    small.requires_grad_()
    return beside(
        with_backward(
            lambda: fastanchors.paste_masks(small[:, 0], boxes, size, rule="torchvision"), small
        ),
        with_backward(partial(paste_masks_in_image, small, boxes, size), small),
        f"{count} masks",
        TORCHVISION,
    )


def _postprocess(settings: Settings, count: int, size: tuple[int, int]) -> Work:
    small, boxes = _small_masks(settings, count, size)

    def run(transform: Any) -> Tensor:
        return transform.postprocess([{"boxes": boxes, "masks": small}], [size], [size])[0]["masks"]

    backbone: Any = torch.nn.Identity()
    backbone.out_channels = 1
    model = MaskRCNN(backbone, 2).eval()
    stock = copy.deepcopy(model.transform)
    ours = fastanchors.accelerate(model).transform
    return beside(partial(run, ours), partial(run, stock), f"{count} masks", STOCK)


def _head(settings: Settings, count: int, side: int) -> tuple[Tensor, Tensor, Tensor]:
    boxes = scenes.objects(count, (side, side), (16, 400), settings.generator())
    prototypes = deltas_of(settings, 32, side // 4, side // 4)
    return prototypes, deltas_of(settings, count, 32), boxes.to(settings.device)


def _combining_backward(settings: Settings, count: int, side: int) -> Work:
    prototypes, coefficients, boxes = _head(settings, count, side)
    prototypes.requires_grad_()

    def theirs() -> Tensor:
        logits = (coefficients @ prototypes.flatten(1)).view(1, count, *prototypes.shape[1:])
        whole = interpolate(logits, (side, side), mode="bilinear")[0].sigmoid()
        pixels, (x1, y1, x2, y2) = torch.arange(side).to(boxes), boxes[..., None].unbind(1)
        rows, columns = (pixels >= y1) & (pixels < y2), (pixels >= x1) & (pixels < x2)
        return whole * (rows[:, :, None] & columns[:, None])

    ours = partial(fastanchors.prototype_masks, prototypes, coefficients, boxes, (side, side))
    calls = with_backward(ours, prototypes), with_backward(theirs, prototypes)
    return beside(*calls, f"{count} masks")


def _process_mask(settings: Settings, count: int, side: int, upsample: bool) -> Work:
    require("benchmarks.frameworks._ultralytics")  # it keeps ultralytics offline
    from fastanchors.compat.ultralytics.masks import ops, process_mask

    arguments = *_head(settings, count, side), (side, side), upsample
    ours, stock = (partial(each, *arguments) for each in (process_mask, ops.process_mask))
    return beside(ours, stock, f"{count} masks", STOCK, masks.same_flags)
