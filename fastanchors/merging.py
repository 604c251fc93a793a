"""The result of :func:`fastanchors.merge_boxes`, and the types of its choices."""

from typing import Literal, NamedTuple, TypeAlias

from torch import Tensor

from ._registration import storable

BoxRule: TypeAlias = Literal["mean", "enclosing", "leader"]
ScoreRule: TypeAlias = Literal[
    "leader", "mean", "area_mean", "overlap_mean", "power_mean", "quasi_sum", "tempered_mean"
]


@storable("fastanchors")
class MergedBoxes(NamedTuple):
    """A row for each leader, in the leaders' order. For a batch, each field has N in front.

    Attributes:
        boxes: ``[K, 4 * T]``, padded with 0.
        scores: ``[K]``, padded with 0.
        extras: ``[K, E]``, padded with 0. E is 0 if none were given.
        indices: ``[K]`` int64: the leaders' numbers among the inputs, padded with -1.
        leaders: ``[P]`` int64: for each input, its leader's row among the K, or -1 if it has none.
            In a vote it is the input's own row, or else the first that it votes for.
        counts: int64: how many of the K rows are real.
    """

    boxes: Tensor
    scores: Tensor
    extras: Tensor
    indices: Tensor
    leaders: Tensor
    counts: Tensor
