"""The classes that ``accelerate`` swaps into a YOLO object and its inner model."""

from collections.abc import Iterator
from typing import Any

from torch import nn
from ultralytics.engine.model import Model
from ultralytics.nn.tasks import DetectionModel

from fastanchors._takeover import Accelerated, Part, setting

from .assigner import ASSIGNERS, assigners
from .model import MODELS, AcceleratedDetectionModel, holders, take_over_model
from .needs import SUPPRESSION, TOP_K
from .runners import AcceleratedPredictor, AcceleratedSegmentationPredictor, accelerated_class


def _predicts_with_nms(yolo: Any) -> bool:
    predictor = yolo.task_map.get(yolo.task, {}).get("predictor", object)
    return issubclass(predictor, AcceleratedPredictor.stock)


_SUPPRESSION = Part(
    SUPPRESSION.name,
    (*SUPPRESSION.needs, setting(_predicts_with_nms, "predictor is no DetectionPredictor")),
)


class AcceleratedYOLO(Accelerated, Model):
    """Hands its work to accelerated predictors, validators and trainers."""

    stock, saved_as_stock = Model, True
    parts = (_SUPPRESSION,)

    def predict(
        self, source: Any = None, stream: bool = False, predictor: Any = None, **kwargs: Any
    ) -> Any:
        self._warn_of_kept_parts()
        return super().predict(source, stream, accelerated_class(predictor), **kwargs)

    def val(self, validator: Any = None, **kwargs: Any) -> Any:
        self._warn_of_kept_parts()
        return super().val(accelerated_class(validator), **kwargs)

    def train(self, trainer: Any = None, **kwargs: Any) -> Any:
        self._warn_of_kept_parts()
        try:
            return super().train(accelerated_class(trainer), **kwargs)
        finally:
            take_over_model(self.model)

    def _smart_load(self, key: str) -> Any:
        return accelerated_class(super()._smart_load(key))

    def _warn_of_kept_parts(self) -> None:
        """Those who do the work get copies of the model, and would each warn again."""
        self.takes(_SUPPRESSION)
        if isinstance(self.model, AcceleratedDetectionModel):
            self.model.takes(TOP_K)


ACCELERATED = (
    AcceleratedYOLO,
    *MODELS,
    AcceleratedSegmentationPredictor,
    AcceleratedPredictor,
    *ASSIGNERS,
)


def objects(model: nn.Module) -> Iterator[tuple[str, Any]]:
    """Also each YOLO object's predictor, and the YOLO object of an inner model that came alone."""
    found = list(model.named_modules())
    held = [module.model for _, module in found if isinstance(module, Model)]
    for path, module in found.copy():
        if isinstance(module, DetectionModel) and module not in held:
            found += [(f"{path}.<YOLO>".lstrip("."), yolo) for yolo in holders(module)]
    for path, module in found:
        yield path, module
        if isinstance(module, Model):
            yield f"{path}.predictor".lstrip("."), module.predictor
        if isinstance(module, DetectionModel):
            criterion = getattr(module, "criterion", None)
            yield from assigners(criterion, f"{path}.criterion".lstrip("."))
