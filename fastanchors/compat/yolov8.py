"""The ``non_max_suppression`` of the ultralytics package (YOLOv8 and later)."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from fastanchors import Detections

from . import _yolo
from ._internals import is_sequence, working_dtype

__all__ = ["non_max_suppression"]

_Result = TypeVar("_Result")

# What follows the first six arguments: today, in 8.1.0 and 8.4.0, and in 8.2 and most of 8.3.
_FIRST = 6
_LIMITS = ("max_det", "nc", "max_time_img", "max_nms", "max_wh")
_FLAGS = ("rotated", "end2end", "return_idxs")
_TODAY = (*_LIMITS, *_FLAGS, "candidates", "host")
_WITH_LABELS = [("labels", *_LIMITS, *_FLAGS), ("labels", *_LIMITS, "in_place", *_FLAGS)]


def _as_in_any_release(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Reads positional arguments in the order of whichever release they fit."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> _Result:
        if len(args) <= _FIRST:
            return function(*args, **_loaded_defaults(len(args)) | kwargs)
        later = args[_FIRST:]
        orders: list[tuple[str, ...]] = [] if is_sequence(later[0]) else [_TODAY]
        if later[0] is None or not orders:
            orders += _WITH_LABELS
        readings = [order[: len(later)] for order in orders if len(later) <= len(order)]
        readings = [names for names in readings if not any(name in kwargs for name in names)]
        if not readings:
            raise TypeError(
                f"no release of ultralytics takes {len(args)} positional arguments beside the "
                f"keywords {list(kwargs)}"
            )
        for place, names in enumerate(zip(*readings), _FIRST + 1):
            if names[0] != names[-1]:
                raise TypeError(
                    f"positional argument {place} is {names[0]} in some releases of ultralytics "
                    f"and {names[-1]} in others. Pass it, and those after it, by name"
                )
        named = _loaded_defaults(_FIRST) | dict(zip(readings[0], later)) | kwargs
        return function(*args[:_FIRST], **named)

    return call


def _loaded_defaults(positional: int) -> dict[str, Any]:
    """Those that the loaded ultralytics has changed, for a call with so many positional ones."""
    utils = sys.modules.get("ultralytics.utils")
    names = {"max_det": "PREDICT_MAX_DET"} | (
        {} if positional > 2 else {"iou_thres": "PREDICT_IOU"}
    )
    return {name: getattr(utils, key) for name, key in names.items() if hasattr(utils, key)}


@_as_in_any_release
def non_max_suppression(
    prediction: _yolo.Prediction,
    conf_thres: float = 0.25,
    iou_thres: float = 0.45,
    classes: _yolo.Classes = None,
    agnostic: bool = False,
    multi_label: bool = False,
    max_det: int | None = 300,
    nc: int = 0,
    max_time_img: float = 0.05,
    max_nms: int = _yolo.MAX_NMS,
    max_wh: int = 7680,
    rotated: bool = False,
    end2end: bool = False,
    return_idxs: bool = False,
    candidates: list[Tensor] | None = None,
    host: bool = False,
    *,
    labels: Sequence[Tensor] | None = (),
    in_place: bool = False,
) -> list[Tensor] | tuple[list[Tensor], list[Tensor]]:
    """Each image's detections, best first: rows of corners, score, class and extra channels.

    If the program has imported an ultralytics with other defaults for ``iou_thres`` and
    ``max_det``, those hold. In 8.4.277 they are 0.5 and 1,000.

    Args:
        prediction: ``[N, 4 + C + extras, P]``: cx, cy, w, h, class probabilities, then mask
            coefficients or keypoints. Of a list or tuple, the first item.
        conf_thres: a candidate's probability is above this.
        iou_thres: a box goes when its IoU with a kept one is above this.
        classes: return only these classes.
        agnostic: let boxes of different classes suppress each other.
        multi_label: every class of a box is a candidate, instead of its best.
        max_det: keep at most so many per image.
        nc: C. The default, 0, means that there are no extras.
        max_time_img: has no effect, as there is no time limit.
        max_nms: only so many of an image's best candidates go into NMS.
        max_wh: the original's shift between classes, which are kept apart by number here. Only 0
            has an effect: it means ``agnostic``, as it does there.
        rotated: the last extra channel is an angle in radians, clockwise, so ``nc`` is needed. Rows
            then start with cx, cy, w, h. The overlap is ProbIoU, and a removed box still removes
            others. As in the original, a side's sign does not count, and ``labels`` and
            ``in_place`` have no effect.
        end2end: ``prediction`` is ``[N, K, 6 + extras]`` finished rows, which are only filtered
            and cut. A last dimension of 6 implies it.
        return_idxs: also return each image's int64 indices into the P (or K) predictions.
        candidates: a list that gets each image's rows before NMS, in the prediction's order. It
            stays empty if no image has any.
        host: has no effect, as results are always on the prediction's device.
        labels: per image, known objects as rows (class, cx, cy, w, h). They join with score 1, and
            with indices from P on. It may also be the seventh argument, as it is up to 8.4.0.
        in_place: also overwrite the prediction's boxes with their corners.
    """
    prediction = _yolo.checked_prediction(prediction)
    _, channels, length = prediction.shape
    if end2end or length == 6:
        _yolo.fraction(iou_thres, "iou_thres")
        rows, indices = _filter_finished(prediction, conf_thres, classes, max_det)
        return (rows, indices) if return_idxs else rows
    num_classes = _yolo.limit(nc, "nc") or channels - 4
    num_extras = channels - 4 - num_classes
    if num_classes < 1 or num_extras < 0:
        raise ValueError(
            f"prediction must be [N, 4 + classes + extras, P] with nc={nc}, "
            f"got {list(prediction.shape)}"
        )
    if rotated and num_extras == 0:
        raise ValueError(
            f"nc must leave a last channel for the angle when rotated is set, got nc={nc} for a "
            f"prediction of shape {list(prediction.shape)}"
        )
    table = prediction.mT
    if labels is not None and len(labels) and not rotated:
        table = _yolo.with_known_objects(table, labels, 4, num_classes)
    boxes, scores, extras = table.split_with_sizes((4, num_classes, num_extras), 2)
    if rotated:
        centers, sides, angles = prediction[:, :2], prediction[:, 2:4], prediction[:, -1:]
        boxes, extras = torch.cat((centers, sides.abs(), angles), 1).mT, extras[..., :-1]

    def select(threshold: float | None, cap: int | None, top_k: int) -> tuple[Tensor, Detections]:
        found = _yolo.suppress(
            [scores],
            [boxes],
            conf_thres,
            threshold,
            classes,
            agnostic or max_wh == 0,
            multi_label,
            cap,
            top_k,
            coding=_yolo.ROTATED if rotated else _yolo.UPRIGHT,
        )
        if rotated:
            signed = _yolo.kept_columns(table[..., :4], found)
            found = found._replace(boxes=torch.cat((signed, found.boxes[..., 4:]), 2))
        kept = [_yolo.kept_columns(extras, found)] if extras.shape[2] else []
        return _yolo.table(found, *kept), found

    if candidates is not None:
        candidates.extend(_in_order(*select(None, None, scores.numel()), num_classes))
    padded, found = select(_yolo.fraction(iou_thres, "iou_thres"), max_det, max_nms)
    counts = found.counts.tolist()
    rows = _yolo.unpadded(padded, counts)
    if in_place and not rotated:
        centers, halves = prediction[:, :2], prediction[:, 2:4] / 2
        prediction[:, :4] = torch.cat((centers - halves, centers + halves), 1)
    return (rows, _yolo.unpadded(found.indices, counts)) if return_idxs else rows


def _in_order(padded: Tensor, found: Detections, num_classes: int) -> list[Tensor]:
    """Each image's rows by prediction and then by class, or nothing if there are none."""
    counts = found.counts.tolist()
    places = _yolo.unpadded(found.indices * num_classes + found.labels, counts)
    return [rows[place.argsort()] for rows, place in zip(padded, places)] if any(counts) else []


def _filter_finished(
    prediction: Tensor, conf_thres: float, classes: _yolo.Classes, max_det: int | None
) -> tuple[list[Tensor], list[Tensor]]:
    """The passing rows of a model that needs no NMS, in the model's order, and their indices."""
    if prediction.shape[2] < 6:
        raise ValueError(
            f"prediction must be [N, K, 6 + extras] with end2end, got {list(prediction.shape)}"
        )
    prediction = prediction.to(working_dtype(prediction))
    passes = prediction[..., 4] > _yolo.fraction(conf_thres, "conf_thres")
    if classes is not None:
        passes &= torch.isin(prediction[..., 5], prediction.new_tensor(_yolo.class_list(classes)))
    max_det = None if max_det is None else _yolo.limit(max_det, "max_det")
    if torch.compiler.is_exporting():  # ONNX has no stable sort
        indices = [marks.nonzero()[:max_det, 0] for marks in passes]
    else:  # sorted to the front, so that the whole batch waits for a GPU once
        order = passes.argsort(dim=1, descending=True, stable=True)[:, :max_det]
        indices = _yolo.unpadded(order, passes.sum(1).tolist())
    return [prediction[image, kept] for image, kept in enumerate(indices)], indices
