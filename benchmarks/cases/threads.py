"""Our calls on two threads against the same on one."""

from dataclasses import replace

import torch

from ..case import FLOOR, NOT_SLOWER, ONE_THREAD, OURS, Case, Settings, Target, Work
from ..result import Result
from ..timing import wall_times

_LONG = 1e-3  # seconds
_MEMORY_BOUND = 2  # floors
_AGREEING = 1.2  # the most by which two timings of one call may differ


def on_two_threads(row: Case) -> Case:
    """A long call that memory does not bound must gain 1.7 times; no call may lose."""

    def build(settings: Settings) -> Work:
        single = replace(settings, threads=1, seconds=settings.seconds / 5)
        torch.set_num_threads(1)
        work = row.build(single)
        expected = work.ours.view(work.ours.first())
        floor = {FLOOR: work.yardsticks[FLOOR]} if FLOOR in work.yardsticks else {}
        times = wall_times({OURS: work.ours, **floor}, single)
        gains = times[OURS] > max(_LONG, _MEMORY_BOUND * times.get(FLOOR, 0))
        return Work(
            work.ours,
            work.scene,
            work.agreement,
            expected=expected,
            yardsticks={ONE_THREAD: replace(work.ours, threads=1)},
            targets=[Target(1.7 if gains else NOT_SLOWER, ONE_THREAD)],
        )

    return Case(row.name, build, threads=2)


def disagreement(result: Result, main_table: list[Result]) -> str:
    """Why a two-thread row's ratio cannot be trusted, if its one-thread time is not the table's."""
    main = next((row.times[OURS] for row in main_table if row.name == result.name and row.times), 0)
    own = result.times.get(ONE_THREAD, 0)
    if not main or not own or max(own / main, main / own) <= _AGREEING:
        return ""
    return f"one thread took {own / main:.2f} times as long as in the first table"
