"""The best scores of a level."""

import fastanchors
from fastanchors import reference

from .. import scenes
from ..agreement import same_values
from ..case import FLOOR, Contender, Settings, Work
from ..peers import plain


def top_k(settings: Settings, kind: str = "") -> Work:
    scores = scenes.objectness(scenes.Pyramid.rpn(), settings.generator(), kind)
    scores = scores.to(settings.device)
    return Work(
        Contender(lambda: fastanchors.topk_per_level(scores, 1000), capturable=True),
        f"{scores.numel():,} -> 1,000",
        same_values,
        peers={plain.NAME: lambda: Contender(lambda: scores.topk(1000))},
        reference=lambda: reference.topk_per_level(scores, 1000),
        # torch.topk leaves the order of equal scores open.
        tied_agreement=lambda ours, theirs: float(scores.gather(1, ours[1]).equal(theirs[0])),
        yardsticks={FLOOR: plain.read_pass(scores)},
    )
