"""The ``non_max_suppression`` of ultralytics/yolov5."""

from collections.abc import Sequence

from torch import Tensor

from . import _yolo

__all__ = ["non_max_suppression"]


def non_max_suppression(
    prediction: _yolo.Prediction,
    conf_thres: float = 0.25,
    iou_thres: float = 0.45,
    classes: _yolo.Classes = None,
    agnostic: bool = False,
    multi_label: bool = False,
    labels: Sequence[Tensor] | None = (),
    max_det: int | None = 300,
    nm: int = 0,
) -> list[Tensor]:
    """Each image's detections, best first: ``[k, 6 + nm]`` rows of corners, score, class, masks.

    The best 30,000 candidates of an image go into NMS. There is no time limit.

    Args:
        prediction: ``[N, P, 5 + C + nm]``: cx, cy, w, h, objectness, class probabilities and mask
            coefficients. Of a list or tuple, the first item.
        conf_thres: a candidate's objectness, and that times its class score, are above this.
        iou_thres: a box goes when its IoU with a kept one is above this.
        classes: return only these classes.
        agnostic: let boxes of different classes suppress each other.
        multi_label: every class of a box is a candidate, instead of its best.
        labels: per image, known objects as rows (class, cx, cy, w, h). They join with score 1.
        max_det: keep at most so many per image.
        nm: the number of mask coefficients. They come back multiplied by the objectness.
    """
    prediction = _yolo.checked_prediction(prediction)
    nm = _yolo.limit(nm, "nm")
    num_classes = prediction.shape[2] - 5 - nm
    if num_classes < 1:
        raise ValueError(
            f"prediction must be [N, P, 5 + classes + nm] with nm={nm}, "
            f"got {list(prediction.shape)}"
        )
    if labels is not None and len(labels):
        prediction = _yolo.with_known_objects(prediction, labels, 5, num_classes)
    boxes, objectness, scores, masks = prediction.split_with_sizes((4, 1, num_classes, nm), 2)
    found = _yolo.suppress(
        [scores],
        [boxes],
        conf_thres,
        iou_thres,
        classes,
        agnostic,
        multi_label,
        max_det,
        _yolo.MAX_NMS,
        objectness,
    )
    extras = (
        [_yolo.kept_columns(masks, found) * _yolo.kept_columns(objectness, found)] if nm else []
    )
    return _yolo.unpadded(_yolo.table(found, *extras), found.counts.tolist())
