"""Each detector's anchors and box coding, as the named constructors of AnchorGrid and BoxCoding.

In a cell's formula, the order of operations and the precision are the original's, since checkpoints
were trained on its roundings. Python's ``round`` sends halves to even, as NumPy's and torch's do.
"""

from . import (
    anchor_free,
    detectron,
    efficientdet,
    faces,
    mmdetection,
    mmrotate,
    ssd,
    torchvision,
    yolo,
)

__all__ = [
    "anchor_free",
    "detectron",
    "efficientdet",
    "faces",
    "mmdetection",
    "mmrotate",
    "ssd",
    "torchvision",
    "yolo",
]
