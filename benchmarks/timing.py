"""The clocks."""

import gc
import statistics
import time
from collections.abc import Callable, Collection

import torch

from .case import Call, Contender, Settings

_ROUNDS = 15
_FEWEST_ROUNDS = 3
_SLOW = 1.0  # seconds a call; timed once, unless all contenders are that slow
_POOL_REST = 0.2  # seconds for one runtime's idle threads to stop spinning
_GRAPH_CALLS = 10


def wall_times(
    contenders: dict[str, Contender], settings: Settings, peers: Collection[str] = ()
) -> dict[str, float]:
    """Seconds a call, as the median over short rounds. Every contender has been called before.

    Contenders take turns, so that a drift of the machine hits all alike. On more than one thread
    each of the ``peers`` runs on its own, as the pools of two runtimes spin against each other.
    """
    if settings.threads == 1:
        return _interleaved(contenders, settings)
    own = {name: each for name, each in contenders.items() if name not in peers}
    times = {}
    for group in [own, *({name: contenders[name]} for name in peers)]:
        time.sleep(_POOL_REST)
        times.update(_interleaved(group, settings))
    return times


def gpu_time(contender: Contender) -> float:
    """Seconds a call between two CUDA events.

    A capturable call is replayed from a graph, which leaves the host out. Any other call is
    timed as it runs, so its time includes the gaps in which the GPU waits for the host.
    """
    run = contender.timed
    calls = 1
    if contender.capturable:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(_GRAPH_CALLS):
                contender.call()
        run, calls = graph.replay, _GRAPH_CALLS
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    samples: list[float] = []
    while len(samples) < _ROUNDS and sum(samples) < _SLOW:
        start.record()
        run()
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) / 1000)
    return statistics.median(samples) / calls


def _interleaved(contenders: dict[str, Contender], settings: Settings) -> dict[str, float]:
    first = {name: _sample(contender, 1, settings) for name, contender in contenders.items()}
    all_slow = min(first.values()) > _SLOW
    samples = {name: [seconds] for name, seconds in first.items()}
    for done in range(1, _ROUNDS):
        for name, contender in contenders.items():
            latest = samples[name][-1]
            fewest = _FEWEST_ROUNDS if latest < _SLOW or all_slow else 0
            if done < fewest or (done + 1) * latest < settings.seconds:
                calls = max(int(settings.seconds / _ROUNDS / latest), 1)
                samples[name].append(_sample(contender, calls, settings))
    return {name: statistics.median(times) for name, times in samples.items()}


def _sample(contender: Contender, calls: int, settings: Settings) -> float:
    torch.set_num_threads(contender.threads or settings.threads)
    call = contender.timed
    if settings.device != "cpu":
        torch.cuda.synchronize()
        call = _waiting(call)
    gc.disable()
    try:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - start) / calls
    finally:
        gc.enable()


def _waiting(call: Call) -> Callable[[], None]:
    def run() -> None:
        call()
        torch.cuda.synchronize()

    return run
