"""A head's outputs half-way through training, with the objects that it should find."""

import math
from typing import NamedTuple

import torch

RULES = ["ultralytics", "one-to-one", "oriented", "tood", "yolox", "rtmdet", "atss", "fcos"]


class Scene(NamedTuple):
    points: torch.Tensor  # x, y and two strides
    level_sizes: list
    predicted: torch.Tensor
    logits: torch.Tensor
    boxes: torch.Tensor
    labels: torch.Tensor

    @property
    def anchors(self):
        at, reach = self.points[:, :2], 2 * self.points[:, 2:]
        return torch.cat([at - reach, at + reach], 1)

    @property
    def ranges(self):
        ranges = self.points[:, 2:] * torch.tensor([2, 4])
        ranges[: self.level_sizes[0], 0] = 0
        ranges[len(ranges) - self.level_sizes[-1] :, 1] = math.inf
        return ranges

    def call(self, rule, **options):
        """A function's name and its keyword arguments."""
        if rule == "atss":
            own = {"anchors": self.anchors, "level_sizes": self.level_sizes}
            return "match_atss", own | {"boxes": self.boxes} | options
        if rule == "fcos":
            own = {"points": self.points, "ranges": self.ranges}
            return "match_fcos", own | {"boxes": self.boxes} | options
        head = {
            "points": self.points,
            "predicted": self.predicted,
            "scores": self.logits,
            "boxes": self.boxes,
            "labels": self.labels,
            "activation": "sigmoid",
            "rule": rule,
        }
        if rule in ("yolox", "rtmdet"):
            return "match_simota", head | options
        if rule == "one-to-one":
            head |= {"rule": "ultralytics", "top_k": 7, "max_per_object": 1}
        if rule == "oriented":
            head |= {"predicted": turned(self.predicted), "boxes": turned(self.boxes)}
            head |= {"rule": "ultralytics", "rotation": "cw_radians"}
        return "match_task_aligned", head | {"points": self.points[:, :2]} | options


def turned(corners):
    """Rotated boxes of the same centres and sides, whose angles follow from those."""
    low, high = corners[..., :2], corners[..., 2:]
    return torch.cat([(low + high) / 2, high - low, 0.37 * (low[..., :1] + high[..., 1:]) % 3], -1)


def scene(rng, batch=(2,), objects=8, size=(96, 128), strides=(8, 16, 32), classes=3, per_cell=1):
    def uniform(*shape):
        return torch.from_numpy(rng.random(shape, dtype="float32"))

    levels = []
    for stride in strides:
        ys, xs = ((torch.arange(math.ceil(side / stride)) + 0.5) * stride for side in size)
        at = torch.cartesian_prod(ys, xs).flip(1).repeat_interleave(per_cell, 0)
        levels.append(torch.cat([at, torch.full_like(at, stride)], 1))
    points = torch.cat(levels)
    reach = (0.3 + 2.5 * uniform(*batch, len(points), 4)) * points[:, 2:3]
    predicted = torch.cat([points[:, :2] - reach[..., :2], points[:, :2] + reach[..., 2:]], -1)
    centers = uniform(*batch, objects, 2) * torch.tensor(size[::-1])
    halves = 2 * 20 ** uniform(*batch, objects, 1) * (0.6 + uniform(*batch, objects, 2))
    return Scene(
        points,
        [len(level) for level in levels],
        predicted,
        8 * uniform(*batch, len(points), classes) - 6,
        torch.cat([centers - halves, centers + halves], -1),
        (uniform(*batch, objects) * classes).long(),
    )
