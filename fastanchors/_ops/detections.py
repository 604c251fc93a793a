"""From a batch's head outputs to its boxes, in one call."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from .. import _arguments, _overlap, _packing
from .. import _registration as register
from .._library import ops
from ..angles import ANGLE_NAMES, NO_ANGLE
from ..coding import CODING_NAMES, BoxCoding, checked_anchors, coding_arguments
from ..endings import NMS, Ending
from ..engine import Activation, Detections, Levels, Scope
from ..grid import AnchorGrid
from . import detections_derivative, endings  # noqa: F401

_NO_GRID = (None, None, None, None, None, False)
_twin, _new = ops._detections.default, tuple.__new__


def detections(
    scores: Levels,
    deltas: Levels,
    anchors: AnchorGrid | Tensor | None,
    coding: BoxCoding,
    image_sizes: _arguments.ImageSizes | None = None,
    *,
    activation: Activation,
    iou_threshold: float | None,
    background: int | None = None,
    factors: Levels | None = None,
    factor_mode: Literal["product", "sqrt"] = "product",
    best_class: bool = False,
    classes: Sequence[int] | None = None,
    score_threshold: float | None = None,
    top_k: int | None = None,
    top_k_per: Scope = "image",
    scale_to_image: bool = False,
    clip: bool = False,
    min_size: float | None = None,
    center_inside: bool = False,
    plus_one: bool | None = None,
    nms_per: Scope = "class",
    max_per_group: int | None = None,
    max_output: int | None = None,
    ending: Ending | None = None,
    feature_sizes: Sequence[_arguments.Size] | None = None,
    frames: int | None = None,
) -> Detections:
    """Turns a batch's raw head outputs into its final boxes, scores and labels.

    It scores, selects, decodes and runs NMS in one call, and copies no input.

    A candidate is an (anchor, class) pair. The steps run in the order of the arguments from
    ``best_class`` to ``max_output``. Candidates rank by score, or by logit under a sigmoid without
    factors, and equals go to the lower anchor, then the lower class. A NaN score is never a
    candidate, and a box that is not finite, before or after clipping, is dropped after top-k.

    ``scores``, ``deltas`` and ``factors`` are one tensor per level (up to 16), with any strides and
    floating dtype. With K values per anchor, a level is one of:

    - a map ``[N, A * K, H, W]``, whose channel is ``a * K + k``. A comes from the grid, or
      without one from the deltas, which must then be shared by the classes;
    - a map ``[N, A, K, H, W]``, for heads that interleave other channels;
    - rows ``[N, P, K]``, or ``[N, P]`` for K = 1, in anchor order. One such tensor may hold all of
      a grid's levels. Without a grid, anything per level needs a list, even of one level.

    Args:
        scores: K = C classes.
        deltas: K = ``T * 4 * coding.bins``, or C times that for per-class deltas. A background
            that is the last class may lack its deltas. A rotated coding takes one more value for
            each box, and its boxes are (cx, cy, w, h, angle).
        anchors: a grid; a tensor ``[P, T * columns]`` or ``[N, P, T * columns]``; or None with
            ``BoxCoding.decoded()``.
        coding: the detector's formula.
        image_sizes: (height, width) for all images or for each, as numbers or as a tensor on the
            inputs' device. A third value scales that image's ``min_size``.
        activation: what turns ``scores`` into probabilities; ``none`` takes them as they are.
        iou_threshold: a box goes when its IoU with a kept one is above it. None skips NMS.
        background: a class that is never returned, though a softmax counts it. -1 is the last.
        factors: objectness or centreness, K = 1. They pass through a sigmoid unless
            ``activation`` is ``none``. An anchor has candidates only if its factor (or its root,
            under ``sqrt``) is itself above ``score_threshold``.
        factor_mode: the score is the product of class and factor, or its square root.
        best_class: only each anchor's foreground class of the largest head value (the first of
            equals, ignoring NaN) is a candidate.
        classes: only these classes are candidates.
        score_threshold: only scores above it are candidates.
        top_k: only so many of the best candidates go on.
        top_k_per: whether ``top_k`` counts per image, level or class.
        scale_to_image: multiply decoded boxes by the image's size, for normalised priors. Not for
            rotated boxes.
        clip: clip boxes to the image; rotated ones by their coding's rule.
        min_size: drop a box unless both sides are at least this, in every frame.
        center_inside: drop a box unless ``x1 + side / 2`` is below the width, and the same for y.
        plus_one: in clipping, the filters and NMS, a side is ``x2 - x1 + 1`` and the last pixel is
            ``width - 1``. By default ``coding.plus_one``.
        nms_per: whether NMS runs within each class, each level or the whole image.
        max_per_group: keep at most so many in each such group.
        max_output: keep at most so many per image. It fixes K, so that nothing waits for the GPU.
            Without it, K is the largest count.
        ending: another way from the candidates to the results. :class:`NMS` chooses another
            overlap. :class:`SoftNMS` and :class:`LateFactors` take several kernels where NMS takes
            one.
        feature_sizes: each level's (height, width), for rows with a grid that lacks them.
        frames: T, for tubes without a grid.

    Returns:
        Padded results. Their boxes and scores are differentiable in every floating input, with the
        choice of candidates held fixed.
    """
    score_levels = [scores] if type(scores) is Tensor else _arguments.tensor_list(scores, "scores")
    delta_levels = [deltas] if type(deltas) is Tensor else _arguments.tensor_list(deltas, "deltas")
    factor_levels = [] if factors is None else _arguments.tensor_list(factors, "factors")
    if not score_levels:
        raise ValueError("scores must have at least one level, got none")
    coding_values = coding_arguments(coding)
    tensors, grid, table, sizes = [*score_levels, *delta_levels, *factor_levels], None, None, None
    if isinstance(anchors, AnchorGrid):
        grid, frames = anchors.op_arguments, anchors.frames if frames is None else frames
        if feature_sizes is not None or anchors.feature_sizes is not None or tensors[0].dim() < 4:
            sizes = anchors.flat_sizes(feature_sizes)
    else:
        if anchors is not None:
            tensors.append(table := _anchor_table(anchors, coding, frames))
        if nms_per == "level" or (top_k_per == "level" and top_k is not None):
            _require_levels(scores, feature_sizes)
    info = flat_sizes = None
    if image_sizes is not None:
        info, flat_sizes = _arguments.image_sizes(image_sizes)
        if info is not None:
            tensors.append(info)
    rule = None
    if ending is not None and isinstance(ending, NMS):
        rule, ending = (ending.overlap, ending.greedy), None
    choices = (
        grid,
        coding_values,
        frames,
        activation,
        iou_threshold,
        background,
        factor_mode,
        best_class,
        None if classes is None else _class_list(classes),
        score_threshold,
        top_k,
        top_k_per,
        scale_to_image,
        clip,
        min_size,
        center_inside,
        coding.plus_one if plus_one is None else plus_one,
        nms_per,
        max_per_group,
        max_output,
        None if coding.angle is None else coding.angle.op_arguments,
        rule,
    )
    if ending is None and register.is_plain(*tensors):
        try:
            packed = _remembered(*choices)
        except TypeError:  # a choice is an array or a tensor, or else wrong, which this will say
            packed = _packed(*choices)
        head = score_levels, delta_levels, factor_levels
        return _new(Detections, _twin(packed, *head, table, sizes, info, flat_sizes))
    if coding.anchor_form == "none":
        for level in delta_levels:
            if coding.angle is not None:
                _overlap.check_format(level, "deltas", coding.angle.rotation)
            else:
                form = "corners" if coding.kind == "corners" else "centers"
                _arguments.check_format(level, "deltas", form)
    run: register.Function = ops.detections.default
    if ending is not None:
        run = functools.partial(endings.detections, ending)
    return Detections(
        *run(
            score_levels,
            delta_levels,
            factor_levels,
            table,
            sizes,
            image_info=info,
            image_sizes=flat_sizes,
            **_settings(*choices),
        )
    )


def proposals(
    scores: Levels,
    deltas: Levels,
    anchors: AnchorGrid | Tensor | None,
    coding: BoxCoding,
    image_sizes: _arguments.ImageSizes,
    *,
    activation: Literal["none", "sigmoid"] = "none",
    score_threshold: float | None = None,
    top_k: int | None = 1000,
    min_size: float | None = None,
    center_inside: bool = False,
    iou_threshold: float | None = 0.7,
    max_per_level: int | None = None,
    max_output: int | None = 1000,
    feature_sizes: Sequence[_arguments.Size] | None = None,
    frames: int | None = None,
) -> Detections:
    """A region proposal network's boxes: :func:`detections` with top-k and NMS per level.

    ``scores`` hold one objectness value per anchor. Boxes are clipped to the image, and the levels
    are merged by score. As in every R-CNN, proposals are constants to the stage that follows, so
    this function stops gradients as ``detach`` does.
    """
    if torch.is_grad_enabled() or _arguments.is_transformed():
        scores, deltas, anchors, image_sizes = map(
            _detached, (scores, deltas, anchors, image_sizes)
        )
    _require_objectness(scores, deltas, anchors, coding, frames)
    return detections(
        scores,
        deltas,
        anchors,
        coding,
        image_sizes,
        activation=activation,
        score_threshold=score_threshold,
        top_k=top_k,
        top_k_per="level",
        clip=True,
        min_size=min_size,
        center_inside=center_inside,
        iou_threshold=iou_threshold,
        nms_per="level",
        max_per_group=max_per_level,
        max_output=max_output,
        feature_sizes=feature_sizes,
        frames=frames,
    )


def _settings(
    grid: tuple[Any, ...] | None,
    coding: tuple[Any, ...],
    frames: int | None,
    activation: Activation,
    iou_threshold: float | None,
    background: int | None,
    factor_mode: Literal["product", "sqrt"],
    best_class: bool,
    classes: tuple[int, ...] | None,
    score_threshold: float | None,
    top_k: int | None,
    top_k_per: Scope,
    scale_to_image: bool,
    clip: bool,
    min_size: float | None,
    center_inside: bool,
    plus_one: bool,
    nms_per: Scope,
    max_per_group: int | None,
    max_output: int | None,
    angle: tuple[Any, ...] | None,
    rule: tuple[str, bool] | None,
) -> dict[str, Any]:
    """All of the op's arguments but tensors and sizes, by the names in its schema."""
    cells, slots, strides, offsets, form, clip_anchors = grid or _NO_GRID
    if grid is not None and form != coding[0]:
        raise ValueError(f"coding expects anchors in {coding[0]!r} form, got a grid of {form!r}")
    words = {
        "activation": activation,
        "factor_mode": factor_mode,
        "top_k_per": top_k_per,
        "nms_per": nms_per,
    }
    for name, word in words.items():
        _arguments.of_type(word, str, name)
    return {
        **words,
        **dict(zip(CODING_NAMES, coding)),
        **dict(zip(ANGLE_NAMES, angle or NO_ANGLE)),
        **dict(zip(("overlap", "greedy"), rule or ("iou", True))),
        "cells": cells,
        "anchors_per_cell": slots,
        "strides": strides,
        "offsets": offsets,
        "clip_anchors": clip_anchors,
        "frames": _arguments.frame_count(frames),
        "iou_threshold": _arguments.optional_real(iou_threshold, "iou_threshold"),
        "background": _arguments.optional_integer(background, "background"),
        "best_class": bool(best_class),
        "classes": classes,
        "score_threshold": _arguments.optional_real(score_threshold, "score_threshold"),
        "top_k": _arguments.optional_integer(top_k, "top_k"),
        "scale_to_image": bool(scale_to_image),
        "clip": bool(clip),
        "min_size": _arguments.optional_real(min_size, "min_size"),
        "center_inside": bool(center_inside),
        "pixel_plus_one": bool(plus_one),  # the schema's plus_one is the coding's
        "max_per_group": _arguments.optional_integer(max_per_group, "max_per_group"),
        "max_output": _arguments.optional_integer(max_output, "max_output"),
    }


def _packed(*choices: Any) -> bytes:
    return _packing.packed(ops.detections.default, _twin, _settings(*choices))


@functools.lru_cache(maxsize=256, typed=True)  # by type, since True equals 1
def _remembered(*choices: Any) -> bytes:
    _packing.require_constant(*choices)
    return _packed(*choices)


def _class_list(classes: Any) -> tuple[int, ...]:
    """Their order does not matter, so a set serves too."""
    if isinstance(classes, Iterable) and not hasattr(classes, "ndim"):
        classes = list(classes)
    return tuple(_arguments.integers(classes, "classes"))


def _anchor_table(anchors: Any, coding: BoxCoding, frames: int | None) -> Tensor:
    if not isinstance(anchors, Tensor):
        raise TypeError(
            f"anchors must be an AnchorGrid, one tensor or None, got {type(anchors).__name__}"
        )
    return checked_anchors(anchors, coding, frames)


def _require_levels(scores: Any, feature_sizes: Sequence[_arguments.Size] | None) -> None:
    """Without a grid, nothing tells where the levels of joined rows begin."""
    bare = isinstance(scores, Tensor)
    levels = 1 if bare else len(scores)
    if (bare and scores.dim() < 4) or (feature_sizes is not None and len(feature_sizes) != levels):
        raise ValueError(
            "scores must be a list with one tensor for each level, for top-k or NMS per level "
            "without an AnchorGrid. Split joined rows, as in scores.split(level_sizes, dim=1), or "
            "pass [scores] if they are one level"
        )


def _require_objectness(
    scores: Any, deltas: Any, anchors: Any, coding: BoxCoding, frames: Any
) -> None:
    """Further channels would pass for classes, and a background channel for an object."""
    score_levels = _arguments.tensor_list(scores, "scores")
    delta_levels = _arguments.tensor_list(deltas, "deltas")
    if not score_levels or not delta_levels:
        return  # the op names that
    level = score_levels[0]
    if level.dim() != 4:
        fits = level.dim() < 3 or level.shape[2] == 1
    elif isinstance(anchors, AnchorGrid):
        fits = level.shape[1] <= len(anchors.cells[0])
    else:
        coding_arguments(coding)
        width = (
            coding.channels * _arguments.frame_count(frames) if delta_levels[0].dim() == 4 else 1
        )
        fits = delta_levels[0].dim() < 4 or level.shape[1] * width <= delta_levels[0].shape[1]
    if not fits:
        raise ValueError(
            f"scores must hold one objectness value for each anchor, got {list(level.shape)}. Of "
            "a head with background and object channels, pass the object's logit minus the other"
        )


def _detached(value: Any) -> Any:
    if isinstance(value, (list, tuple)) and value and isinstance(value[0], Tensor):
        return [_detached(level) for level in value]
    return value.detach() if isinstance(value, Tensor) and not register.is_plain(value) else value


@register.shapes(ops.detections.default)
def _shapes(
    scores: list[Tensor],
    deltas: list[Tensor],
    factors: list[Tensor],
    anchors: Tensor | None,
    frames: int,
    max_output: int | None,
    rotation: str | None,
    **_: Any,
) -> tuple[Tensor, ...]:
    inputs = (*scores, *deltas, *factors, *([] if anchors is None else [anchors]))
    shape = (scores[0].shape[0], register.places(max_output))
    return (
        register.reals((*shape, 5 if rotation else 4 * frames), *inputs),
        register.reals(shape, *inputs),
        register.integers(shape, scores[0]),
        register.integers(shape, scores[0]),
        register.integers(shape[:1], scores[0]),
    )


register.without_derivative(_twin)
