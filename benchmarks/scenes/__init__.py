"""Seeded inputs. Plain torch makes them on the CPU, so they depend on no kernel and no device."""

from .anchors import RATIOS, SSD300, Pyramid
from .boxes import IMAGE, UNKIND_BOXES, corners, jittered_boxes, objects
from .heads import (
    UNKIND_HEADS,
    UNKIND_SCORES,
    Head,
    box_head,
    objectness,
    retinanet_head,
    rpn_head,
    ssd_head,
    unkind_head,
    yolo_prediction,
)
from .stream import stream
from .trained import trained_outputs

__all__ = [
    "IMAGE",
    "RATIOS",
    "SSD300",
    "UNKIND_BOXES",
    "UNKIND_HEADS",
    "UNKIND_SCORES",
    "Head",
    "Pyramid",
    "box_head",
    "corners",
    "jittered_boxes",
    "objectness",
    "objects",
    "retinanet_head",
    "rpn_head",
    "ssd_head",
    "stream",
    "trained_outputs",
    "unkind_head",
    "yolo_prediction",
]
