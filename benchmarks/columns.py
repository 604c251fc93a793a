"""The columns of the published tables, whose titles say what each figure is."""

from collections.abc import Callable

from .case import FLOOR, ONE_THREAD, OURS, STOCK, TENTHS
from .result import Result, Verdict
from .table import against, figure, milliseconds

Cells = dict[str, str]


def work(result: Result) -> Cells:
    times = result.times
    return {
        "Work": result.name,
        "Input": result.scene,
        "Our time": milliseconds(times[OURS]),
        "Speed-up over the usual code": against(result, result.usual),
        "Over the fastest other code": against(result, result.strongest()),
        "Our time, in passes over the data": _share(times, OURS, FLOOR),
    }


def work_on_gpu(result: Result) -> Cells:
    cells = work(result)
    del cells["Our time, in passes over the data"]
    return cells | {
        "Our time on the GPU alone": milliseconds(result.gpu_times[OURS]),
        "The same, in passes over the data": _share(result.gpu_times, OURS, FLOOR),
    }


def model(result: Result) -> Cells:
    return {
        "Model": result.name,
        "Input": result.scene,
        "Stock": milliseconds(result.times[STOCK]),
        "Accelerated": milliseconds(result.times[OURS]),
        "Speed-up": f"{_share(result.times, STOCK, OURS)}x",
        "Speed-up outside the layers": f"{_share(result.outside, STOCK, OURS)}x",
        "Waits for the GPU": f"from {result.waits[STOCK]} to {result.waits[OURS]}",
        "Peak memory in MB": "from {} to {}".format(
            *(figure(result.peaks[name] / 1e6) for name in (STOCK, OURS))
        ),
    }


def growth(result: Result) -> Cells:
    return {
        "Work": result.name,
        "Input": result.scene,
        "Our time": milliseconds(result.times[OURS]),
        "Times as long as a tenth of the input": figure(10 / result.speed_up(TENTHS)),
    }


def threads(result: Result) -> Cells:
    judged = all(verdict.ratio for verdict in result.verdicts)
    return {
        "Work": result.name,
        "One thread": milliseconds(result.times[ONE_THREAD]),
        "Two threads": milliseconds(result.times[OURS]),
        "Speed-up": f"{_share(result.times, ONE_THREAD, OURS)}x" if judged else "",
    }


def miss(verdict: Verdict, ratio: float) -> Cells:
    """A target below 1 bounds how much longer we may take, and reads better that way round."""
    if verdict.target < 0.9:
        measured = f"takes {figure(1 / ratio)} times as long as {verdict.against}"
        return {"Measured": measured, "Target": f"at most {1 / verdict.target:.3g}"}
    measured = f"{figure(ratio)} times as fast as {verdict.against}"
    return {"Measured": measured, "Target": f"at least {verdict.target:.3g}"}


def _share(times: dict[str, float], of: str, over: str) -> str:
    return figure(times[of] / times[over]) if over in times else ""


OF_SUITE: dict[str, Callable[[Result], Cells]] = {
    "targets": work,
    "models": model,
    "growth": growth,
    "threads": threads,
    "hard": work,
    "cuda targets": work_on_gpu,
    "cuda models": model,
}
