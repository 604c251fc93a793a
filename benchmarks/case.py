"""What a benchmark case is made of."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import torch

Call: TypeAlias = Callable[[], Any]
View: TypeAlias = Callable[[Any], Any]
Agreement: TypeAlias = Callable[[Any, Any], float]
Inputs: TypeAlias = Sequence[Sequence[Any]]

OURS = "ours"
FLOOR = "a pass over the data"
STRONGEST = "the strongest peer"
TORCHVISION = "torchvision"
STOCK = "stock"
ONE_THREAD = "one thread"
TENTHS = "ten calls on a tenth of the input"

NOT_SLOWER = 0.95  # the ratio that equal work reaches in spite of the clock's noise


class Unavailable(Exception):
    """A peer, a framework or a data file is absent. The table shows it as not run."""


@dataclass(frozen=True)
class Settings:
    """The choices of one run. ``inputs`` is the most that a stream may have."""

    device: str = "cpu"
    threads: int = 1
    seed: int = 0
    ours_only: bool = False
    seconds: float = 0.2
    inputs: int = 64

    def generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)


def unchanged(result: Any) -> Any:
    return result


@dataclass(frozen=True)
class Contender:
    """One way to do a case's work.

    Attributes:
        calls: one for each input of the case's stream, in the stream's order.
        view: brings a result into the form in which results are compared. It is not timed.
        threads: torch's thread count during a call, if not the run's.
        capturable: whether a CUDA graph can hold the calls.
    """

    calls: Sequence[Call]
    view: View = unchanged
    threads: int | None = None
    capturable: bool = False

    @classmethod
    def over(
        cls,
        function: Callable[..., Any],
        inputs: Iterable[Sequence[Any]],
        view: View = unchanged,
        capturable: bool = False,
    ) -> "Contender":
        """``function(*arguments)`` for each of the ``inputs``."""
        return cls([partial(function, *each) for each in inputs], view, capturable=capturable)

    def first(self) -> Any:
        """The result on the stream's first input."""
        return self.calls[0]()


Peers: TypeAlias = dict[str, Callable[[], Contender]]


@dataclass(frozen=True)
class Target:
    """We are at least ``ratio`` times as fast as ``against``, in wall or in GPU time."""

    ratio: float
    against: str = STRONGEST
    gpu: bool = False


@dataclass(frozen=True)
class Work:
    """A case's stream of inputs, bound to everything that runs on it.

    Attributes:
        ours: the call that a user makes.
        scene: how full the first input is: candidates and kept boxes.
        agreement: the share of two results that is the same.
        peers: each peer's set-up, which does any compiling and may raise :class:`Unavailable`.
            The first is the code that users have now.
        reference: ``fastanchors.reference`` on the first input, where that is not too slow.
        expected: the first input's known result: a trained detector's own, or the CPU's.
        tied_agreement: replaces ``agreement`` for peers, and holds them to the first input alone,
            where the order of equal scores decides.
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
    """A row of the table, whose inputs are made when it runs.

    ``threads`` overrides the run's. A ``brief`` case has a shorter stream and less timing.
    """

    name: str
    build: Callable[[Settings], Work]
    threads: int | None = None
    brief: bool = False


def case(name: str, build: Callable[..., Work], *arguments: Any, **options: Any) -> Case:
    """The case that calls ``build(settings, *arguments, **options)``."""
    return Case(name, lambda settings: build(settings, *arguments, **options))
