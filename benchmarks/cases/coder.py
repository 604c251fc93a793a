"""Decoding of every anchor. The deltas change and the anchors stay, as in a detector."""

import torch

import fastanchors
from fastanchors import reference

from .. import scenes
from ..agreement import same_values
from ..case import FLOOR, TORCHVISION, Contender, Peers, Settings, Work
from ..peers import compiled, floors, torchvision


def decode(settings: Settings, count: int) -> Work:
    anchors = scenes.objects(count, scenes.IMAGE, (32, 512), settings.generator())
    anchors = anchors.to(settings.device)
    stream = scenes.stream(lambda draw: 0.3 * torch.randn(count, 4, generator=draw), settings)
    inputs = [(deltas, anchors) for deltas in stream]
    coding = fastanchors.BoxCoding.torchvision()
    peers: Peers = {TORCHVISION: lambda: torchvision.decode(inputs)}
    if settings.device == "cpu":
        peers[compiled.NAME] = lambda: compiled.decode(inputs)
        floor = Contender.over(torch.add, inputs)
    else:
        floor = floors.copy_pass([(*each, anchors) for each in inputs])
    arguments = [(*each, coding) for each in inputs]
    return Work(
        Contender.over(fastanchors.decode_boxes, arguments, capturable=True),
        f"{count:,} boxes",
        same_values,
        peers=peers,
        reference=lambda: reference.decode_boxes(*arguments[0]),
        yardsticks={FLOOR: floor},
    )
