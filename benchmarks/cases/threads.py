"""Our calls on two threads against one, with the peers on two threads beside them."""

from dataclasses import replace

from ..case import FLOOR, NOT_SLOWER, OURS, Case, Settings, Target, Work
from ..timing import wall_times

ONE_THREAD = "ours on 1 thread"

_LONG = 1e-3  # seconds
_MEMORY_BOUND = 2  # floors


def on_two_threads(row: Case) -> Case:
    """A long call that memory does not bound must gain 1.7 times; no call may lose."""

    def build(settings: Settings) -> Work:
        work = row.build(settings)
        trial = {OURS: work.ours, FLOOR: work.yardsticks[FLOOR]}
        times = wall_times(trial, replace(settings, threads=1, seconds=0.05))
        gains = times[OURS] > max(_LONG, _MEMORY_BOUND * times[FLOOR])
        return replace(
            work,
            reference=None,
            yardsticks={ONE_THREAD: replace(work.ours, threads=1)},
            targets=[Target(1.7 if gains else NOT_SLOWER, ONE_THREAD)],
        )

    return Case(row.name, build, threads=2)
