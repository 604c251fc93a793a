"""One line that moves a framework's detector onto this library, and one that moves it back."""

from typing import NamedTuple, TypeVar

from torch import nn

from . import _frameworks, _takeover

Model = TypeVar("Model", bound=nn.Module)


class PartStatus(NamedTuple):
    """One row of :func:`acceleration_report`.

    Attributes:
        module: where the part is, such as ``model.rpn``.
        part: its job, such as ``matching``.
        taken_over: whether fastanchors does that job.
        reason: if it does not, why not.
    """

    module: str
    part: str
    taken_over: bool
    reason: str

    def __str__(self) -> str:
        return f"{self.module}: {self.part}: {'taken over' if self.taken_over else self.reason}"


def accelerate(model: Model) -> Model:
    """Makes a detector faster, with the same results, by taking over what lies around its layers.

    ``model`` is a detector of torchvision, ultralytics, detectron2 or mmdetection, or any module
    that holds one. It is changed in place and returned, and nothing global is patched. A second
    call changes nothing, and :func:`restore` undoes the first.

    Each job, such as matching, NMS or pasting masks, is a *part*. A part that is customised,
    hooked, patched or unknown keeps its own code, now or whenever it becomes so, and an
    :class:`AccelerationWarning` names it once. The rest is taken over.

    Raises:
        TypeError: nothing in the model can be taken over. It is left as it was.
    """
    hosts = [
        (host, kind, _takeover.name_clash(host, kind)) for _, host, kind in _frameworks.hosts(model)
    ]
    obstacles = [
        (host, clash or part.obstacle(host)) for host, kind, clash in hosts for part in kind.parts
    ]
    if all([reason for _, reason in obstacles]):
        reasons = "; ".join(dict.fromkeys([str(reason) for _, reason in obstacles]))
        known = f"it holds no known detector of {', '.join(_frameworks.MODULES)}"
        raise TypeError(
            f"nothing in this {type(model).__name__} can be taken over: {reasons or known}"
        )
    for host, accelerated, clash in hosts:
        if not clash:
            _takeover.take_over(host, accelerated)
    for host, reason in obstacles:
        if reason:
            _takeover.warn_once(host, reason)
    return model


def restore(model: Model) -> Model:
    """Undoes :func:`accelerate` on ``model`` and on any module inside it, and returns it."""
    for _, host, _ in list(_frameworks.hosts(model)):
        _takeover.give_back(host)
    return model


def acceleration_report(model: nn.Module) -> list[PartStatus]:
    """Which parts of ``model`` are taken over at present, and why the others are not."""
    rows = []
    for name, host, accelerated in _frameworks.hosts(model):
        idle = "" if isinstance(host, _takeover.Accelerated) else "accelerate has not been called"
        for part in accelerated.parts:
            reason = _takeover.name_clash(host, accelerated) or part.obstacle(host) or idle
            rows.append(PartStatus(name, part.name, not reason, reason))
    return rows
