"""The losses of ssd.pytorch and RetinaFace, by their method and in our words.

An IoU matrix and dense targets for each image, and two full sorts for the hard negatives. The tests
hold the drop-ins to these too.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_convert, box_iou


def match(
    threshold: float, objects: Tensor, priors: Tensor, hard_below: float
) -> tuple[Tensor, Tensor]:
    """Each prior's row of ``objects``, and whether it counts."""
    ious = box_iou(objects[:, :4], box_convert(priors, "cxcywh", "xyxy"))
    object_iou, object_prior = ious.max(1)
    prior_iou, prior_object = ious.max(0)
    protected = object_prior[object_iou >= hard_below]
    prior_iou[protected] = 2
    for number, prior in enumerate(object_prior):
        prior_object[prior] = number
    return objects[prior_object], (prior_iou >= threshold) & (len(protected) > 0)


def encode_points(points: Tensor, priors: Tensor) -> Tensor:
    pairs = points.unflatten(1, (-1, 2))
    return ((pairs - priors[:, None, :2]) / (0.1 * priors[:, None, 2:])).flatten(1)


def encode_boxes(boxes: Tensor, priors: Tensor) -> Tensor:
    low, high = boxes[:, :2], boxes[:, 2:4]
    sizes = ((high - low) / priors[:, 2:]).log() / 0.2
    return torch.cat([encode_points((low + high) / 2, priors), sizes], 1)


def losses(
    outputs: Sequence[Tensor],
    priors: Tensor,
    targets: Sequence[Tensor],
    threshold: float,
    ratio: float,
) -> tuple[Tensor, ...]:
    """SSD's for (deltas, logits), and RetinaFace's with landmarks as well."""
    faces = len(outputs) == 3
    boxes, labels, points = [], [], []
    for objects in targets:
        rows, counts = match(threshold, objects, priors, 0.2 if faces else 0)
        boxes.append(encode_boxes(rows, priors))
        labels.append((rows[:, -1] + (not faces)).long() * counts)
        if faces:
            points.append(encode_points(rows[:, 4:14], priors))
    signed = torch.stack(labels)
    classes, logits = signed.abs(), outputs[1]
    positive = classes > 0

    peak = logits.detach().max()
    hardness = (
        (logits - peak).exp().sum(2).log() + peak - logits.gather(2, classes[..., None])[..., 0]
    )
    ranks = hardness.masked_fill(positive, 0).argsort(1, descending=True).argsort(1)
    chosen = positive | (ranks < (ratio * positive.sum(1, keepdim=True)).clamp(max=len(priors) - 1))
    class_loss = functional.cross_entropy(_rows(logits, chosen), classes[chosen], reduction="sum")
    found = _regression(outputs[0], boxes, positive), class_loss / positive.sum().clamp(min=1)
    return (*found, _regression(outputs[2], points, signed > 0)) if faces else found


def _rows(values: Tensor, chosen: Tensor) -> Tensor:
    """The originals select with a mask over every value."""
    return values[chosen[..., None].expand_as(values)].view(-1, values.shape[2])


def _regression(predicted: Tensor, wanted: list[Tensor], chosen: Tensor) -> Tensor:
    rows = _rows(predicted, chosen), _rows(torch.stack(wanted), chosen)
    return functional.smooth_l1_loss(*rows, reduction="sum") / chosen.sum().clamp(min=1)
