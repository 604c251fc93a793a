"""The box utilities that ssd.pytorch and its descendant RetinaFace have in common."""

from collections.abc import Sequence

import torch
from torch import Tensor

import fastanchors
from fastanchors import BoxCoding

from . import _internals
from ._shared import cached_coding, floating

_SIDES = BoxCoding.distance("centers")


def ssd_coding(variances: Sequence[float]) -> BoxCoding:
    return cached_coding(BoxCoding.ssd, variances)


def default_device() -> torch.device:
    """SSD and RetinaFace use ``set_default_tensor_type``, which only a new tensor shows."""
    return torch.empty(0).device


def decode(loc: Tensor, priors: Tensor, variances: Sequence[float]) -> Tensor:
    """Corners from deltas ``[P, 4]`` or ``[N, P, 4]`` and centre-form priors. Differentiable."""
    return fastanchors.decode_boxes(loc, priors, ssd_coding(variances))


def point_form(boxes: Tensor) -> Tensor:
    """Corners from ``[P, 4]`` (cx, cy, w, h)."""
    boxes = box_rows(boxes, "boxes", "centers")
    # A box's corners lie half its size from its centre.
    halves = torch.full(boxes.shape, 0.5, dtype=torch.float32, device=boxes.device)
    return fastanchors.decode_boxes(halves, boxes, _SIDES)


def center_size(boxes: Tensor) -> Tensor:
    """(cx, cy, w, h) from ``[P, 4]`` corners."""
    low, high = box_rows(boxes, "boxes").split(2, 1)
    return torch.cat([(high + low) / 2, high - low], 1)


def intersect(box_a: Tensor, box_b: Tensor) -> Tensor:
    """The shared area of every pair, ``[len(box_a), len(box_b)]``, in float32 at least."""
    return _shared_area(*_coordinates(box_a, box_b))


def jaccard(box_a: Tensor, box_b: Tensor) -> Tensor:
    """The IoU of every pair, ``[len(box_a), len(box_b)]``, in float32 at least."""
    low_a, high_a, low_b, high_b = coordinates = _coordinates(box_a, box_b)
    area_a, area_b = [torch.mul(*sides.unbind()) for sides in (high_a - low_a, high_b - low_b)]
    shared = _shared_area(*coordinates)
    return shared / (area_a + area_b - shared)


def log_sum_exp(x: Tensor) -> Tensor:
    """The logarithm of each row's sum of exponentials, ``[P, 1]``."""
    return x.logsumexp(1, keepdim=True)


def encode(matched: Tensor, priors: Tensor, variances: Sequence[float]) -> Tensor:
    """The deltas that lead from centre-form ``priors`` to the corners ``matched``."""
    _internals.check_format(matched, "matched", "corners")
    return fastanchors.encode_boxes(floating(matched), priors, ssd_coding(variances))


def nms(
    boxes: Tensor, scores: Tensor, overlap: float = 0.5, top_k: int = 200
) -> tuple[Tensor, int]:
    """NMS on the best ``top_k`` boxes: the kept indices, padded with 0 to ``[P]``, and how many."""
    kept = fastanchors.nms(box_rows(boxes, "boxes"), scores, overlap, top_k=top_k or None)
    count = kept.shape[0]
    return torch.constant_pad_nd(kept, (0, scores.shape[0] - count)), count


def box_rows(boxes: Tensor, name: str, form: str = "corners") -> Tensor:
    """Floating ``[P, 4]``. An empty vector is no rows."""
    shape = _internals.tensor(boxes, name).shape
    _internals.check_format(boxes, name, form)
    if shape[1:] != (4,) and shape != (0,):
        raise ValueError(f"{name} must have shape [P, 4], got {list(shape)}")
    return floating(boxes if len(shape) == 2 else boxes.view(0, 4))


def _coordinates(box_a: Tensor, box_b: Tensor) -> tuple[Tensor, ...]:
    """Both sets' low and high corners. A contiguous row a coordinate keeps each step vectorised."""
    box_a, box_b = box_rows(box_a, "box_a"), box_rows(box_b, "box_b")
    dtype = _internals.working_dtype(box_a, box_b)
    return (
        *box_a.t().contiguous().to(dtype).view(2, 2, box_a.shape[0], 1).unbind(),
        *box_b.t().contiguous().to(dtype).view(2, 2, 1, box_b.shape[0]).unbind(),
    )


def _shared_area(low_a: Tensor, high_a: Tensor, low_b: Tensor, high_b: Tensor) -> Tensor:
    sides = (torch.minimum(high_a, high_b) - torch.maximum(low_a, low_b)).relu_()
    return torch.mul(*sides.unbind())
