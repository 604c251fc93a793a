"""From a batch's head outputs to its boxes, in one call."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from torch import Tensor

from . import _arguments
from ._library import ops
from .coding import FORM_COLUMNS, BoxCoding, coding_arguments
from .grid import AnchorGrid

Activation: TypeAlias = Literal["none", "sigmoid", "softmax"]
Scope: TypeAlias = Literal["image", "level", "class"]
Levels: TypeAlias = Tensor | Sequence[Tensor]

_NO_GRID = (None, None, None, None, None, False)


class ImageDetections(NamedTuple):
    """One image's rows of :class:`Detections`, without padding."""

    boxes: Tensor
    scores: Tensor
    labels: Tensor
    indices: Tensor


class Detections(NamedTuple):
    """A batch's results, best first in each image. They carry no gradients.

    Attributes:
        boxes: ``[N, K, 4 * T]`` corners, padded with 0.
        scores: ``[N, K]``, padded with 0.
        labels: ``[N, K]`` int64 class numbers as the head counts them, padded with -1.
        indices: ``[N, K]`` int64 anchor numbers, padded with -1. Use them to fetch landmarks or
            mask coefficients.
        counts: ``[N]`` int64: how many of each image's K rows are real.
    """

    boxes: Tensor
    scores: Tensor
    labels: Tensor
    indices: Tensor
    counts: Tensor

    def per_image(self) -> list[ImageDetections]:
        """Views of each image's real rows. On a GPU this waits for the counts."""
        return [
            ImageDetections(
                self.boxes[image, :count],
                self.scores[image, :count],
                self.labels[image, :count],
                self.indices[image, :count],
            )
            for image, count in enumerate(self.counts.tolist())
        ]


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
    feature_sizes: Sequence[_arguments.Size] | None = None,
    frames: int | None = None,
) -> Detections:
    """Scores, selects, decodes and suppresses a whole batch. No input is copied.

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
      a grid's levels.

    Args:
        scores: K = C classes.
        deltas: K = ``T * 4 * coding.bins``, or C times that for per-class deltas. A background
            that is the last class may lack its deltas.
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
        scale_to_image: multiply decoded boxes by the image's size, for normalised priors.
        clip: clip boxes to the image.
        min_size: drop a box unless both sides are at least this, in every frame.
        center_inside: drop a box unless ``x1 + side / 2`` is below the width, and the same for y.
        plus_one: in clipping, the filters and NMS, a side is ``x2 - x1 + 1`` and the last pixel is
            ``width - 1``. By default ``coding.plus_one``.
        nms_per: whether NMS runs within each class, each level or the whole image.
        max_per_group: keep at most so many in each such group.
        max_output: keep at most so many per image. It fixes K, so that nothing waits for the GPU.
            Without it, K is the largest count.
        feature_sizes: each level's (height, width), for rows with a grid that lacks them.
        frames: T, for decoded tubes. Otherwise the anchors tell it.
    """
    score_levels = _arguments.tensor_list(scores, "scores")
    if not score_levels:
        raise ValueError("scores must have at least one level, got none")
    if not type(activation) is type(factor_mode) is type(top_k_per) is type(nms_per) is str:
        _arguments.of_type(activation, str, "activation")
        _arguments.of_type(factor_mode, str, "factor_mode")
        _arguments.of_type(top_k_per, str, "top_k_per")
        _arguments.of_type(nms_per, str, "nms_per")
    coding_values = coding_arguments(coding)
    anchor_values, anchor_frames = _anchor_arguments(anchors, coding, feature_sizes, score_levels)
    outputs = ops.detections.default(
        score_levels,
        _arguments.tensor_list(deltas, "deltas"),
        [] if factors is None else _arguments.tensor_list(factors, "factors"),
        *anchor_values,
        anchor_frames if frames is None else _arguments.integer(frames, "frames"),
        *_arguments.image_sizes(image_sizes),
        activation,
        _arguments.optional_real(iou_threshold, "iou_threshold"),
        *coding_values,
        _arguments.optional_integer(background, "background"),
        factor_mode,
        bool(best_class),
        None if classes is None else _class_list(classes),
        _arguments.optional_real(score_threshold, "score_threshold"),
        _arguments.optional_integer(top_k, "top_k"),
        top_k_per,
        bool(scale_to_image),
        bool(clip),
        _arguments.optional_real(min_size, "min_size"),
        bool(center_inside),
        bool(coding.plus_one if plus_one is None else plus_one),
        nms_per,
        _arguments.optional_integer(max_per_group, "max_per_group"),
        _arguments.optional_integer(max_output, "max_output"),
    )
    return Detections(*outputs)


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
    are merged by score.
    """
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


def _class_list(classes: Any) -> list[int]:
    """Their order does not matter, so a set serves too."""
    if isinstance(classes, Iterable) and not hasattr(classes, "ndim"):
        classes = list(classes)
    return _arguments.integers(classes, "classes")


def _anchor_arguments(
    anchors: AnchorGrid | Tensor | None,
    coding: BoxCoding,
    feature_sizes: Sequence[_arguments.Size] | None,
    scores: list[Tensor],
) -> tuple[tuple[Any, ...], int]:
    """The op's arguments from ``anchors`` to ``clip_anchors``, and the number of frames."""
    if isinstance(anchors, AnchorGrid):
        sizes = None
        if feature_sizes is not None or anchors.feature_sizes is not None or scores[0].dim() < 4:
            sizes = anchors.flat_sizes(feature_sizes)
        cells, slots, strides, offsets, form, clip = anchors.op_arguments
        if form != coding.anchor_form:
            raise ValueError(
                f"coding expects anchors in {coding.anchor_form!r} form, got a grid of {form!r}"
            )
        return (None, sizes, cells, slots, strides, offsets, clip), anchors.frames
    if anchors is None:
        return (None, *_NO_GRID), 1
    if not isinstance(anchors, Tensor):
        raise TypeError(
            f"anchors must be an AnchorGrid, one tensor or None, got {type(anchors).__name__}"
        )
    columns = max(FORM_COLUMNS[coding.anchor_form], 1)
    frames = max(anchors.shape[-1] // columns, 1) if anchors.dim() else 1
    return (anchors, *_NO_GRID), frames
