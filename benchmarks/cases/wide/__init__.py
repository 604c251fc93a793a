"""Every public function by every way in, on shapes that the seed varies.

The target of each case is to be no slower than torchvision, or plain torch where it has no match.
Tests run the first row of each name, so that one is small.
"""

from collections.abc import Iterator

from ...case import Case, Settings
from . import boxes, overlaps, regions, rotated, training
from .rows import Draw


def cases(settings: Settings) -> Iterator[Case]:
    for part in (boxes, regions, training, overlaps, rotated):
        yield from part.cases(Draw(settings.seed))
