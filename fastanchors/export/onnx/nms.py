"""NMS: on ONNX's NonMaxSuppression where that has the rule, and else from the overlaps."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..._arguments import working_dtype
from ..._ops._pairs import at
from ...reference._tensors import above, is_finite, is_number
from ...reference.box_iou import paired_overlap
from ...reference.iou import areas, sides
from ...thresholds import just_above
from . import _loop, _places
from ._calls import as_tensor

# The overlap, greed, columns and dtype that NonMaxSuppression has.
_OPERATOR = ("iou", True, 4, torch.float32)


class Rule(NamedTuple):
    threshold: float | None
    plus_one: bool
    overlap: str = "iou"
    rotation: str | None = None
    greedy: bool = True

    def overlaps(self, better: Tensor, worse: Tensor) -> Tensor:
        return paired_overlap(better, worse, self.overlap, self.rotation, self.plus_one)


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    score_threshold: float | None,
    top_k: int | None,
    max_output: int | None,
    plus_one: bool,
    overlap: str,
    rotation: str | None,
    greedy: bool,
    idxs: Tensor | None = None,
) -> Tensor:
    idxs = None if idxs is None else idxs[None]
    rules = iou_threshold, score_threshold, top_k, max_output, plus_one, overlap, rotation, greedy
    indices, _ = nms_padded(boxes[None], scores[None], idxs, *rules)
    return indices[indices >= 0]


def nms_padded(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    score_threshold: float | None,
    top_k: int | None,
    max_output: int | None,
    plus_one: bool,
    overlap: str,
    rotation: str | None,
    greedy: bool,
) -> tuple[Tensor, Tensor]:
    dtype = working_dtype(boxes, scores)
    boxes, scores = boxes.to(dtype), scores.to(dtype)
    chosen = _places.ranked(scores, above(scores, score_threshold), top_k)
    boxes = at(boxes, chosen, 0)
    members = ((chosen >= 0) & is_finite(boxes).all(2))[:, None]
    if idxs is not None:
        ids = group_ids(idxs, chosen)
        names = torch.cat([ids.flatten(), ids.new_zeros(1)]).unique()
        members = members & (ids[:, None] == names[:, None])
    rule = Rule(iou_threshold, plus_one, overlap, rotation, greedy)
    columns, counts = _places.results(suppress(boxes, members, rule, None, max_output), max_output)
    return at(chosen, columns, -1), counts


def group_ids(idxs: Tensor, chosen: Tensor) -> Tensor:
    """In dtypes that the runtimes compare. NaN names a group like any other number."""
    if not idxs.is_floating_point():
        return at(idxs.long(), chosen, 0)
    ids = idxs.to(working_dtype(idxs))
    return at(ids.where(is_number(ids), torch.inf), chosen, 0)


def suppress(
    boxes: Tensor, members: Tensor, rule: Rule, max_per_group: int | None, max_output: int | None
) -> Tensor:
    """Which of ``boxes`` ``[N, M, K]``, best first, stay. ``members`` ``[N, G, M]`` has the groups.

    Only an image's first ``max_output`` marks mean anything.
    """
    if rule.threshold is not None and rule.threshold < 1:
        if (rule.overlap, rule.greedy, boxes.shape[2], boxes.dtype) == _OPERATOR:
            cap = max_output if max_per_group is None else max_per_group
            return _by_operator(boxes, members, rule.threshold, cap, rule.plus_one)
        limit = max_output if max_per_group is None else None
        members = members & _by_overlaps(boxes, members, rule, rule.threshold, limit)[:, None]
    if max_per_group is not None:
        members = members & (members.cumsum(2) <= max_per_group)
    return members.any(1)


def _by_overlaps(
    boxes: Tensor, members: Tensor, rule: Rule, threshold: float, limit: int | None
) -> Tensor:
    present, groups = members.any(1), (members.cumsum(1) == 0).sum(1)
    if rule.greedy:

        def decay(scores: Tensor, overlaps: Tensor) -> Tensor:
            return torch.where(overlaps > threshold, -1, scores)

        equals = present.to(boxes.dtype) - 1
        return _loop.picks(boxes, equals, groups, limit, rule.overlaps, decay)[0] > 0
    order = torch.arange(boxes.shape[1], device=boxes.device)
    rivals = (groups[..., None] == groups[:, None]) & (order[:, None] < order)
    return ~(rivals & (rule.overlaps(boxes[:, :, None], boxes[:, None]) > threshold)).any(1)


def _by_operator(
    boxes: Tensor, members: Tensor, threshold: float, cap: int | None, plus_one: bool
) -> Tensor:
    """The operator sees ranks for scores, so the order of equals is ours."""
    # The operator would mend an inverted box. Ours overlaps nothing, like a box of zeros.
    solid = (sides(boxes, plus_one) > 0).all(2) & is_finite(areas(boxes, plus_one))
    boxes = torch.where(solid[..., None], boxes + boxes.new_tensor([0, 0, plus_one, plus_one]), 0)
    count = as_tensor([boxes.shape[1]])
    ranks = (count - torch.arange(boxes.shape[1], device=count.device)).to(boxes)
    limit = count if cap is None else as_tensor([torch.sym_min(cap, 2**30)]).minimum(count)
    scores = torch.where(members, ranks, 0)
    return _selected(boxes, scores, limit, _strict(threshold, count)).amax(1) > 0


def _strict(threshold: float, count: Tensor) -> Tensor:
    """The number that makes the runtime remove a box only if its IoU is above ``threshold``.

    ONNX Runtime does so, but OpenVINO also removes at equality, and no one number suits both. So
    the model tries two boxes whose IoU is 0.5. Their cap depends on ``count``, or else the exporter
    would work out the answer by itself.
    """
    boxes = torch.tensor([[[0.0, 0, 2, 1], [0, 0, 1, 1]]], dtype=torch.float32)
    trial = _selected(boxes, boxes.new_tensor([[[2, 1]]]), count + 1, boxes.new_tensor([0.5]))
    higher = max(just_above(threshold), torch.finfo(torch.float32).tiny)
    return torch.where(trial[0, :, 1] > 0, boxes.new_tensor(threshold), boxes.new_tensor(higher))


def _selected(boxes: Tensor, scores: Tensor, cap: Tensor, threshold: Tensor) -> Tensor:
    """``scores`` ``[N, G, M]`` where they are at least 1 and their box is kept, and else 0."""
    symbolic = torch.onnx.ops.symbolic
    # Only ONNX operators read the selected rows, so torch needs no more than a name for how many.
    count = _places.longest(cap + 0, 0)
    inputs = boxes, scores, cap, threshold, boxes.new_tensor([0.5])
    rows = symbolic("NonMaxSuppression", inputs, dtype=torch.int64, shape=(count, 3))
    values = symbolic("GatherND", (scores, rows), dtype=scores.dtype, shape=(count,))
    updates = torch.zeros_like(scores), rows, values
    return symbolic("ScatterND", updates, dtype=scores.dtype, shape=scores.shape)
