"""What the YOLO drop-ins and the ultralytics parts share."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from fastanchors import NMS, AnchorGrid, BoxCoding, Detections, detections
from fastanchors.engine import Activation

from . import _internals
from ._shared import output_limit

Prediction: TypeAlias = Tensor | Sequence[Tensor]
Classes: TypeAlias = Any
"""One class number, a collection or a tensor of them, or None."""

MAX_NMS = 30000  # so many of an image's best candidates go into NMS

UPRIGHT = BoxCoding.decoded("centers")
ROTATED = BoxCoding.decoded("centers", rotation="cw_radians")
_ROTATED_NMS = NMS(overlap="probiou", greedy=False)


def inference_output(output: Any) -> Any:
    """A model in validation mode returns it first, in nested tuples."""
    while isinstance(output, (list, tuple)) and output:
        output = output[0]
    return output


def checked_prediction(prediction: Prediction) -> Tensor:
    _internals.refuse_tracing("each image's number of detections becomes a constant")
    if type(prediction) is not Tensor:
        prediction = _internals.tensor(inference_output(prediction), "prediction")
    if prediction.dim() != 3:
        raise ValueError(f"prediction must have 3 dimensions, got {list(prediction.shape)}")
    return prediction


def fraction(value: float, name: str) -> float:
    number = value if type(value) is float else _internals.real(value, name)
    if not 0 <= number <= 1:
        raise ValueError(f"{name} must be in [0, 1], got {value}")
    return number


def limit(value: int, name: str) -> int:
    count = value if type(value) is int else _internals.integer(value, name)
    if count < 0:
        raise ValueError(f"{name} must not be negative, got {count}")
    return count


def class_list(classes: Classes) -> list[int]:
    """Both command lines take one class as a bare number."""
    if isinstance(classes, (set, frozenset)):
        classes = list(classes)
    return _internals.integers(classes if _internals.is_sequence(classes) else [classes], "classes")


def with_known_objects(rows: Tensor, labels: Sequence[Any], first_class: int, count: int) -> Tensor:
    """``rows`` ``[N, P, K]``, then the objects as certain predictions of ``count`` classes.

    Rows of zeros pad the batch, and pass no threshold.
    """
    images, _, columns = rows.shape
    if len(labels) != images:
        raise ValueError(f"labels must have one entry per image ({images}), got {len(labels)}")
    rows = rows.to(_internals.working_dtype(rows))
    added = rows.new_zeros((images, max(map(len, labels)), columns))
    for image, objects in enumerate(labels):
        if len(objects):
            objects = torch.as_tensor(objects, device=rows.device)
            if objects.dim() != 2 or objects.shape[1] < 5:
                raise ValueError(
                    f"labels must hold rows of (class, cx, cy, w, h), got {list(objects.shape)}"
                )
            known = added[image, : len(objects)]
            known[:, :4] = objects[:, 1:5]
            known[:, 4:first_class] = 1  # the objectness, where there is one
            known[:, first_class : first_class + count].scatter_(1, objects[:, :1].long(), 1)
    return torch.cat((rows, added), 1)


def suppress(
    scores: list[Tensor],
    boxes: list[Tensor],
    conf_thres: float,
    iou_thres: float | None,
    classes: Classes,
    agnostic: bool,
    multi_label: bool,
    max_det: int | None,
    max_nms: int,
    objectness: Tensor | None = None,
    grid: AnchorGrid | None = None,
    coding: BoxCoding = UPRIGHT,
    activation: Activation = "none",
) -> Detections:
    """Selection and NMS, on ``[N, P, ...]`` views of a prediction or on a head's maps.

    Without ``iou_thres``, nothing is suppressed.
    """
    if classes is not None:  # the originals compare labels, so one that the model lacks is no error
        count = scores[0].shape[2 if grid is None else 1]
        classes = [label for label in class_list(classes) if 0 <= label < count]
    max_nms = limit(max_nms, "max_nms")
    if max_det is not None:
        max_det = output_limit(min(limit(max_det, "max_det"), max_nms), scores)
    return detections(
        scores,
        boxes,
        grid,
        coding,
        activation=activation,
        iou_threshold=None if iou_thres is None else fraction(iou_thres, "iou_thres"),
        factors=objectness,
        best_class=not multi_label,
        classes=classes,
        score_threshold=fraction(conf_thres, "conf_thres"),
        top_k=max_nms,
        nms_per="image" if agnostic else "class",
        max_output=max_det,
        ending=None if coding.angle is None or iou_thres is None else _ROTATED_NMS,
    )


def kept_columns(columns: Tensor, found: Detections) -> Tensor:
    """Each detection's row of ``columns`` ``[N, P, K]``, in the detections' dtype."""
    images = torch.arange(columns.shape[0], device=columns.device)[:, None]
    return columns[images, found.indices].to(found.boxes.dtype)


def table(found: Detections, *extras: Tensor) -> Tensor:
    """Padded rows of box, score, class and extras. A rotated box's angle comes last."""
    boxes = found.boxes
    if boxes.shape[2] == 5:
        boxes, extras = boxes[..., :4], (*extras, boxes[..., 4:])
    if torch.compiler.is_exporting():  # runtimes cannot load what dstack becomes in ONNX
        pairs = torch.stack((found.scores, found.labels.to(found.scores.dtype)), 2)
        return torch.cat((boxes, pairs, *extras), 2)
    return torch.dstack((boxes, found.scores, found.labels, *extras))


def unpadded(values: Tensor, counts: list[int]) -> list[Tensor]:
    return [values[image, :count] for image, count in enumerate(counts)]
