"""Runs a case: checks that the contenders agree, then times them."""

from dataclasses import dataclass, field, replace

import torch

from . import timing
from .agreement import REQUIRED
from .case import (
    FASTEST,
    OURS,
    REFERENCE,
    TORCHVISION,
    Case,
    Contender,
    Settings,
    Unavailable,
    Work,
)


@dataclass
class Verdict:
    """One target. ``ratio`` is None if what it is set against did not run."""

    against: str
    target: float
    ratio: float | None


@dataclass
class Result:
    """A row of the table. Times are seconds a call, by contender."""

    name: str
    scene: str = ""
    peers: list[str] = field(default_factory=list)
    times: dict[str, float] = field(default_factory=dict)
    gpu_times: dict[str, float] = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failure: str = ""

    def speed_up(self, over: str) -> float:
        return self.times[over] / self.times[OURS]

    def other_peers(self) -> list[str]:
        """The timed peers but torchvision, fastest first."""
        others = [name for name in self.peers if name != TORCHVISION and name in self.times]
        return sorted(others, key=self.times.__getitem__)

    def margin(self) -> float | None:
        """The worst ratio over its target: below 1 is a miss."""
        margins = [v.ratio / v.target for v in self.verdicts if v.ratio is not None]
        return min(margins, default=None)


def measure(case: Case, settings: Settings) -> tuple[Result, Work | None]:
    """The case's row, and its work if it could be timed."""
    settings = replace(settings, threads=case.threads or settings.threads)
    result = Result(case.name)
    try:
        work = case.build(settings)
    except Unavailable as error:
        result.notes.append(f"not run: {error}")
        return result, None
    result.scene = work.scene
    torch.set_num_threads(settings.threads)
    contenders = _contenders(work, settings, result)
    _check(work, contenders, result)
    if result.failure:
        return result, None
    for yardstick in work.yardsticks.values():
        yardstick.call()
    contenders.update(work.yardsticks)
    result.times = timing.wall_times(contenders, settings, result.peers)
    if settings.device != "cpu":
        result.gpu_times = {name: timing.gpu_time(each) for name, each in contenders.items()}
    _judge(work, result)
    return result, work


def _contenders(work: Work, settings: Settings, result: Result) -> dict[str, Contender]:
    contenders = {OURS: work.ours}
    if settings.ours_only:
        return contenders
    for name, set_up in work.peers.items():
        try:
            contenders[name] = set_up()
            result.peers.append(name)
        except Unavailable as error:
            result.notes.append(f"{name} not run: {error}")
    if work.reference is not None and settings.device == "cpu":
        contenders[REFERENCE] = Contender(work.reference, work.ours.view)
    return contenders


def _check(work: Work, contenders: dict[str, Contender], result: Result) -> None:
    answers = {name: each.view(each.call()) for name, each in contenders.items()}
    ours = answers.pop(OURS)
    if work.expected is not None:
        answers["the known result"] = work.expected
    disagreements = []
    for name, answer in answers.items():
        is_peer = name in result.peers
        agreement = (work.tied_agreement if is_peer else None) or work.agreement
        share = agreement(ours, answer)
        if share < REQUIRED:
            disagreements.append(f"only {share:.2%} agrees with {name}")
        elif share < 1:
            result.notes.append(f"{share:.3%} agrees with {name}")
    result.failure = "; ".join(disagreements)


def _judge(work: Work, result: Result) -> None:
    for target in work.targets:
        times = result.gpu_times if target.gpu else result.times
        against = target.against
        if against == FASTEST:
            against = min(result.peers, key=times.__getitem__, default=FASTEST)
        ratio = times[against] / times[OURS] if against in times else None
        label = f"{against} (GPU time)" if target.gpu else against
        result.verdicts.append(Verdict(label, target.ratio, ratio))
    if work.gpu_limit is not None:
        label = f"{work.gpu_limit * 1e6:.0f} us of GPU time"
        result.verdicts.append(Verdict(label, 1, work.gpu_limit / result.gpu_times[OURS]))
