"""The inner model of a YOLO object."""

import gc
from typing import Any

from torch import nn
from ultralytics.engine.model import Model
from ultralytics.nn.tasks import DetectionModel, OBBModel

from fastanchors._takeover import Accelerated, Part, take_over

from . import head
from .assigner import assigners, take_over_assigner
from .needs import TOP_K


def _is_run_by_yolo(model: Any) -> str | None:
    if model.end2end or holders(model):
        return None
    return (
        "No YOLO object holds this model, and a direct call must decode every anchor "
        "(fastanchors.compat.yolov8 has an NMS for its output)"
    )


class AcceleratedDetectionModel(Accelerated, DetectionModel):
    stock, saved_as_stock = DetectionModel, True
    parts = (TOP_K, Part("decoding before NMS", (*TOP_K.needs, _is_run_by_yolo)))

    def _predict_once(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        is_plain = self.end2end and head.is_plain_inference(self, x, *args, *kwargs.values())
        if is_plain and self.takes(TOP_K):
            return head.run(self, x)
        return super()._predict_once(x, *args, **kwargs)

    def init_criterion(self) -> Any:
        return _with_our_assigners(super().init_criterion())


class AcceleratedOBBModel(AcceleratedDetectionModel, OBBModel):
    """Its ``init_criterion`` never calls its base's, so ours must come before it."""

    stock = OBBModel


MODELS = (AcceleratedOBBModel, AcceleratedDetectionModel)


def take_over_model(model: Any) -> None:
    """For a model that training has made. Any other kind stays as it is."""
    if isinstance(model, DetectionModel):
        take_over(model, next(kind for kind in MODELS if isinstance(model, kind.stock)))
        _with_our_assigners(getattr(model, "criterion", None))


def _with_our_assigners(criterion: Any) -> Any:
    for _, assigner in assigners(criterion):
        take_over_assigner(assigner)
    return criterion


def holders(model: nn.Module) -> list[Any]:
    """An inner model has no link to its YOLO object, whose predictors and validators run NMS."""
    yolos = [found for found in gc.get_objects() if issubclass(type(found), Model)]
    return [yolo for yolo in yolos if vars(yolo).get("_modules", {}).get("model") is model]
