"""amdegroot/ssd.pytorch's priors, box utilities, ``Detect`` and loss, and ``SSDAnchors``."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

import fastanchors

from . import _internals, _multibox
from ._box_utils import (
    box_rows,
    center_size,
    decode,
    default_device,
    encode,
    intersect,
    jaccard,
    log_sum_exp,
    nms,
    point_form,
    ssd_coding,
)

__all__ = [
    "Detect",
    "MultiBoxLoss",
    "PriorBox",
    "SSDAnchors",
    "center_size",
    "decode",
    "encode",
    "intersect",
    "jaccard",
    "log_sum_exp",
    "match",
    "nms",
    "point_form",
]

_VARIANCE = (0.1, 0.2)
# Each level's min size, then the last level's max size.
_SIZES = {"VOC": (30, 60, 111, 162, 213, 264, 315), "COCO": (21, 45, 99, 153, 207, 261, 315)}


class PriorBox:
    """The priors of a config: ``[P, 4]`` (cx, cy, w, h), from a call or from ``forward()``.

    ``cfg`` holds ``min_dim`` (or ``img_size``), ``feature_maps``, ``steps``, ``min_sizes``,
    ``max_sizes``, ``aspect_ratios`` and ``clip``, and may hold ``variance`` and ``name``.
    """

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        if "min_dim" not in cfg and "img_size" not in cfg:
            raise KeyError(f"cfg must have 'min_dim' or 'img_size', got the keys {list(cfg)}")
        self.image_size = cfg["min_dim" if "min_dim" in cfg else "img_size"]
        self.feature_maps = cfg["feature_maps"]
        self.steps = cfg["steps"]
        self.min_sizes = cfg["min_sizes"]
        self.max_sizes = cfg["max_sizes"]
        self.aspect_ratios = cfg["aspect_ratios"]
        self.num_priors = len(self.aspect_ratios)
        self.clip = cfg["clip"]
        self.variance = _checked_variance(cfg.get("variance"))
        self.version = cfg.get("name")

    def forward(self) -> Tensor:
        """The priors, on torch's default device."""
        return _ssd_priors(self, self.image_size, default_device())

    def __call__(self) -> Tensor:
        return self.forward()


class SSDAnchors(nn.Module):
    """SSD300's priors as a module. It gives what :class:`PriorBox` does, on the module's device.

    ``version`` chooses the default ``min_sizes`` and ``max_sizes``. The published class exchanges
    cx and cy; ``transposed=True`` does the same, for checkpoints trained with it.
    """

    _placement: Tensor

    def __init__(
        self,
        img_size: int | Sequence[int] = 300,
        feature_maps: Sequence[int | Sequence[int]] = (38, 19, 10, 5, 3, 1),
        steps: Sequence[float | Sequence[float]] = (8, 16, 32, 64, 100, 300),
        aspect_ratios: Sequence[Sequence[float]] = ((2,), (2, 3), (2, 3), (2, 3), (2,), (2,)),
        clip: bool = True,
        variance: Sequence[float] = _VARIANCE,
        version: str = "VOC",
        min_sizes: Sequence[float] | None = None,
        max_sizes: Sequence[float] | None = None,
        *,
        transposed: bool = False,
    ) -> None:
        super().__init__()
        if version not in _SIZES:
            raise ValueError(f"version must be 'VOC' or 'COCO', got {version!r}")
        if transposed and not all(map(_is_square, [img_size, *feature_maps, *steps])):
            raise ValueError(
                f"transposed needs a square img_size, feature_maps and steps, got {img_size}, "
                f"{feature_maps} and {steps}"
            )
        self.img_size = img_size
        self.feature_maps = list(feature_maps)
        self.steps = list(steps)
        self.aspect_ratios = [list(ratios) for ratios in aspect_ratios]
        self.clip = clip
        self.variance = _checked_variance(variance)
        self.version = version
        self.min_sizes = list(_SIZES[version][:-1] if min_sizes is None else min_sizes)
        self.max_sizes = list(_SIZES[version][1:] if max_sizes is None else max_sizes)
        self.transposed = transposed
        self.register_buffer("_placement", torch.empty(0), persistent=False)

    def forward(self) -> Tensor:
        """The priors: ``[P, 4]`` (cx, cy, w, h), in fractions of the image."""
        priors = _ssd_priors(self, self.img_size, self._placement.device)
        if not self.transposed:
            return priors
        cx, cy, width, height = priors.unbind(1)
        return torch.stack([cy, cx, width, height], 1)


class Detect(nn.Module):
    """Per class: the scores above ``conf_thresh``, the best ``top_k`` of them, then NMS.

    As in the original, class 0 is the background whatever ``bkg_label`` says.
    """

    def __init__(
        self, num_classes: int, bkg_label: int, top_k: int, conf_thresh: float, nms_thresh: float
    ) -> None:
        super().__init__()
        if not nms_thresh > 0:
            raise ValueError(f"nms_thresh must be above 0, got {nms_thresh}")
        self.num_classes = _internals.integer(num_classes, "num_classes")
        self.background_label = bkg_label
        self.top_k = _internals.integer(top_k, "top_k")
        self.conf_thresh = conf_thresh
        self.nms_thresh = nms_thresh
        self.variance = list(_VARIANCE)

    def forward(self, loc_data: Tensor, conf_data: Tensor, prior_data: Tensor) -> Tensor:
        """``[N, C, top_k, 5]`` rows of (score, x1, y1, x2, y2), best first, padded with 0.

        Args:
            loc_data: deltas, ``[N, P, 4]``.
            conf_data: probabilities, ``[N, P, C]`` or ``[N * P, C]``.
            prior_data: ``[P, 4]``.
        """
        shape = (loc_data.shape[0], prior_data.shape[0], self.num_classes)
        if conf_data.numel() != shape[0] * shape[1] * shape[2]:
            raise ValueError(
                f"conf_data must hold [images, priors, num_classes] = {list(shape)} values, got "
                f"shape {list(conf_data.shape)}"
            )
        found = fastanchors.detections(
            conf_data.reshape(shape),
            loc_data,
            prior_data,
            ssd_coding(self.variance),
            activation="none",
            background=0,
            score_threshold=self.conf_thresh,
            top_k=self.top_k,
            top_k_per="class",
            iou_threshold=self.nms_thresh,
        )
        return _by_class(found, self.num_classes, self.top_k)


class MultiBoxLoss(_multibox.Loss):
    """SSD's loss, from one matching call for the batch.

    Class 0 is the background, and an image takes ``neg_pos`` hard negatives for each positive.
    ``use_gpu`` has no effect, since the work is done where the predictions are.
    """

    def __init__(
        self,
        num_classes: int,
        overlap_thresh: float,
        prior_for_matching: bool,
        bkg_label: int,
        neg_mining: bool,
        neg_pos: float,
        neg_overlap: float,
        encode_target: bool,
        use_gpu: bool = True,
    ) -> None:
        super().__init__(
            num_classes,
            overlap_thresh,
            prior_for_matching,
            bkg_label,
            neg_mining,
            neg_pos,
            neg_overlap,
            encode_target,
        )
        self.use_gpu = use_gpu

    def forward(
        self, predictions: Sequence[Tensor], targets: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The box loss and the class loss, each divided by the number of positives.

        Args:
            predictions: deltas ``[N, P, 4]``, logits ``[N, P, C]`` and priors ``[P, 4]``. Of priors
                that ``DataParallel`` has repeated, the first P count.
            targets: for each image, ``[G, 5]`` rows of corners and a label from 0.
        """
        loc_data, conf_data, priors = predictions
        priors = priors[: loc_data.shape[1]].detach().to(loc_data.device)
        objects = _multibox.padded_objects(targets, 5, loc_data, conf_data, priors=priors)
        matches, _ = fastanchors.match_anchors(
            point_form(priors), objects[..., :4], self.threshold, force="best_anchor"
        )
        positives = _multibox.Positives.of(matches, priors, objects)
        if not (labelled := positives.objects[:, 4] >= 0).all():  # a label of -1 is the background
            matches.view(-1)[positives.places[~labelled]] = fastanchors.BACKGROUND
            positives = _multibox.Positives.of(matches, priors, objects)
        classes = positives.objects[:, 4] + 1
        return self._box_loss(loc_data, positives), self._class_loss(conf_data, positives, classes)


def match(
    threshold: float,
    truths: Tensor,
    priors: Tensor,
    variances: Sequence[float],
    labels: Tensor,
    loc_t: Tensor,
    conf_t: Tensor,
    idx: int,
) -> None:
    """Writes one image's targets into row ``idx`` of ``loc_t`` and ``conf_t``.

    A prior takes its best truth, and each truth takes its best prior whatever the IoU. The class
    is ``label + 1``, or 0 below ``threshold``. An image without truths gets zeros.
    """
    if len(labels) != len(truths):
        raise ValueError(f"labels must have one entry per truth ({len(truths)}), got {len(labels)}")
    if len(truths) == 0:
        loc_t[idx], conf_t[idx] = 0, 0
        return
    truths = _multibox.finite(box_rows(truths, "truths"), "truths")
    corners = point_form(priors.detach())
    objects = truths.detach() if truths.requires_grad else truths
    matches, _ = fastanchors.match_anchors(corners, objects, threshold, force="best_anchor")
    # Background priors are encoded too, against the truth that they would have without a threshold.
    nearest, _ = fastanchors.match_anchors(corners, objects, 0.0, force="best_anchor")
    loc_t[idx] = encode(truths.index_select(0, nearest.clamp_(min=0)), priors, variances)
    classes = torch.as_tensor(labels, device=truths.device) + 1
    conf_t[idx] = torch.constant_pad_nd(classes, (1, 0)).index_select(0, matches + 1)


def _ssd_priors(owner: PriorBox | SSDAnchors, image_size: Any, device: torch.device) -> Tensor:
    return fastanchors.ssd_priors(
        image_size,
        owner.feature_maps,
        owner.steps,
        owner.min_sizes,
        owner.max_sizes,
        owner.aspect_ratios,
        owner.clip,
        device=device,
    )


def _checked_variance(variance: Sequence[float] | None) -> list[float]:
    values = [0.1] if variance is None or len(variance) == 0 else list(variance)
    if not all([value > 0 for value in values]):
        raise ValueError(f"variance must hold numbers above 0, got {variance}")
    return values


def _is_square(size: Any) -> bool:
    return torch.as_tensor(size, device="cpu").unique().numel() == 1


def _by_class(found: fastanchors.Detections, classes: int, top_k: int) -> Tensor:
    """Moves each row to its class's next free place."""
    ranks = _internals.places_in_groups(
        found.labels, classes if torch.compiler.is_exporting() else None
    )
    # Padding is all zeros, so it can land on the background's first row.
    places = torch.add(ranks, found.labels, alpha=top_k).mul_(found.labels > 0)
    rows = torch.cat([found.scores.unsqueeze(2), found.boxes], 2)
    output = rows.new_zeros(rows.shape[0], classes * top_k, 5)
    output.scatter_(1, places.unsqueeze(2).expand_as(rows), rows)
    return output.view(rows.shape[0], classes, top_k, 5)
