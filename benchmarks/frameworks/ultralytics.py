"""ultralytics' ``predict``, on 640x640 images."""

from typing import Any

import torch
from torch import Tensor

from ..agreement import rows
from ..case import NOT_SLOWER, Settings
from ..models import Family, Workload
from ._stand_ins import images
from ._ultralytics import spread_model

# In these models the head is module 23.
_LAYERS = (
    *(f"model.model.{index}" for index in range(23)),
    "model.model.23.*cv*",
    "model.model.23.proto",
)


def _family(
    name: str,
    confidence: float,
    logits: tuple[float, float],
    target: float = NOT_SLOWER,
    **given: Any,
) -> Family:
    """``logits`` is the mean and deviation of the class logits."""

    def build(settings: Settings) -> Workload:
        inputs = [image[None] for image in images(settings, (640, 640))]
        model = spread_model(f"{name.lower()}.yaml", inputs[0].cpu(), *logits).to(settings.device)
        with torch.no_grad():
            raw = model.model(inputs[0])[1]
        scores = raw.get("one2one", raw)["scores"].sigmoid().amax(1)
        options = {"conf": confidence, "device": settings.device, "verbose": False, **given}

        def predict(model: Any, image: Tensor) -> Any:
            return model.predict(image, **options)

        def prepare(model: Any) -> None:
            """The first call copies and fuses the model, and picks a thread count."""
            predict(model, inputs[-1])
            torch.set_num_threads(settings.threads)

        scene = f"640x640, {int((scores > confidence).sum()):,} candidates"
        return Workload(
            model, inputs, _LAYERS, _view, predict, scene=scene, target=target, prepare=prepare
        )

    return Family(f"{name} at {confidence}", build)


def _view(results: list[Any]) -> list[Tensor]:
    if results[0].obb is not None:
        return [rows(each.obb.xywhr, each.obb.conf, each.obb.cls) for each in results]
    return [rows(each.boxes.xyxy, each.boxes.conf, each.boxes.cls) for each in results]


FAMILIES = (
    _family("YOLO11n", 0.001, (-9.0, 1.5), target=2),
    _family("YOLO11n", 0.25, (-7.0, 1.5)),
    _family("YOLO11n-seg", 0.25, (-7.5, 1.5)),
    _family("YOLO11n-seg", 0.05, (-7.5, 1.5), target=2, max_det=100),
    _family("YOLO11n-pose", 0.25, (-7.0, 1.5)),
    _family("YOLO11n-obb", 0.01, (-7.5, 1.5)),
    _family("YOLO11n-obb", 0.25, (-6.5, 1.5)),
    _family("YOLO26n", 0.25, (-7.0, 1.5), nms=False),
)
