"""Switching a model between torchvision's classes and their accelerated subclasses.

Only ``__class__`` changes. Parameters, attributes and hooks stay where they are, so state dicts,
copies, pickles and later changes of settings need no care.
"""

from typing import TypeVar

from torch import nn
from torchvision.models import detection

from .one_stage import AcceleratedFCOS, AcceleratedRetinaNet, AcceleratedSSD
from .parts import Accelerated, Part, refusal
from .rcnn import AcceleratedRoIHeads, AcceleratedRPN

Model = TypeVar("Model", bound=nn.Module)

_RCNN = (detection.FasterRCNN, detection.MaskRCNN, detection.KeypointRCNN)
_ONE_STAGE = (AcceleratedRetinaNet, AcceleratedFCOS, AcceleratedSSD)


def accelerate(model: Model) -> Model:
    """Moves a torchvision detector's anchors, matching and post-processing onto this library.

    ``model`` is changed in place and returned. It is a Faster, Mask or Keypoint R-CNN, RetinaNet,
    FCOS, SSD or SSDlite, with any backbone. A second call changes nothing.

    Raises:
        TypeError: the model, or a part whose work would be taken over, is not torchvision's own.
            The message names it, and the model is left as it was.
    """
    switches = _switches(model)
    for name, module, accelerated in switches:
        if type(module) is not accelerated:
            # Later, a wrapper around `forward` is harmless, as it wraps the accelerated one.
            whole = Part("", (accelerated.stock,), ("forward",))
            whole.check(module, name)
            whole.check_class(module, name)
        accelerated.check_parts(module, name)
        for part in accelerated.parts:
            part.check_class(module, name)
    for _, module, accelerated in switches:
        module.__class__ = accelerated
    return model


def restore(model: Model) -> Model:
    """Undoes :func:`accelerate` on ``model`` and on any module inside it, and returns it."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    for module in model.modules():
        if isinstance(module, Accelerated):
            module.__class__ = module.stock
    return model


def _switches(model: nn.Module) -> list[tuple[str, nn.Module, type[Accelerated]]]:
    """The name, module and new class of each part of ``model`` that changes."""
    if type(model) in _RCNN:
        return [
            ("model.rpn", model.get_submodule("rpn"), AcceleratedRPN),
            ("model.roi_heads", model.get_submodule("roi_heads"), AcceleratedRoIHeads),
        ]
    for accelerated in _ONE_STAGE:
        if type(model) in (accelerated, accelerated.stock):
            return [("model", model, accelerated)]
    raise refusal("model", model, (*_RCNN, *[accelerated.stock for accelerated in _ONE_STAGE]))
