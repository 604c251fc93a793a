"""Training targets."""

from functools import partial

import fastanchors
from fastanchors import reference

from .. import heads
from ..agreement import same_values
from ..case import FLOOR, TORCHVISION, Contender, Settings, Work
from ..peers import torchvision
from ..scenes import Pyramid


def match(settings: Settings, objects: int) -> Work:
    pyramid = Pyramid.rpn()
    anchors = pyramid.anchors().to(settings.device)
    boxes = heads.objects(objects, pyramid.image, (16, 480), settings.generator())
    boxes = boxes.to(settings.device)
    call = partial(fastanchors.match_anchors, anchors, boxes, 0.7, 0.3, force="low_quality")
    slow = partial(reference.match_anchors, *call.args, **call.keywords)
    return Work(
        Contender(call, lambda matched: matched[0], capturable=True),
        f"{len(anchors):,} -> {int((call()[0] >= 0).sum()):,} matched",
        same_values,
        peers={TORCHVISION: lambda: torchvision.match(anchors, boxes, 0.7, 0.3)},
        reference=slow if objects < 50 else None,
        yardsticks={FLOOR: Contender(anchors.clone, capturable=True)},
    )
