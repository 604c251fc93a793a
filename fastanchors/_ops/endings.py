"""The endings: the engine's candidates, perhaps scored again, and then NMS or soft-NMS."""

import math
from typing import Any

import torch
from torch import Tensor

from .. import _arguments
from .. import _registration as register
from .._groups import level_numbers, places_in_groups
from .._library import ops
from ..coding import BoxCoding, coding_among
from ..endings import Ending, SoftNMS, steps_of
from ..engine import Detections
from ..reference._layouts import as_rows, own_slots
from ..reference.detections import combined
from ._pairs import at
from .nms import nms_padded
from .soft_nms import decayed, soft_nms_padded

_DECODED = BoxCoding.decoded().op_arguments


def detections(
    ending: Ending,
    scores: list[Tensor],
    deltas: list[Tensor],
    factors: list[Tensor],
    anchors: Tensor | None,
    feature_sizes: list[int] | None,
    **given: Any,
) -> Detections:
    """Stands in for the op, whose arguments follow ``ending``."""
    late, soft = steps_of(ending)
    if late is not None and not factors:
        raise ValueError("factors must be given for the ending LateFactors, got none")
    if late is not None and _arguments.working_dtype(*factors) == torch.float64:
        deltas = [level.double() for level in deltas]  # the op will not see the factors
    plain = register.is_plain(*scores, *deltas, *factors, *([] if anchors is None else [anchors]))
    places = None if plain and scores[0].is_cpu else _most_candidates(scores, given)
    unsuppressed = given | {"iou_threshold": None, "max_per_group": None, "max_output": places}
    early = factors if late is None else []
    found = Detections(
        *ops.detections.default(scores, deltas, early, anchors, feature_sizes, **unsuppressed)
    )
    levels = _level_shapes(scores, deltas, feature_sizes, given)

    # NMS gives equal scores to the earlier row, so the rows go in the order of anchor and class.
    classes = _most_classes(scores, given)
    order = (found.indices * classes + found.labels).argsort(dim=1)
    indices = found.indices.gather(1, order)
    values = found.scores.detach().gather(1, order)
    if late is None:
        values = values.where(indices >= 0, math.nan)
    else:
        rows = _factor_rows(factors, levels, found.scores)
        values = _scores(values, at(rows.detach(), indices, math.nan), given)
        if late.score_threshold is not None:
            values = values.where(values > late.score_threshold, math.nan)
    groups = None
    if given["nms_per"] == "class":
        groups = found.labels.gather(1, order)
    elif given["nms_per"] == "level":
        groups = level_numbers(indices, [math.prod(shape) for shape in levels])
    boxes = found.boxes.detach().gather(1, order.unsqueeze(2).expand_as(found.boxes))
    for_onnx = not plain and torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()
    onnx_groups: Any = torch.sym_max(classes, len(levels)) if for_onnx else None
    picks, values, counts = _capped(boxes, values, groups, onnx_groups, soft, given)

    kept = at(order, picks, -1)
    boxes, indices = at(found.boxes, kept, 0), at(found.indices, kept, -1)
    if not (plain or for_onnx):
        formula = at(found.scores, kept, 1)
        if late is not None:
            rules = given["activation"], given["factor_mode"]
            formula = combined(formula, at(rows, indices, 1), *rules)
        if soft is not None:
            groups = None if groups is None else at(groups, picks, -1)
            formula = decayed(boxes, formula, groups, **_decay(soft, given), **_geometry(given))
        values = register.with_derivative_of(formula, values)
    return Detections(boxes, values, at(found.labels, kept, -1), indices, counts)


def _most_candidates(scores: list[Tensor], given: dict[str, Any]) -> int:
    """A bound that is known without waiting for the device."""
    pairs = sum([math.prod(level.shape[1:]) for level in scores])
    if given["top_k"] is None:
        return pairs
    groups = 1
    if given["top_k_per"] == "level":
        groups = len(given["anchors_per_cell"] or scores)
    elif given["top_k_per"] == "class":
        groups = _most_classes(scores, given)
    return min(pairs, max(given["top_k"], 0) * groups)  # the op checks its sign


def _most_classes(scores: list[Tensor], given: dict[str, Any]) -> int:
    first, slots = scores[0], given["anchors_per_cell"] or [1]
    if first.dim() == 4:
        return first.shape[1] // slots[0]
    return first.shape[2] if first.dim() > 2 else 1


def _level_shapes(
    scores: list[Tensor], deltas: list[Tensor], sizes: list[int] | None, given: dict[str, Any]
) -> list[tuple[int, ...]]:
    """Each level's (A, H, W), or (P,) for rows without a grid."""
    slots = given["anchors_per_cell"]
    if slots is not None and sizes is not None:
        return list(zip(slots, sizes[::2], sizes[1::2]))
    slots = slots or own_slots(scores, deltas, given["frames"] * coding_among(given).channels)
    return [(a, *x.shape[-2:]) if x.dim() > 3 else (x.shape[1],) for x, a in zip(scores, slots)]


def _factor_rows(factors: list[Tensor], levels: list[tuple[int, ...]], like: Tensor) -> Tensor:
    """``[N, P]``. No op sees the factors where they lie, so they are checked here."""
    if len(factors) == 1 and factors[0].dim() < 4:
        levels = [(sum([math.prod(shape) for shape in levels]),)]
    if len(factors) != len(levels):
        raise ValueError(f"factors must have {len(levels)} levels, got {len(factors)}")
    for level, shape in zip(factors, levels):
        wanted = [like.shape[0], *(shape if level.dim() > 3 else [math.prod(shape)])]
        if level.dim() in (3, 5):
            wanted.insert(2, 1)
        if list(level.shape) != wanted or not level.is_floating_point():
            raise ValueError(
                f"factors must have 1 floating value per anchor, in shape {wanted}; got "
                f"{level.dtype} of shape {list(level.shape)}"
            )
        if level.device != like.device:
            raise ValueError(
                f"factors must be on {like.device} like the other inputs, got {level.device}"
            )
    return torch.cat([as_rows(x.to(like.dtype), x.shape[1])[..., 0] for x in factors], 1)


def _scores(classes: Tensor, factors: Tensor, given: dict[str, Any]) -> Tensor:
    if given["activation"] != "none":
        factors = _scored_by_kernel(factors, [], "sigmoid")
    if given["factor_mode"] == "sqrt":
        return _scored_by_kernel(classes, [factors], "none")
    return classes * factors


def _scored_by_kernel(values: Tensor, roots: list[Tensor], activation: str) -> Tensor:
    """The engine's score of each value, since torch's sigmoid and root depend on the device."""
    images, count = values.shape
    boxes = values.new_zeros(1).expand(images, count, 4)
    no_grid = (None, None, None, None, None, None, False)
    _, scores, _, indices, _ = ops.detections.default(
        *([values], [boxes], roots, *no_grid, 1, None, None, activation, None, *_DECODED),
        factor_mode="sqrt",
        max_output=count,
    )
    places = indices.where(indices >= 0, count)
    return values.new_full((images, count + 1), math.nan).scatter(1, places, scores)[:, :count]


def _geometry(given: dict[str, Any]) -> dict[str, Any]:
    return {
        "plus_one": given["pixel_plus_one"],
        "frames": given["frames"],
        "rotation": given["rotation"],
    }


def _decay(soft: SoftNMS, given: dict[str, Any]) -> dict[str, Any]:
    threshold = given["iou_threshold"]
    if threshold is None and soft.method == "linear":
        raise ValueError("iou_threshold must be given for linear soft-NMS, got None")
    return {
        "method": soft.method,
        "sigma": soft.sigma,
        "iou_threshold": 1.0 if threshold is None else threshold,
        "score_threshold": soft.score_threshold,
    }


def _suppress(
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor | None,
    soft: SoftNMS | None,
    given: dict[str, Any],
) -> tuple[Tensor, Tensor, Tensor]:
    """The rows that stay, their scores and their counts."""
    rules = {"idxs": groups, "max_output": given["max_output"], **_geometry(given)}
    if soft is not None:
        return soft_nms_padded(boxes, scores, **_decay(soft, given), **rules)
    threshold = 1.0 if given["iou_threshold"] is None else given["iou_threshold"]
    kept, counts = nms_padded(boxes, scores, threshold, **rules)
    return kept, at(scores, kept, 0), counts


def _capped(
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor | None,
    onnx_groups: int | None,
    soft: SoftNMS | None,
    given: dict[str, Any],
) -> tuple[Tensor, Tensor, Tensor]:
    """As ``_suppress``, with the cap on each group."""
    limit, count = given["max_per_group"], scores.shape[1]
    if limit is None:
        return _suppress(boxes, scores, groups, soft, given)
    if limit < 0:
        raise ValueError(f"max_per_group must be at least 0, got {limit}")
    kept, values, _ = _suppress(boxes, scores, groups, soft, given | {"max_output": count})
    ids = at(torch.zeros_like(kept) if groups is None else groups, kept, -1)
    within = places_in_groups(ids, onnx_groups) < limit
    scores = values.new_full((kept.shape[0], count + 1), math.nan)
    scores = scores.scatter(1, kept.where(within & (kept >= 0), count), values)
    return _suppress(boxes, scores[:, :count], groups, None, given | {"iou_threshold": None})
