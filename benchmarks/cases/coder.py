"""Decoding of every anchor."""

import torch

import fastanchors
from fastanchors import reference

from .. import heads
from ..agreement import same_values
from ..case import FLOOR, TORCHVISION, Contender, Peers, Settings, Work
from ..peers import plain, torchvision
from ..scenes import IMAGE

COMPILED = "compiled"


def decode(settings: Settings, count: int) -> Work:
    generator = settings.generator()
    anchors = heads.objects(count, IMAGE, (32, 512), generator).to(settings.device)
    deltas = 0.3 * torch.randn(count, 4, generator=generator).to(settings.device)
    coding = fastanchors.BoxCoding.torchvision()
    peers: Peers = {TORCHVISION: lambda: torchvision.decode(deltas, anchors)}
    if settings.device == "cpu":
        peers[COMPILED] = lambda: torchvision.decode(deltas, anchors, compiled=True)
        floor = Contender(lambda: deltas + anchors)
    else:
        floor = plain.copy_pass(deltas, anchors, anchors)
    return Work(
        Contender(lambda: fastanchors.decode_boxes(deltas, anchors, coding), capturable=True),
        f"{count:,} boxes",
        same_values,
        peers=peers,
        reference=lambda: reference.decode_boxes(deltas, anchors, coding),
        yardsticks={FLOOR: floor},
    )
