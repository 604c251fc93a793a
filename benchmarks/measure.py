"""Runs a case: checks that the contenders agree, then times them."""

import time
from dataclasses import replace

import torch

from . import timing
from .case import OURS, STRONGEST, Case, Contender, Settings, Unavailable, Work
from .result import Result, Verdict

_QUICK = 0.05  # seconds a call, below which a peer is compared on a second input


def measure(case: Case, settings: Settings) -> tuple[Result, Work | None]:
    """The case's row, and its work if it could be timed."""
    settings = replace(settings, threads=case.threads or settings.threads)
    if case.brief:
        settings = replace(settings, seconds=settings.seconds / 3, inputs=min(settings.inputs, 16))
    result = Result(case.name)
    torch.set_num_threads(settings.threads)
    try:
        work = case.build(settings)
    except Unavailable as error:
        result.notes.append(f"not run: {error}")
        return result, None
    result.scene, result.usual = work.scene, next(iter(work.peers), "")
    contenders = {OURS: work.ours, **_peers(work, settings, result), **work.yardsticks}
    first_times = _check(work, contenders, settings, result)
    if result.failure:
        return result, None
    result.times = timing.wall_times(contenders, settings, first_times)
    if settings.device != "cpu":
        result.gpu_times = {name: timing.gpu_time(each) for name, each in contenders.items()}
    _judge(work, result)
    return result, work


def _peers(work: Work, settings: Settings, result: Result) -> dict[str, Contender]:
    peers = {}
    for name, set_up in ({} if settings.ours_only else work.peers).items():
        try:
            peers[name] = set_up()
        except Unavailable as error:
            result.notes.append(f"{name} not run: {error}")
    result.peers = list(peers)
    return peers


def _check(
    work: Work, contenders: dict[str, Contender], settings: Settings, result: Result
) -> dict[str, float]:
    """Returns the seconds that each contender took on the first input."""
    answers, seconds = {}, {}
    for name, contender in contenders.items():
        torch.set_num_threads(contender.threads or settings.threads)
        start = time.perf_counter()
        answer = contender.first()
        seconds[name] = time.perf_counter() - start
        answers[name] = contender.view(answer)
    ours, view = answers[OURS], work.ours.view
    if work.expected is not None:
        result.note_agreement("the known result", work.agreement(ours, work.expected))
    if work.reference is not None and settings.device == "cpu" and not settings.ours_only:
        result.note_agreement("the reference", work.agreement(ours, view(work.reference())))
    for name in result.peers:
        peer = contenders[name]
        share = (work.tied_agreement or work.agreement)(ours, answers[name])
        if work.tied_agreement is None and seconds[name] < _QUICK:
            last = view(work.ours.calls[-1]()), peer.view(peer.calls[-1]())
            share = min(share, work.agreement(*last))
        result.note_agreement(name, share)
    return seconds


def _judge(work: Work, result: Result) -> None:
    for target in work.targets:
        times = result.gpu_times if target.gpu else result.times
        against = target.against
        if against == STRONGEST:
            against = min(result.peers, key=times.__getitem__, default=STRONGEST)
        ratio = times[against] / times[OURS] if against in times else None
        label = f"{against} in GPU time" if target.gpu else against
        result.verdicts.append(Verdict(label, target.ratio, ratio))
    if work.gpu_limit is not None:
        label = f"a call of {work.gpu_limit * 1e6:.0f} us of GPU time"
        result.verdicts.append(Verdict(label, 1, work.gpu_limit / result.gpu_times[OURS]))
