"""The matching and the loss that ssd.pytorch and RetinaFace have in common."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

import fastanchors

from ._box_utils import encode
from ._shared import floating


class Positives(NamedTuple):
    """The priors of a batch that have an object.

    Attributes:
        places: their numbers among the batch's ``N * P`` priors.
        counts: ``[N]``, how many each image has.
        priors: their rows of the priors.
        objects: their objects' rows of the targets.
    """

    places: Tensor
    counts: Tensor
    priors: Tensor
    objects: Tensor

    @classmethod
    def of(cls, matches: Tensor, priors: Tensor, objects: Tensor) -> "Positives":
        """From ``[N, P]`` matches, which are negative for the other priors."""
        matched = matches >= 0
        image, prior = matched.nonzero().unbind(1)
        places = image * matches.shape[1] + prior
        return cls(places, matched.sum(1), priors[prior], objects[image, matches[image, prior]])


class Loss(nn.Module):
    """As in the originals, only ``overlap_thresh``, ``neg_pos`` and ``variance`` have a say."""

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
    ) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.threshold = overlap_thresh
        self.use_prior_for_matching = prior_for_matching
        self.background_label = bkg_label
        self.do_neg_mining = neg_mining
        self.negpos_ratio = neg_pos
        self.neg_overlap = neg_overlap
        self.encode_target = encode_target
        self.variance = [0.1, 0.2]

    def _box_loss(self, loc_data: Tensor, positives: Positives) -> Tensor:
        wanted = encode(positives.objects[:, :4], positives.priors, self.variance)
        return regression_loss(loc_data, positives.places, wanted)

    def _class_loss(self, conf_data: Tensor, positives: Positives, classes: Tensor) -> Tensor:
        """Cross entropy of the positives and of each image's hardest negatives, per positive."""
        if conf_data.shape[-1] != self.num_classes:
            raise ValueError(
                f"conf_data must be [N, P, {self.num_classes}], got {list(conf_data.shape)}"
            )
        negatives = _hardest(conf_data.detach(), positives, self.negpos_ratio)
        logits = conf_data.flatten(0, 1).index_select(0, torch.cat([positives.places, negatives]))
        wanted = functional.pad(classes.long(), (0, len(negatives)))
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        return functional.cross_entropy(logits, wanted, reduction="sum") / max(len(classes), 1)


def regression_loss(predicted: Tensor, places: Tensor, wanted: Tensor) -> Tensor:
    """Smooth L1 of some of a batch's rows, per row."""
    rows = predicted.flatten(0, 1).index_select(0, places)
    dtype = torch.promote_types(rows.dtype, wanted.dtype)
    total = functional.smooth_l1_loss(rows.to(dtype), wanted.to(dtype), reduction="sum")
    return total / max(len(places), 1)


def padded_objects(
    targets: Sequence[Tensor], columns: int, *outputs: Tensor, priors: Tensor
) -> Tensor:
    """``[N, G, columns]`` on the priors' device. Its rows of zeros match nothing."""
    for output in outputs:
        if output.dim() != 3 or output.shape[:2] != (len(targets), len(priors)):
            raise ValueError(
                f"each prediction must be [{len(targets)}, {len(priors)}, K] for these targets and "
                f"priors, got {list(output.shape)}"
            )
    tables = [table if table.numel() else table.new_zeros(1, columns) for table in targets]
    if any([table.shape[1:] != (columns,) for table in tables]):
        shapes = [list(table.shape) for table in tables]
        raise ValueError(f"each image's targets must be [G, {columns}], got {shapes}")
    objects = nn.utils.rnn.pad_sequence(tables, batch_first=True)
    return finite(floating(objects.detach()).to(priors.device), "targets")


def finite(objects: Tensor, name: str) -> Tensor:
    """A non-finite box would match nothing, and the loss would not show it."""
    if not objects.isfinite().all():
        raise ValueError(
            f"{name} must be finite, got {objects[~objects.isfinite().all(-1)][0].tolist()}"
        )
    return objects


def _hardest(logits: Tensor, positives: Positives, ratio: float) -> Tensor:
    """The places of the negatives that are least like the background."""
    images, length, classes = logits.shape
    dtype = torch.promote_types(logits.dtype, torch.float32)
    if classes == 2:
        hardness = logits[..., 1].to(dtype) - logits[..., 0]
    else:
        # On a CPU, one image's log-probabilities stay in the cache.
        shares = logits.split(1 if logits.is_cpu else images)
        hardness = torch.cat([share.log_softmax(2, dtype=dtype)[..., 0].neg() for share in shares])
    # Top-k passes over a NaN. So the positives get one, and a diverged logit must lose its own.
    hardness.nan_to_num_(torch.inf)
    hardness = hardness.flatten().index_fill_(0, positives.places, torch.nan).view(images, length)
    wanted = (ratio * positives.counts).clamp(max=length - 1)
    _, ranked = fastanchors.topk_per_level(hardness, int(wanted.max().ceil()))
    ranks = torch.arange(ranked.shape[1], device=ranked.device)
    starts = length * torch.arange(images, device=ranked.device)
    return (ranked + starts[:, None])[(ranks < wanted[:, None]) & (ranked >= 0)]
