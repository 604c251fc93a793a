"""The classes that ``accelerate`` swaps into mmdetection's detectors, and where it finds them."""

from collections.abc import Iterator
from typing import Any

from mmdet.models.roi_heads import BaseRoIHead
from mmdet.models.task_modules.assigners import BaseAssigner
from torch import nn

from .assigner import AcceleratedMaxIoUAssigner
from .box_head import AcceleratedBBoxHead, note_settings
from .cost_assigners import (
    AcceleratedATSSAssigner,
    AcceleratedSimOTAAssigner,
    AcceleratedSoftLabelAssigner,
    AcceleratedTaskAlignedAssigner,
)
from .dense_heads import (
    AcceleratedDenseHead,
    AcceleratedGFLHead,
    AcceleratedRPNHead,
    AcceleratedYOLOXHead,
)
from .masks import AcceleratedFCNMaskHead
from .pooling import AcceleratedRoIExtractor

ACCELERATED = (
    AcceleratedRPNHead,
    AcceleratedGFLHead,
    AcceleratedYOLOXHead,
    AcceleratedDenseHead,
    AcceleratedBBoxHead,
    AcceleratedFCNMaskHead,
    AcceleratedMaxIoUAssigner,
    AcceleratedATSSAssigner,
    AcceleratedSimOTAAssigner,
    AcceleratedSoftLabelAssigner,
    AcceleratedTaskAlignedAssigner,
    AcceleratedRoIExtractor,
)


def objects(model: nn.Module) -> Iterator[tuple[str, Any]]:
    """The modules, and the assigners, which are plain attributes. A cascade has a list of them."""
    for path, module in model.named_modules():
        yield path, module
        if isinstance(module, BaseRoIHead):
            note_settings(module)
        for name, value in vars(module).items():
            named = {name: value}
            if isinstance(value, (list, tuple)):
                named = {f"{name}[{stage}]": item for stage, item in enumerate(value)}
            for place, item in named.items():
                if isinstance(item, BaseAssigner):
                    yield f"{path}.{place}".lstrip("."), item
