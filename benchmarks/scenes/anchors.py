"""The anchors of SSD300 and of torchvision's feature pyramids."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from torch import Tensor

from fastanchors import AnchorGrid, reference

from .boxes import IMAGE

RATIOS = (0.5, 1.0, 2.0)


SSD300: dict[str, Any] = {
    "image_size": 300,
    "feature_maps": [38, 19, 10, 5, 3, 1],
    "steps": [8, 16, 32, 64, 100, 300],
    "min_sizes": [21, 45, 99, 153, 207, 261],
    "max_sizes": [45, 99, 153, 207, 261, 315],
    "aspect_ratios": [[2], [2, 3], [2, 3], [2, 3], [2], [2]],
}


@dataclass(frozen=True)
class Pyramid:
    """The anchors of one of torchvision's feature pyramids on an image."""

    sizes: Sequence[Sequence[int]]
    first_stride: int
    image: tuple[int, int] = IMAGE

    @classmethod
    def rpn(cls, image: tuple[int, int] = IMAGE) -> "Pyramid":
        return cls([(32 << level,) for level in range(5)], 4, image)

    @classmethod
    def retinanet(cls, image: tuple[int, int] = IMAGE) -> "Pyramid":
        octaves = [[int((32 << level) * 2 ** (i / 3)) for i in range(3)] for level in range(5)]
        return cls(octaves, 8, image)

    @property
    def maps(self) -> list[tuple[int, int]]:
        strides = [self.first_stride << level for level in range(len(self.sizes))]
        return [(math.ceil(self.image[0] / s), math.ceil(self.image[1] / s)) for s in strides]

    def grid(self, frames: int = 1) -> AnchorGrid:
        strides = [(self.image[0] // h, self.image[1] // w) for h, w in self.maps]
        grid = AnchorGrid.torchvision(self.sizes, [RATIOS] * len(self.sizes), strides)
        cells = [[tuple(row) * frames for row in level] for level in grid.cells]
        return replace(grid, cells=cells, feature_sizes=self.maps)

    @cached_property
    def anchors(self) -> Tensor:
        return reference.grid_anchors(self.grid())

    def levels(self, joined: Tensor) -> list[Tensor]:
        """``[N, P, K]`` as one view ``[N, P_level, K]`` a level."""
        return list(joined.split(self.grid().level_sizes(), 1))

    def as_maps(self, joined: Tensor) -> list[Tensor]:
        """``[N, P, K]`` as the contiguous maps ``[N, A * K, H, W]`` of a convolutional head."""
        return [
            level.reshape(len(level), *size, -1).permute(0, 3, 1, 2).contiguous()
            for level, size in zip(self.levels(joined), self.maps)
        ]
