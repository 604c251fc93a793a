"""What was measured for one row of a table."""

from dataclasses import dataclass, field

from .agreement import REQUIRED
from .case import OURS


@dataclass
class Verdict:
    """One target. ``ratio`` is None if it could not be measured."""

    against: str
    target: float
    ratio: float | None


@dataclass
class Result:
    """Times are seconds a call, by contender.

    Attributes:
        peers: those that ran.
        usual: the peer that users have now, whether or not it ran.
        outside: of a whole model's time, the part outside its layers.
        waits: how often a whole model's call would make the host wait for a GPU.
        peaks: the most bytes that the tensors of a whole model's call hold at once.
    """

    name: str
    scene: str = ""
    peers: list[str] = field(default_factory=list)
    usual: str = ""
    times: dict[str, float] = field(default_factory=dict)
    gpu_times: dict[str, float] = field(default_factory=dict)
    outside: dict[str, float] = field(default_factory=dict)
    waits: dict[str, int] = field(default_factory=dict)
    peaks: dict[str, int] = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failure: str = ""

    def speed_up(self, over: str) -> float:
        return self.times[over] / self.times[OURS]

    def strongest(self) -> str:
        """The fastest peer's name, or an empty one."""
        return min(self.peers, key=self.times.__getitem__, default="") if self.times else ""

    def margin(self) -> float | None:
        """The worst ratio over its target: below 1 is a miss."""
        margins = [v.ratio / v.target for v in self.verdicts if v.ratio is not None]
        return min(margins, default=None)

    def note_agreement(self, name: str, share: float) -> None:
        """Too small a share of results in common with ``name`` fails the row."""
        if share < REQUIRED:
            reason = f"only {share:.2%} agrees with {name}"
            self.failure = f"{self.failure}; {reason}" if self.failure else reason
        elif share < 1:
            self.notes.append(f"{share:.2%} agrees with {name}")
