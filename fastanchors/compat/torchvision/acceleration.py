"""The classes that ``accelerate`` swaps into torchvision's detectors."""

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
)
