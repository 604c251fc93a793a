"""The ``non_max_suppression`` of the ultralytics package (YOLOv8 and later)."""

import torch
from torch import Tensor

from fastanchors._arguments import working_dtype

from . import _yolo

__all__ = ["non_max_suppression"]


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
    max_nms: int = 30000,
    max_wh: int = 7680,
    rotated: bool = False,
    end2end: bool = False,
    return_idxs: bool = False,
) -> list[Tensor] | tuple[list[Tensor], list[Tensor]]:
    """Each image's detections, best first: rows of corners, score, class and extra channels.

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
        rotated: not supported.
        end2end: ``prediction`` is ``[N, K, 6 + extras]`` finished rows, which are only filtered
            and cut. A last dimension of 6 implies it.
        return_idxs: also return each image's int64 indices into the P (or K) predictions.
    """
    if rotated:
        raise ValueError("rotated must be False: rotated boxes are not supported")
    prediction = _yolo.checked_prediction(prediction, conf_thres, iou_thres)
    _, channels, length = prediction.shape
    if end2end or length == 6:
        rows, indices = _filter_finished(prediction, conf_thres, classes, max_det)
        return (rows, indices) if return_idxs else rows
    num_classes = _yolo.limit(nc, "nc") or channels - 4
    num_extras = channels - 4 - num_classes
    if num_classes < 1 or num_extras < 0:
        raise ValueError(
            f"prediction must be [N, 4 + classes + extras, P] with nc={nc}, "
            f"got {list(prediction.shape)}"
        )
    boxes, scores, extras = prediction.mT.split_with_sizes((4, num_classes, num_extras), 2)
    found = _yolo.suppress(
        boxes,
        scores,
        None,
        conf_thres,
        iou_thres,
        classes,
        agnostic or max_wh == 0,
        multi_label,
        max_det,
        max_nms,
    )
    if num_extras:
        rows = _yolo.tables(found, _yolo.kept_columns(extras, found))
    else:
        rows = _yolo.tables(found)
    return (rows, _yolo.unpadded(found.indices, found)) if return_idxs else rows


def _filter_finished(
    prediction: Tensor, conf_thres: float, classes: _yolo.Classes, max_det: int | None
) -> tuple[list[Tensor], list[Tensor]]:
    """The passing rows of a model that needs no NMS, in the model's order, and their indices."""
    if prediction.shape[2] < 6:
        raise ValueError(
            f"prediction must be [N, K, 6 + extras] with end2end, got {list(prediction.shape)}"
        )
    max_det = _yolo.cap(max_det)
    prediction = prediction.to(working_dtype(prediction))
    passes = prediction[..., 4] > conf_thres
    wanted = _yolo.class_list(classes)
    if wanted is not None:
        passes &= torch.isin(prediction[..., 5], prediction.new_tensor(wanted))
    indices = [image.nonzero()[:max_det, 0] for image in passes]
    return [rows[kept] for rows, kept in zip(prediction, indices)], indices
