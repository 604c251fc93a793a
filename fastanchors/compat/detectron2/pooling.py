"""detectron2's ``ROIPooler``, without its loop over the levels."""

import sys

from detectron2.layers import ROIAlign
from detectron2.modeling import poolers
from detectron2.structures import Boxes
from torch import Tensor

from fastanchors import LevelRule
from fastanchors._takeover import Accelerated, Part, functions, own

from .._internals import joined_boxes
from .._pooling import aligning, pool

_POOLING = Part(
    "pooling",
    (
        own(poolers.ROIPooler, "forward"),
        aligning("level_poolers", ROIAlign),
        functions(
            poolers, "assign_boxes_to_levels", "convert_boxes_to_pooler_format", "Boxes.area"
        ),
        functions(sys.modules[ROIAlign.__module__], "roi_align"),
    ),
)


class AcceleratedROIPooler(Accelerated, poolers.ROIPooler):
    stock = poolers.ROIPooler
    parts = (_POOLING,)

    def forward(self, x: list[Tensor], box_lists: list[Boxes]) -> Tensor:
        if not self.takes(_POOLING) or not self._is_usual(x, box_lists):
            return super().forward(x, box_lists)
        rule = LevelRule.detectron2(self.canonical_box_size, self.canonical_level)
        return pool(self.level_poolers, x, *joined_boxes([b.tensor for b in box_lists]), rule)

    def _is_usual(self, x: list[Tensor], box_lists: list[Boxes]) -> bool:
        """Any other call is left to detectron2, which also has the messages for wrong ones."""
        return (
            len(x) == len(self.level_poolers) == self.max_level - self.min_level + 1
            and self.level_poolers[0].spatial_scale == 2.0**-self.min_level
            and len(box_lists) == x[0].shape[0] > 0
            and all([type(boxes) is Boxes for boxes in box_lists])
            and not any([level.is_quantized for level in x])
        )
