"""The classes that ``fastanchors.accelerate`` swaps into detectron2's models."""

from collections.abc import Iterator

from detectron2.modeling.roi_heads.cascade_rcnn import CascadeROIHeads
from torch import nn

from .box_heads import AcceleratedCascade, AcceleratedOutputLayers, AcceleratedRotatedOutputLayers
from .masks import AcceleratedRCNN, is_without_masks
from .pooling import AcceleratedROIPooler
from .retinanet import AcceleratedRetinaNet
from .rpn import AcceleratedRPN, AcceleratedRRPN

ACCELERATED = (
    AcceleratedRRPN,
    AcceleratedRPN,
    AcceleratedRotatedOutputLayers,
    AcceleratedOutputLayers,
    AcceleratedCascade,
    AcceleratedRetinaNet,
    AcceleratedROIPooler,
    AcceleratedRCNN,
)


def objects(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """All submodules but those whose part would never run, such as a cascade's predictors."""
    cascades = [module for module in model.modules() if isinstance(module, CascadeROIHeads)]
    stages = {predictor for cascade in cascades for predictor in cascade.box_predictor}
    idle = stages | set(filter(is_without_masks, model.modules()))
    return ((name, module) for name, module in model.named_modules() if module not in idle)
