"""Finds the objects in a model that can be taken over. A framework is imported only if it is there.

A framework's module has ``ACCELERATED``, its classes with the most specific first. If some of their
objects are not submodules of the model, it also has ``objects(model)``, which names them all.
"""

import importlib
from collections.abc import Iterator
from typing import Any

from torch import nn

# The package of a framework's classes, and the module that has its parts.
MODULES = {
    "detectron2": "fastanchors.compat.detectron2",
    "mmdet": "fastanchors.compat.mmdetection.acceleration",
    "torchvision": "fastanchors.compat.torchvision.acceleration",
    "ultralytics": "fastanchors.compat.ultralytics.acceleration",
}


def hosts(model: nn.Module) -> Iterator[tuple[str, Any, Any]]:
    """The name of each such object, the object, and its accelerated class."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    kinds = {kind for module in model.modules() for kind in type(module).__mro__}
    for package in sorted({kind.__module__.partition(".")[0] for kind in kinds} & set(MODULES)):
        framework = importlib.import_module(MODULES[package])
        for path, host in getattr(framework, "objects", nn.Module.named_modules)(model):
            for accelerated in framework.ACCELERATED:
                if isinstance(host, accelerated.stock):
                    yield f"model.{path}".rstrip("."), host, accelerated
                    break
