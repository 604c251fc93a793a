"""A framework's whole model, stock beside accelerated."""

import copy
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any
from unittest import mock

import torch
from torch import nn

import fastanchors

from .agreement import same_rows
from .case import NOT_SLOWER, OURS, STOCK, Agreement, Settings, Unavailable, View
from .memory import PeakMemory
from .result import Result, Verdict
from .waits import count_waits

_FEWEST_ROUNDS, _MOST_ROUNDS = 2, 15
_PATIENCE = 5  # times the seconds that a case's contender gets
_MARK = "_is_benchmark_layer"  # an attribute, so that it survives a framework's own copies


@dataclass(frozen=True)
class Workload:
    """A stock model and what to run it on. It is called at least six times, so keep it small.

    Attributes:
        model: a module on the run's device. A deep copy of it is accelerated.
        inputs: three or more different ones. A call must leave its input as it was.
        layers: shell-style patterns for the names of the modules that make up the network. Time
            inside any of them is not the detector's own.
        view: brings a result into the form that ``agreement`` takes.
        call: the user's call, given the model and one input.
        agreement: the share of two results that is the same.
        scene: the input's size and how full it is.
        target: how many times as fast the whole call should be.
        prepare: given each model before its first call, for set-up that must not be counted.
    """

    model: nn.Module
    inputs: Sequence[Any]
    layers: Sequence[str]
    view: View
    call: Callable[[Any, Any], Any] = lambda model, each: model(each)
    agreement: Agreement = same_rows
    scene: str = ""
    target: float = NOT_SLOWER
    prepare: Callable[[Any], object] = lambda model: None


@dataclass(frozen=True)
class Family:
    """A row of the table of models. ``build`` may raise :class:`Unavailable`."""

    name: str
    build: Callable[[Settings], Workload]


def measure_family(family: Family, settings: Settings) -> Result:
    """The family's row, whose notes name any part that was left to its own code."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", fastanchors.AccelerationWarning)
        result = _measured(family, settings)
    left = [w.message for w in caught if w.category is fastanchors.AccelerationWarning]
    result.notes += dict.fromkeys(str(message).split(". ")[0] for message in left)
    return result


def _measured(family: Family, settings: Settings) -> Result:
    """The first input counts the waits and warms up, and the rest are timed. All are compared."""
    result = Result(family.name)
    torch.manual_seed(settings.seed)
    torch.set_num_threads(settings.threads)
    try:
        work = family.build(settings)
    except (Unavailable, ModuleNotFoundError) as error:
        result.notes.append(f"not run: {error}")
        return result
    result.scene = work.scene
    _mark_layers(work.model, work.layers)
    models = {STOCK: work.model, OURS: fastanchors.accelerate(copy.deepcopy(work.model))}
    answers = {}
    for name, model in models.items():
        work.prepare(model)
        torch.manual_seed(settings.seed)  # training samples its anchors
        with count_waits(model, work.inputs[0]) as waits, PeakMemory() as peak:
            answer = work.call(model, work.inputs[0])
        answers[name], result.waits[name] = work.view(answer), waits.count
        result.peaks[name] = peak.bytes
    shares = [work.agreement(answers[OURS], answers[STOCK])]
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in models}
    for done in range(_MOST_ROUNDS):
        spent = sum(whole for whole, _ in samples[STOCK])
        if done >= _FEWEST_ROUNDS and spent > _PATIENCE * settings.seconds:
            break
        each = work.inputs[(done + 1) % len(work.inputs)]
        for name in (STOCK, OURS) if done % 2 else (OURS, STOCK):
            torch.manual_seed(settings.seed)
            answer, *seconds = _timed(work, models[name], each, settings)
            answers[name] = work.view(answer)
            samples[name].append((seconds[0], seconds[1]))
        shares.append(work.agreement(answers[OURS], answers[STOCK]))
    result.note_agreement(STOCK, statistics.mean(shares))
    if not result.failure:
        result.peers, result.usual = [STOCK], STOCK
        for name, pairs in samples.items():
            result.times[name], result.outside[name] = map(statistics.median, zip(*pairs))
        result.verdicts.append(Verdict(STOCK, work.target, result.speed_up(STOCK)))
    return result


def _mark_layers(model: nn.Module, patterns: Sequence[str]) -> None:
    layers = [
        layer
        for name, layer in model.named_modules()
        if any(fnmatch(name, pattern) for pattern in patterns)
    ]
    if not layers:
        raise ValueError(f"no module's name matches any of {patterns}")
    for layer in layers:
        for part in layer.modules():
            setattr(part, _MARK, True)


def _timed(
    work: Workload, model: nn.Module, each: Any, settings: Settings
) -> tuple[Any, float, float]:
    """The call's result, its seconds, and those of them outside the layers."""

    def clock() -> float:
        if settings.device != "cpu":
            torch.cuda.synchronize()
        return time.perf_counter()

    torch.set_num_threads(settings.threads)  # some frameworks set their own
    with _layer_times(clock) as inside:
        start = clock()
        answer = work.call(model, each)
        whole = clock() - start
    outside = whole - sum(inside)
    if settings.device != "cpu":  # the waits around each layer have slowed that call
        start = clock()
        work.call(model, each)
        whole = clock() - start
    return answer, whole, outside


@contextmanager
def _layer_times(clock: Callable[[], float]) -> Iterator[list[float]]:
    """Hooks would not do: ``accelerate`` leaves a hooked part to its own code."""
    seconds: list[float] = []
    inside, call = False, nn.Module.__call__

    def timing(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        nonlocal inside
        if inside or _MARK not in vars(module):
            return call(module, *args, **kwargs)
        inside, start = True, clock()
        try:
            return call(module, *args, **kwargs)
        finally:
            inside = False
            seconds.append(clock() - start)

    with mock.patch.object(nn.Module, "__call__", timing):
        yield seconds
