"""Predictors, validators and trainers, which run a model and then call ultralytics' NMS.

The NMS is a free function, and only they know its settings. So for the one call whose result goes
to it, they have the head leave its maps undecoded.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, SimpleNamespace
from typing import Any

from torch import Tensor
from ultralytics.models.yolo import detect, obb, pose, segment
from ultralytics.nn.autobackend import AutoBackend
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.torch_utils import unwrap_model

from fastanchors._takeover import (
    Accelerated,
    Need,
    Part,
    member,
    original_class,
    own,
    subclass,
)

from .. import _yolo, yolov8
from .._shared import has_kernels
from . import head, masks
from .model import take_over_model
from .needs import MASK_MAKER, MASKS, SUPPRESSION, TOP_K


def _handover(kinds: tuple[type, ...], *methods: str) -> Part:
    """``methods`` see the model's output, so they must be those of one of ``kinds``."""
    needs = [own(kind, *methods) for kind in kinds]

    def need(host: Any) -> str | None:
        reasons = [check(host) for check in needs]
        return reasons[0] if all(reasons) else None

    return Part("handing the maps to NMS", (need,))


_PREDICTING = _handover(
    (
        detect.DetectionPredictor,
        segment.SegmentationPredictor,
        pose.PosePredictor,
        obb.OBBPredictor,
    ),
    *("stream_inference", "inference", "postprocess"),
)
_VALIDATING = _handover(
    (
        detect.DetectionValidator,
        segment.SegmentationValidator,
        pose.PoseValidator,
        obb.OBBValidator,
    ),
    *("__call__", "preprocess", "postprocess"),
)
_BACKEND: Need = member("backend", (AutoBackend,), "forward")


class AcceleratedPredictor(Accelerated, detect.DetectionPredictor):
    stock, saved_as_stock = detect.DetectionPredictor, True
    parts = (_PREDICTING,)

    def inference(self, im: Tensor, *args: Any, **kwargs: Any) -> Any:
        # The loop that post-processes holds this lock. Any other caller wants the stock output.
        wanted = self._lock.locked() and not self.args.visualize
        with _undecoded(self, _PREDICTING, self.model if wanted else None, join=False):
            return super().inference(im, *args, **kwargs)

    def postprocess(self, *args: Any, **kwargs: Any) -> Any:
        return _with_our_nms(detect.DetectionPredictor.postprocess)(self, *args, **kwargs)


class AcceleratedValidator(Accelerated, detect.DetectionValidator):
    """The loop calls the model between ``preprocess`` and ``postprocess``."""

    stock, saved_as_stock = detect.DetectionValidator, True
    parts = (_VALIDATING,)
    _loop: Any = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as batch:
            self._loop = SimpleNamespace(model=None, batch=batch)
            try:
                return super().__call__(*args, **kwargs)
            finally:
                del self._loop

    def init_metrics(self, model: Any) -> None:
        super().init_metrics(model)
        if self._loop:
            self._loop.model = model

    def preprocess(self, batch: dict[str, Any]) -> dict[str, Any]:
        batch = super().preprocess(batch)
        if self._loop:  # in training, the loss reads the joined maps
            self._loop.batch.close()
            call = _undecoded(self, _VALIDATING, self._loop.model, join=self.training)
            self._loop.batch.enter_context(call)
        return batch

    def postprocess(self, *args: Any, **kwargs: Any) -> Any:
        if self._loop:
            self._loop.batch.close()
        return _with_our_nms(detect.DetectionValidator.postprocess)(self, *args, **kwargs)


class AcceleratedSegmentationPredictor(segment.SegmentationPredictor, AcceleratedPredictor):
    stock = segment.SegmentationPredictor
    parts = (_PREDICTING, MASKS)  # type: ignore[assignment]

    if MASK_MAKER == "_build_results":

        def _build_results(self, *args: Any, **kwargs: Any) -> Any:
            return _with_our_masks(self)(self, *args, **kwargs)

    else:

        def construct_result(self, *args: Any, **kwargs: Any) -> Any:
            return _with_our_masks(self)(self, *args, **kwargs)


class AcceleratedSegmentationValidator(segment.SegmentationValidator, AcceleratedValidator):
    stock = segment.SegmentationValidator
    parts = (_VALIDATING, MASKS)  # type: ignore[assignment]
    process: Any

    def postprocess(self, *args: Any, **kwargs: Any) -> Any:
        # Only for this call: other methods tell the masks' size from which function it is.
        stock = self.process
        if self.takes(MASKS):
            self.process = masks.in_place_of(stock)
        try:
            return super().postprocess(*args, **kwargs)
        finally:
            self.process = stock


class AcceleratedTrainer(Accelerated, detect.DetectionTrainer):
    stock, saved_as_stock = detect.DetectionTrainer, True
    parts = ()

    def _setup_train(self) -> None:
        super()._setup_train()
        take_over_model(unwrap_model(self.model))
        take_over_model(getattr(self.ema, "ema", None))  # it computes the validation loss

    def validate(self) -> Any:
        if isinstance(self.validator, AcceleratedValidator.stock):
            self.validator.__class__ = accelerated_class(type(self.validator))
        return super().validate()


_RUNNERS: tuple[Any, ...] = (
    AcceleratedSegmentationPredictor,
    AcceleratedSegmentationValidator,
    AcceleratedPredictor,
    AcceleratedValidator,
    AcceleratedTrainer,
)


def accelerated_class(kind: Any) -> Any:
    """Ours for a class of predictor, validator or trainer. Anything else comes back as it is."""
    bases = getattr(kind, "__mro__", ())
    for accelerated in _RUNNERS:
        if accelerated.stock in bases and Accelerated not in bases:
            return subclass(kind, accelerated)
    return kind


@contextlib.contextmanager
def _undecoded(runner: Any, part: Part, backend: Any, *, join: bool) -> Iterator[None]:
    """While this lasts, the runner's copy of the model decodes nothing that NMS must see first."""
    model = _unobserved_model(runner, backend)
    if model is None or not runner.takes(part):
        yield
        return
    stock = model._predict_once

    def predict_once(x: Any, *args: Any, **kwargs: Any) -> Any:
        if head.is_plain_inference(model, x, *args, *kwargs.values()):
            return head.run(model, x, join=join)
        return stock(x, *args, **kwargs)

    vars(model)["_predict_once"] = predict_once
    try:
        yield
    finally:
        del vars(model)["_predict_once"]


def _unobserved_model(runner: Any, backend: Any) -> Any:
    """The inner model, if nothing else sees its output. The YOLO object gives the warnings."""
    if backend is None or runner.args.augment or runner.args.compile:
        return None
    model = backend
    if isinstance(backend, AutoBackend):
        if backend.format != "pt" or _BACKEND(SimpleNamespace(backend=backend)):
            return None
        model = backend.model
    if not isinstance(model, DetectionModel):
        return None
    observed = member("model", (original_class(model),))(SimpleNamespace(model=model))
    return None if observed or SUPPRESSION.obstacle(runner) or TOP_K.obstacle(model) else model


def _with_our_masks(predictor: Any) -> Callable[..., Any]:
    method = getattr(segment.SegmentationPredictor, MASK_MAKER)
    return _calling(method, "ops", masks.STAND_INS) if predictor.takes(MASKS) else method


_NMS_OPTIONS = inspect.signature(yolov8.non_max_suppression).parameters.keys()


def _with_our_nms(method: Any) -> Callable[..., Any]:
    if SUPPRESSION.obstacle(None):
        return method
    stock = method.__globals__["nms"].non_max_suppression

    def non_max_suppression(output: Any, *args: Any, **options: Any) -> Any:
        prediction = _yolo.inference_output(output)
        is_known = options.keys() <= _NMS_OPTIONS
        if isinstance(prediction, head.Undecoded):
            if is_known and (rows := prediction.suppress(*args, **options)) is not None:
                return rows
            prediction = prediction.decoded()
        chosen = yolov8.non_max_suppression if is_known and has_kernels(prediction) else stock
        return chosen(prediction, *args, **options)

    return _calling(method, "nms", {"non_max_suppression": non_max_suppression})


def _calling(method: Any, module: str, stand_ins: Mapping[str, Any]) -> Callable[..., Any]:
    """A private copy of a stock method, which finds ``stand_ins`` in the module of this name."""
    changed = SimpleNamespace(**{**vars(method.__globals__[module]), **stand_ins})
    names = method.__globals__ | {module: changed}
    copy = FunctionType(method.__code__, names, None, method.__defaults__, method.__closure__)
    copy.__kwdefaults__ = method.__kwdefaults__
    return copy
