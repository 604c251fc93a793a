"""The classes that ``accelerate`` swaps into torchvision's detectors."""

from collections.abc import Iterator

from torch import nn

from .masks import AcceleratedTransform, is_without_masks
from .one_stage import AcceleratedFCOS, AcceleratedRetinaNet, AcceleratedSSD
from .pooling import AcceleratedMultiScaleRoIAlign
from .rcnn import AcceleratedRoIHeads, AcceleratedRPN
from .two_stage import AcceleratedRCNN

ACCELERATED = (
    AcceleratedRCNN,
    AcceleratedRPN,
    AcceleratedRoIHeads,
    AcceleratedRetinaNet,
    AcceleratedFCOS,
    AcceleratedSSD,
    AcceleratedMultiScaleRoIAlign,
    AcceleratedTransform,
)


def objects(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """All submodules but the transforms that have no masks to paste."""
    return (named for named in model.named_modules() if not is_without_masks(named[1], model))
