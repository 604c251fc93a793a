"""torchvision's detection models for ``accelerate``, and its anchor generators and box coder."""

from fastanchors import accelerate, restore

from .anchors import AnchorGenerator, DefaultBoxGenerator
from .coder import BoxCoder
from .whole import Padded, PaddedResults

__all__ = [
    "AnchorGenerator",
    "BoxCoder",
    "DefaultBoxGenerator",
    "Padded",
    "PaddedResults",
    "accelerate",
    "restore",
]
