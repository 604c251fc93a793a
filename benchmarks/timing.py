"""The clocks."""

import gc
import itertools
import math
import statistics
import time
from collections.abc import Iterator, Mapping

import torch

from .case import Call, Contender, Settings

_ROUNDS = 15
_FEWEST_ROUNDS = 3
_SLOW = 1.0  # seconds a call, above which one call is enough
_POOL_REST = 0.1  # seconds for one runtime's idle threads to stop spinning
_GRAPH_CALLS = 10


def wall_times(
    contenders: Mapping[str, Contender],
    settings: Settings,
    first_times: Mapping[str, float] | None = None,
) -> dict[str, float]:
    """Seconds a call, as the median over short rounds. Every contender has been called before.

    Contenders take turns, so that a drift of the machine hits all alike. On more than one thread
    each runs on its own, as a pool of threads that spins disturbs whatever runs next.
    On the CPU, a slow contender keeps the time of its first call.
    """
    known = first_times if first_times and settings.device == "cpu" else {}
    times = {name: seconds for name, seconds in known.items() if seconds > _SLOW}
    rest = {name: each for name, each in contenders.items() if name not in times}
    if settings.threads == 1:
        return times | _interleaved(rest, settings)
    for name, contender in rest.items():
        time.sleep(_POOL_REST)
        times |= _interleaved({name: contender}, settings)
    return times


def gpu_time(contender: Contender) -> float:
    """Seconds a call between two CUDA events.

    A capturable call is replayed from a graph, which leaves the host out. Any other call is
    timed as it runs, so its time includes the gaps in which the GPU waits for the host.
    """
    runs, calls = itertools.cycle(contender.calls), 1
    if contender.capturable:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for call in itertools.islice(runs, _GRAPH_CALLS):
                call()
        runs, calls = itertools.cycle([graph.replay]), _GRAPH_CALLS
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    samples: list[float] = []
    while len(samples) < _ROUNDS and sum(samples) < _SLOW:
        start.record()
        next(runs)()
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) / 1000)
    return statistics.median(samples) / calls


def _interleaved(contenders: Mapping[str, Contender], settings: Settings) -> dict[str, float]:
    # The first input is the one that the check has just left in the caches.
    streams = {
        name: itertools.islice(itertools.cycle(each.calls), 1, None)
        for name, each in contenders.items()
    }
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    spent = dict.fromkeys(contenders, 0.0)
    for done in range(_ROUNDS):
        for name, contender in contenders.items():
            calls = 1
            if done:
                latest = samples[name][-1]
                if latest > _SLOW or (done >= _FEWEST_ROUNDS and spent[name] > settings.seconds):
                    continue
                calls = _calls_in_round(latest, len(contender.calls), settings.seconds)
            torch.set_num_threads(contender.threads or settings.threads)
            seconds = _seconds(itertools.islice(streams[name], calls), settings.device)
            spent[name] += seconds
            samples[name].append(seconds / calls)
    return {name: statistics.median(times[1:] or times) for name, times in samples.items()}


def _calls_in_round(each: float, inputs: int, seconds: float) -> int:
    """Whole passes over the stream where time allows, so that all rounds see the same inputs."""
    calls = max(int(seconds / _ROUNDS / each), 1)
    return math.ceil(calls / inputs) * inputs if each * inputs < seconds else calls


def _seconds(calls: Iterator[Call], device: str) -> float:
    on_gpu = device != "cpu"
    if on_gpu:
        torch.cuda.synchronize()
    gc.disable()
    try:
        start = time.perf_counter()
        for call in calls:
            call()
            if on_gpu:
                torch.cuda.synchronize()
        return time.perf_counter() - start
    finally:
        gc.enable()
