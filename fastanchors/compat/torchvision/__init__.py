"""torchvision's detection models on the engine, and its anchor generators and box coder."""

from fastanchors import accelerate, restore

from .anchors import AnchorGenerator, DefaultBoxGenerator
from .coder import BoxCoder

__all__ = ["AnchorGenerator", "BoxCoder", "DefaultBoxGenerator", "accelerate", "restore"]
