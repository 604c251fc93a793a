"""torchvision's ``MultiScaleRoIAlign``, without its loop over the levels."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import boxes as box_ops
from torchvision.ops import poolers

from fastanchors import LevelRule, roi_align
from fastanchors._takeover import Accelerated, Part, functions, member, own

from .._internals import joined_boxes
from .._shared import floating
from .dynamic import largest

_MAPPER = member("map_levels", (poolers.LevelMapper,), "__call__")

POOLING = Part(
    "pooling",
    (
        own(poolers.MultiScaleRoIAlign, "forward"),
        functions(
            poolers,
            *("_multiscale_roi_align", "_convert_to_roi_format", "_filter_input", "_setup_scales"),
            *("_infer_scale", "initLevelMapper", "LevelMapper.__call__", "roi_align", "box_area"),
        ),
        functions(box_ops, "_upcast"),
        lambda host: None if host.map_levels is None else _MAPPER(host),
    ),
)


class AcceleratedMultiScaleRoIAlign(Accelerated, poolers.MultiScaleRoIAlign):
    stock = poolers.MultiScaleRoIAlign
    parts = (POOLING,)

    scales: list[float] | None
    map_levels: Any

    def forward(
        self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]
    ) -> Tensor:
        if not self.takes(POOLING) or any([level.is_quantized for level in x.values()]):
            return super().forward(x, boxes, image_shapes)
        rows, images = joined_boxes(boxes)
        return self._pool(x, rows, image_shapes, images=images)

    def pool_padded(
        self,
        x: Mapping[str, Tensor],
        boxes: Tensor,
        image_shapes: Sequence[tuple[int, int]],
        counts: Tensor | None = None,
    ) -> Tensor:
        """``[N * K, C, h, w]`` for boxes ``[N, K, 4]``, with zeros beyond ``counts``, and no wait.

        The caller has made sure of :data:`POOLING`.
        """
        return self._pool(x, boxes, image_shapes, counts=counts).flatten(0, 1)

    def _pool(
        self,
        x: Mapping[str, Tensor],
        boxes: Tensor,
        image_shapes: Sequence[tuple[int, int]],
        **which: Any,
    ) -> Tensor:
        maps = [level for name, level in x.items() if name in self.featmap_names]
        scales, mapper = self.scales, self.map_levels
        if scales is None or mapper is None:
            scales, mapper = self._set_up(maps, image_shapes)
        # torchvision numbers the maps one by one, so strides that skip a level leave boxes without.
        depth = len(maps) if len(maps) == 1 else mapper.k_max - mapper.k_min + 1
        maps = maps[:depth] + [maps[0][:, :, :0]] * (depth > len(maps))
        return roi_align(
            maps,
            floating(boxes).detach(),
            self.output_size,
            [1 / scale for scale in [*scales, 1.0][: len(maps)]],
            levels=LevelRule(mapper.s0, mapper.lvl0, mapper.k_min, 0.0, mapper.eps),
            sampling_ratio=max(self.sampling_ratio, 0),
            aligned=False,
            **which,
        )

    def _set_up(
        self, maps: list[Tensor], image_shapes: Sequence[tuple[int, int]]
    ) -> tuple[list[float], Any]:
        """torchvision infers the scales once, through tensors that no graph can read."""
        if not torch.compiler.is_compiling():
            self.scales, self.map_levels = found = poolers._setup_scales(
                maps, image_shapes, self.canonical_scale, self.canonical_level
            )
            return found
        height: Any = image_shapes[0][0]
        for shape in image_shapes[1:]:
            height = max(height, shape[0])
        levels = [_octaves(largest(height), largest(level.shape[-2])) for level in maps]
        mapper = poolers.LevelMapper(
            levels[0], levels[-1], self.canonical_scale, self.canonical_level
        )
        return [2.0**-level for level in levels], mapper


def _octaves(image: int, level: int) -> int:
    """``round(log2(image / level))``, by comparisons that hold for a range of symbolic sizes."""
    octaves = 0
    while image * image > 2 * 4**octaves * level * level:
        octaves += 1
    while 2 * 4 ** -min(octaves, 0) * image * image < level * level:
        octaves -= 1
    return octaves
