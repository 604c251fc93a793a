"""Steps that detector repositories write for themselves in Python and torch."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torchvision
from torch import Tensor

from ..scenes import corners
from .vectorised import ssd_shapes

NAME = "torch"


def ssd_priors(config: dict[str, Any]) -> Tensor:
    """One Python step a prior."""
    side = config["image_size"]
    values: list[float] = []
    for level, cells in enumerate(config["feature_maps"]):
        places = [(cell + 0.5) * config["steps"][level] / side for cell in range(cells)]
        for y, x, shape in itertools.product(places, places, ssd_shapes(config, level)):
            values += (x, y, *shape)
    return torch.tensor(values).view(-1, 4).clamp_(0, 1)


def ssd_decode(deltas: Tensor, priors: Tensor) -> Tensor:
    centers = priors[:, :2] + deltas[..., :2] * 0.1 * priors[:, 2:]
    return corners(centers, priors[:, 2:] * (deltas[..., 2:] * 0.2).exp())


def ssd_encode(boxes: Tensor, priors: Tensor) -> Tensor:
    low, high, sizes = boxes[:, :2], boxes[:, 2:], priors[:, 2:]
    shifts = ((low + high) / 2 - priors[:, :2]) / (0.1 * sizes)
    return torch.cat([shifts, ((high - low) / sizes).log() / 0.2], 1)


def ssd_points(deltas: Tensor, priors: Tensor) -> Tensor:
    pairs = deltas.unflatten(-1, (-1, 2))
    return (priors[:, None, :2] + pairs * 0.1 * priors[:, None, 2:]).flatten(-2)


def ssd_match(truths: Tensor, labels: Tensor, priors: Tensor) -> tuple[Tensor, Tensor]:
    """SSD's target deltas and classes at IoU 0.5, through the IoU matrix."""
    ious = torchvision.ops.box_iou(truths, corners(priors[:, :2], priors[:, 2:]))
    overlap, owner = ious.max(0)
    forced = ious.argmax(1)
    overlap[forced], owner[forced] = 1, torch.arange(len(truths), device=owner.device)
    return ssd_encode(truths[owner], priors), (labels[owner] + 1) * (overlap >= 0.5)


def ssd_detect(deltas: Tensor, scores: Tensor, priors: Tensor) -> Tensor:
    """ssd.pytorch's output ``[N, C, 200, 5]`` at its usual settings, with torchvision's NMS."""
    output = scores.new_zeros(len(scores), scores.shape[2], 200, 5)
    for image, boxes in enumerate(ssd_decode(deltas, priors)):
        for label in range(1, scores.shape[2]):
            values = scores[image, :, label]
            chosen = (values > 0.01).nonzero()[:, 0]
            if len(chosen):
                chosen = chosen[values[chosen].argsort(descending=True, stable=True)[:200]]
                kept = chosen[torchvision.ops.nms(boxes[chosen], values[chosen], 0.45)]
                output[image, label, : len(kept)] = torch.cat([values[kept, None], boxes[kept]], 1)
    return output


def retinaface(
    logits: Tensor,
    deltas: Tensor,
    priors: Tensor,
    image: Sequence[int],
    run: dict[str, Any],
    suppress: Callable[[Tensor, Tensor], Tensor],
) -> tuple[Tensor, Tensor]:
    """One image's faces, from cached priors. Only the candidates are decoded."""
    scores = (logits[:, 1] - logits[:, 0]).sigmoid()
    chosen = (scores > run["score_threshold"]).nonzero()[:, 0]
    if run["pre_nms_top_k"] is not None:
        chosen = chosen[scores[chosen].topk(min(run["pre_nms_top_k"], len(chosen))).indices]
    scores = scores[chosen]
    boxes = ssd_decode(deltas[chosen], priors[chosen]) * deltas.new_tensor([*image[::-1]] * 2)
    # Moving x2 and y2 out by one gives the legacy +1 IoU; the rest of the shift is for lsnms.
    shift = boxes.new_tensor([256, 256, 257, 257])
    kept = suppress(boxes + shift, scores)[: run["max_detections"]]
    return boxes[kept], scores[kept]


def distribution_decode(bins: Tensor, points: Tensor, side: int) -> Tensor:
    """NanoDet's clipped boxes. ``points`` are (x, y, stride, stride)."""
    bins = bins.unflatten(-1, (4, -1))
    # The softmax of a short last dimension is slow in torch, and these logits cannot overflow.
    weights = bins.exp()
    steps = torch.arange(bins.shape[-1], dtype=bins.dtype, device=bins.device)
    reach = weights @ steps / weights.sum(-1) * points[:, 2:3]
    boxes = torch.cat([points[:, :2] - reach[..., :2], points[:, :2] + reach[..., 2:]], -1)
    return boxes.clamp_(0, side)


def nanodet(
    logits: Tensor, bins: Tensor, points: Tensor, side: int, run: dict[str, Any]
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Candidates only are decoded, then go through torchvision's ``batched_nms``."""
    found = []
    for scores, image_bins in zip(logits.sigmoid(), bins):
        anchor, label = (scores > run["score_threshold"]).nonzero().unbind(1)
        boxes = distribution_decode(image_bins[anchor], points[anchor], side)
        scores = scores[anchor, label]
        kept = torchvision.ops.batched_nms(boxes, scores, label, run["iou_threshold"])
        kept = kept[: run["max_detections"]]
        found.append((boxes[kept], scores[kept], label[kept]))
    return found


def nanodet_per_class(
    logits: Tensor,
    bins: Tensor,
    points: Tensor,
    side: int,
    run: dict[str, Any],
    suppress: Callable[..., Any],
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Every box is decoded, then a runtime's NMS thresholds and suppresses each class."""
    boxes = distribution_decode(bins, points, side)
    scores = logits.transpose(1, 2).contiguous().sigmoid_()
    kept = torch.from_numpy(suppress(boxes.numpy(), scores.numpy())).long()
    found = []
    for image in range(len(boxes)):
        _, label, anchor = kept[kept[:, 0] == image].unbind(1)
        values, order = scores[image, label, anchor].sort(descending=True)
        order = order[: run["max_detections"]]
        found.append((boxes[image, anchor[order]], values[: len(order)], label[order]))
    return found


def yolo(prediction: Tensor, version: int, confidence: float, multi_label: bool) -> list[Tensor]:
    """YOLOv5's or YOLOv8's selection and NMS at IoU 0.45: rows of box, score and class."""
    found = []
    for image in prediction:
        if version == 5:
            image = image[image[:, 4] > confidence]
            scores = image[:, 5:] * image[:, 4:5]
        else:
            image = image.T[image[4:].amax(0) > confidence]
            scores = image[:, 4:]
        if multi_label:
            anchor, label = (scores > confidence).nonzero().unbind(1)
        else:
            best, label = scores.max(1)
            anchor = (best > confidence).nonzero()[:, 0]
            label = label[anchor]
        boxes = corners(image[anchor, :2], image[anchor, 2:4])
        rows = torch.cat([boxes, scores[anchor, label, None], label[:, None]], 1)
        if len(rows) > 30000:
            rows = rows[rows[:, 4].topk(30000).indices]
        kept = torchvision.ops.nms(rows[:, :4] + 7680 * rows[:, 5:], rows[:, 4], 0.45)
        found.append(rows[kept[:300]])
    return found
