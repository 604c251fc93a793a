"""What a benchmark case is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch

Call: TypeAlias = Callable[[], Any]
Agreement: TypeAlias = Callable[[Any, Any], float]

OURS = "ours"
REFERENCE = "reference"
FLOOR = "floor"
FASTEST = "fastest peer"
TORCHVISION = "torchvision"

NOT_SLOWER = 0.95  # the ratio that equal work reaches in spite of the clock's noise


class Unavailable(Exception):
    """A peer or a data file is absent. The table shows it as not run."""


@dataclass(frozen=True)
class Settings:
    """The choices of one run."""

    device: str = "cpu"
    threads: int = 1
    seed: int = 0
    ours_only: bool = False
    seconds: float = 0.3

    def generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)


@dataclass(frozen=True)
class Contender:
    """One way to do a case's work.

    Attributes:
        call: what is timed.
        view: brings its result into the form in which results are compared. It is not timed.
        threads: torch's thread count during the call, if not the run's.
        capturable: whether a CUDA graph can hold the call.
    """

    call: Call
    view: Callable[[Any], Any] = lambda result: result
    threads: int | None = None
    capturable: bool = False


Peers: TypeAlias = dict[str, Callable[[], Contender]]


@dataclass(frozen=True)
class Target:
    """``against`` takes at least ``ratio`` times as long as we do, in wall or in GPU time."""

    ratio: float
    against: str = FASTEST
    gpu: bool = False


@dataclass(frozen=True)
class Work:
    """A case's inputs, bound to everything that runs on them.

    Attributes:
        ours: the call that a user makes.
        scene: how full the input is: candidates and kept boxes.
        agreement: the share of two results that is the same.
        peers: each peer's set-up, which may raise :class:`Unavailable`.
        reference: the same call on ``fastanchors.reference``, where that is not too slow.
        expected: the result that came with a trained detector's outputs.
        tied_agreement: replaces ``agreement`` for peers where the order of equal scores decides.
        yardsticks: timed but not compared: the floor, or our own call on other inputs.
        targets: the ratios to reach.
        gpu_limit: the most seconds of GPU time that our call may take.
    """

    ours: Contender
    scene: str
    agreement: Agreement
    peers: Peers = field(default_factory=dict)
    reference: Call | None = None
    expected: Any = None
    tied_agreement: Agreement | None = None
    yardsticks: dict[str, Contender] = field(default_factory=dict)
    targets: Sequence[Target] = (Target(1),)
    gpu_limit: float | None = None


@dataclass(frozen=True)
class Case:
    """A row of the table. Its inputs are made only when it runs."""

    name: str
    build: Callable[[Settings], Work]


def case(name: str, build: Callable[..., Work], *arguments: Any, **options: Any) -> Case:
    """The case that calls ``build(settings, *arguments, **options)``."""
    return Case(name, lambda settings: build(settings, *arguments, **options))
