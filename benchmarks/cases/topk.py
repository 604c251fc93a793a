"""The best scores of a level."""

from functools import partial

import torch

import fastanchors
from fastanchors import reference

from .. import scenes
from ..agreement import same_values
from ..case import FLOOR, Contender, Settings, Work
from ..peers import floors

TORCH = "torch.topk"


def top_k(settings: Settings, kind: str = "") -> Work:
    stream = scenes.stream(partial(scenes.objectness, scenes.Pyramid.rpn(), kind=kind), settings)
    inputs, first = [(scores, 1000) for scores in stream], stream[0]
    return Work(
        Contender.over(fastanchors.topk_per_level, inputs, capturable=True),
        f"{first.numel():,} scores, 1,000 kept",
        same_values,
        peers={TORCH: lambda: Contender.over(torch.topk, inputs)},
        reference=lambda: reference.topk_per_level(first, 1000),
        # torch.topk leaves the order of equal scores open.
        tied_agreement=lambda ours, theirs: float(first.gather(1, ours[1]).equal(theirs[0])),
        yardsticks={FLOOR: floors.read_pass(list(zip(stream)))},
    )
