"""How the wide suite makes its rows."""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from ...case import Case, Contender, Peers, Settings, Target, Work
from .. import ways

OTHER_DTYPES = (torch.float16, torch.bfloat16, torch.float64)

_INPUTS = 6


class Draw:
    """Sizes within a quarter of the usual ones, so that few fit a vector or a tile."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def __call__(self, usual: int) -> int:
        return round(usual * self._random.uniform(0.8, 1.25))

    def image(self, side: int) -> tuple[int, int]:
        return self(side), self(side * 4 // 3)


def row(name: str, build: Callable[..., Work], *arguments: Any, **options: Any) -> Case:
    """Beside the usual peer alone, and the reference only where the peer's check is weaker."""

    def trimmed(settings: Settings) -> Work:
        work = _streamed(lambda each: build(each, *arguments, **options), settings)
        peers = dict(list(work.peers.items())[:1])
        checked = work.reference if work.tied_agreement or not peers else None
        return _no_slower(replace(work, peers=peers, reference=checked))

    return Case(_named(name, options), trimmed)


def full_row(name: str, build: Callable[..., Work], *arguments: Any, **options: Any) -> Case:
    """Beside every peer, for work whose usual peer is slow or may be absent."""

    def whole(settings: Settings) -> Work:
        return _no_slower(_streamed(lambda each: build(each, *arguments, **options), settings))

    return Case(_named(name, options), whole)


def every_way(small: Case, usual: Case, has_op: bool = True) -> Iterator[Case]:
    """A function on a small and a usual input, as its op, on two threads, and compiled."""
    yield from (small, usual)
    for each in (small, usual):
        if has_op:
            yield through("op", ways.raw_op, each)
        yield on_two_threads(each)
    yield through("compiled", ways.compiled, usual)


def through(way: str, change: Callable[[Work], Work], case: Case) -> Case:
    return Case(f"{case.name} ({way})", lambda settings: change(case.build(settings)))


def on_two_threads(case: Case) -> Case:
    return Case(f"{case.name} (2 threads)", case.build, threads=2)


def _named(name: str, options: dict[str, Any]) -> str:
    listed = " ".join(f"{key}={value}" for key, value in options.items()).replace("torch.", "")
    return f"{name} {listed}".strip()


def _no_slower(work: Work) -> Work:
    return replace(work, targets=[Target(1)] if work.peers else ())


def _streamed(build: Callable[[Settings], Work], settings: Settings) -> Work:
    """Work on one input is joined with the same from other seeds."""
    settings = replace(settings, inputs=min(settings.inputs, _INPUTS))
    work = build(settings)
    if len(work.ours.calls) > 1:
        return work
    seeds = range(settings.seed + 100, settings.seed + 100 * settings.inputs, 100)
    works = [work, *(build(replace(settings, seed=seed)) for seed in seeds)]

    def joined(parts: list[Contender]) -> Contender:
        return replace(parts[0], calls=[part.calls[0] for part in parts])

    (peer,) = work.peers
    peers: Peers = {peer: lambda: joined([each.peers[peer]() for each in works])}
    return replace(work, ours=joined([each.ours for each in works]), peers=peers)
