"""Our calls on two threads against one."""

from dataclasses import replace

from ..case import FLOOR, NOT_SLOWER, OURS, Case, Settings, Target, Work
from ..timing import wall_times

ONE_THREAD = "1 thread"

_LONG = 1e-3  # seconds
_MEMORY_BOUND = 2  # floors


def two_against_one(settings: Settings, row: Case) -> Work:
    """A long call that memory does not bound must gain 1.7 times; no call may lose."""
    work = row.build(settings)
    one = replace(work.ours, threads=1)
    trial = wall_times({OURS: one, FLOOR: work.yardsticks[FLOOR]}, replace(settings, seconds=0.05))
    gains = trial[OURS] > max(_LONG, _MEMORY_BOUND * trial[FLOOR])
    return replace(
        work,
        ours=replace(work.ours, threads=2),
        peers={},
        reference=None,
        yardsticks={ONE_THREAD: one},
        targets=[Target(1.7 if gains else NOT_SLOWER, ONE_THREAD)],
    )
