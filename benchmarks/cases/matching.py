"""Training targets."""

from functools import partial

import torch

import fastanchors
from fastanchors import reference

from .. import scenes
from ..agreement import same_values
from ..case import FLOOR, TORCHVISION, Contender, Peers, Settings, Work
from ..peers import compiled, torchvision


def match(settings: Settings, objects: int) -> Work:
    anchors = scenes.Pyramid.rpn().anchors.to(settings.device)
    stream = scenes.stream(partial(scenes.objects, objects, scenes.IMAGE, (16, 480)), settings)
    inputs = [(anchors, boxes) for boxes in stream]
    arguments = [(*each, 0.7, 0.3) for each in inputs]
    call = partial(fastanchors.match_anchors, force="low_quality")
    ours = Contender.over(call, arguments, lambda matched: matched[0], capturable=True)
    peers: Peers = {TORCHVISION: lambda: torchvision.match(inputs, 0.7, 0.3)}
    if settings.device == "cpu":
        peers[compiled.NAME] = lambda: compiled.match(inputs, 0.7, 0.3)
    slow = partial(reference.match_anchors, *arguments[0], **call.keywords)
    return Work(
        ours,
        f"{len(anchors):,} anchors, {int((ours.first()[0] >= 0).sum()):,} matched",
        same_values,
        peers=peers,
        reference=slow if objects < 50 else None,
        yardsticks={FLOOR: Contender.over(torch.clone, [[anchors]] * len(inputs), capturable=True)},
    )
