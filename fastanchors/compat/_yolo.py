"""What the YOLOv5 and YOLOv8 drop-ins share."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from fastanchors import BoxCoding, Detections, _arguments, detections

from ._limits import output_limit

Prediction: TypeAlias = Tensor | Sequence[Tensor]
Classes: TypeAlias = Any  # one class number, a collection or a tensor of them, or None

_CODING = BoxCoding.decoded("centers")


def checked_prediction(prediction: Prediction, conf_thres: float, iou_thres: float) -> Tensor:
    """The inference output, which a model in validation mode returns first in a tuple."""
    if isinstance(prediction, (list, tuple)) and prediction:
        prediction = prediction[0]
    prediction = _arguments.tensor(prediction, "prediction")
    if prediction.dim() != 3:
        raise ValueError(f"prediction must have 3 dimensions, got {list(prediction.shape)}")
    for name, threshold in (("conf_thres", conf_thres), ("iou_thres", iou_thres)):
        if not 0 <= _arguments.real(threshold, name) <= 1:
            raise ValueError(f"{name} must be in [0, 1], got {threshold}")
    return prediction.detach() if prediction.requires_grad else prediction


def limit(value: int, name: str) -> int:
    count = _arguments.integer(value, name)
    if count < 0:
        raise ValueError(f"{name} must not be negative, got {count}")
    return count


def cap(max_det: int | None) -> int | None:
    return None if max_det is None else limit(max_det, "max_det")


def class_list(classes: Classes) -> list[int] | None:
    """Both command lines take one class as a bare number."""
    if classes is None:
        return None
    many = isinstance(classes, (set, frozenset)) or _arguments.is_sequence(classes)
    return [_arguments.integer(label, "classes") for label in (classes if many else [classes])]


def suppress(
    boxes: Tensor,
    scores: Tensor,
    objectness: Tensor | None,
    conf_thres: float,
    iou_thres: float,
    classes: Classes,
    agnostic: bool,
    multi_label: bool,
    max_det: int | None,
    max_nms: int,
) -> Detections:
    """Selection and NMS on ``[N, P, ...]`` views of a prediction."""
    wanted = class_list(classes)
    if wanted is not None:  # the originals compare labels, so one that the model lacks is no error
        wanted = [label for label in wanted if 0 <= label < scores.shape[2]]
    max_nms, max_det = limit(max_nms, "max_nms"), cap(max_det)
    return detections(
        scores,
        boxes,
        None,
        _CODING,
        activation="none",
        iou_threshold=iou_thres,
        factors=objectness,
        best_class=not multi_label,
        classes=wanted,
        score_threshold=conf_thres,
        top_k=max_nms,
        nms_per="image" if agnostic else "class",
        max_output=output_limit(max_det and min(max_det, max_nms), [scores]),
    )


def kept_columns(columns: Tensor, found: Detections) -> Tensor:
    """Each detection's row of ``columns`` ``[N, P, K]``, in the detections' dtype."""
    images = torch.arange(columns.shape[0], device=columns.device)[:, None]
    return columns[images, found.indices].to(found.boxes.dtype)


def tables(found: Detections, *extras: Tensor) -> list[Tensor]:
    """Each image's rows of box, score, class and extras."""
    return unpadded(torch.dstack((found.boxes, found.scores, found.labels, *extras)), found)


def unpadded(values: Tensor, found: Detections) -> list[Tensor]:
    return [values[image, :count] for image, count in enumerate(found.counts.tolist())]
