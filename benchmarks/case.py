"""What a benchmark case is made of."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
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
    seconds: float = 0.2

    def generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)


@dataclass(frozen=True)
class Contender:
    """One way to do a case's work.

    Attributes:
        call: what is checked and, without a ``stream``, timed.
        view: brings its result into the form in which results are compared. It is not timed.
        threads: torch's thread count during the call, if not the run's.
        capturable: whether a CUDA graph can hold the call.
        stream: is timed in place of ``call``: the same on another input each time.
    """

    call: Call
    view: Callable[[Any], Any] = lambda result: result
    threads: int | None = None
    capturable: bool = False
    stream: Call | None = None

    @classmethod
    def cycling(
        cls,
        function: Callable[..., Any],
        inputs: Sequence[Sequence[Any]],
        view: Callable[[Any], Any] = lambda result: result,
    ) -> "Contender":
        """``function`` on each of ``inputs`` in turn, since a processor can learn a small one."""
        results = itertools.starmap(function, itertools.cycle(inputs))
        return cls(partial(function, *inputs[0]), view, stream=partial(next, results))

    @property
    def timed(self) -> Call:
        return self.stream or self.call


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
        expected: a known result: a trained detector's own, or on a GPU the CPU's.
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
    """A row of the table, whose inputs are made when it runs. ``threads`` overrides the run's."""

    name: str
    build: Callable[[Settings], Work]
    threads: int | None = None


def case(name: str, build: Callable[..., Work], *arguments: Any, **options: Any) -> Case:
    """The case that calls ``build(settings, *arguments, **options)``."""
    return Case(name, lambda settings: build(settings, *arguments, **options))
