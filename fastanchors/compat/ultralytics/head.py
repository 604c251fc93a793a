"""A YOLO head's steps after its layers, on the engine.

The head itself never changes, since ultralytics tests its exact type and pickles it. Each call runs
the head's own ``forward`` on a stand-in: an object with the head's attributes and a few of our
methods.
"""

import functools
import weakref
from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from ultralytics.nn.modules.head import OBB
from ultralytics.nn.tasks import BaseModel

from fastanchors import AnchorGrid, BoxCoding, Detections, detections, grid_anchors

from .. import _yolo
from .._shared import has_kernels


class Layout(NamedTuple):
    grid: AnchorGrid
    coding: BoxCoding


_layouts: "weakref.WeakKeyDictionary[Any, tuple[Any, Any, Layout | None]]" = (
    weakref.WeakKeyDictionary()
)


def layout(head: Any) -> Layout | None:
    """None if the bins do not stand for 0, 1, 2 and so on, as after ``reset_weights``.

    It is remembered while the strides and bins stay, because reading them waits for a GPU.
    """
    sources = [head.stride, *head.dfl.parameters()]
    state = [(id(x), 0 if x.is_inference() else x._version) for x in sources]
    remembered = _layouts.get(head)
    if remembered is None or remembered[0] != state:
        strides, *weights = [x.flatten().tolist() for x in sources]
        # A moving average of the weights rounds them.
        counts = all([abs(w - n) <= 1e-5 * n for row in weights for n, w in enumerate(row)])
        if isinstance(head, OBB):  # its own code has turned the angle's logit into the angle
            coding = BoxCoding.yolo_obb(head.reg_max, sigmoid=False)
        else:
            coding = BoxCoding.distance("centers", head.reg_max)
        found = Layout(AnchorGrid.squares(strides), coding)
        remembered = _layouts[head] = state, sources, found if counts else None
    return remembered[2]


def is_plain_inference(model: Any, images: Any, *requests: Any) -> bool:
    """Whether the call wants decoded boxes, eagerly and on a device that has our kernels.

    ``requests`` are its other arguments, such as ``profile`` and ``embed``.
    """
    head = model.model[-1]
    if head.training or any(requests) or getattr(head, "export", False):
        return False
    if torch.compiler.is_compiling():  # the compiler fuses the stock steps, and exports them
        return False
    return isinstance(images, Tensor) and has_kernels(images)


def run(model: Any, images: Tensor, *, join: bool = True) -> Any:
    """The model's output, with an :class:`Undecoded` in it if the head needs NMS.

    Without ``join``, the raw boxes and scores beside it stay one map per level.
    """
    *layers, head = model.model
    stand_in: Any = object.__new__(_stand_in_class(head.__class__))
    vars(stand_in).update(vars(head), head=head, layout=layout(head), join=join)
    network = SimpleNamespace(model=[*layers, stand_in], save=model.save)
    return BaseModel._predict_once(network, images)


@functools.cache
def _stand_in_class(kind: Any) -> type:
    return type(kind.__name__, (StandIn, kind), {})


class StandIn:
    """The first base of a stand-in's class."""

    if TYPE_CHECKING:  # the attributes come from the head

        def __getattr__(self, name: str) -> Any: ...

    def forward_head(
        self, x: list[Tensor], box_head: Any = None, cls_head: Any = None, **others: Any
    ) -> dict[str, Any]:
        if self.join or box_head is None or cls_head is None:
            return self.head.forward_head(x, box_head, cls_head, **others)
        return {
            "boxes": [layers(level) for layers, level in zip(box_head, x)],
            "scores": [layers(level) for layers, level in zip(cls_head, x)],
            "feats": x,
            **self.head.forward_head(x, None, None, **others),
        }

    def _inference(self, raw: dict[str, Any]) -> Any:
        if self.end2end:
            return self._best_rows(raw).mT  # forward turns it back
        return Undecoded(self, raw)

    def postprocess(self, rows: Tensor) -> Tensor:
        """``_inference`` has already picked them."""
        return rows

    def _best_rows(self, raw: dict[str, Any]) -> Tensor:
        count = min(self.max_det, sum([height * width for height, width in _sizes(raw)]))
        found = detections(
            _maps(raw, "scores"),
            _deltas(raw),
            *self.layout,
            activation="sigmoid",
            best_class=self.agnostic_nms,
            top_k=count,
            iou_threshold=None,
            max_output=count,
        )
        return self.table(raw, found)

    def table(self, raw: dict[str, Any], found: Detections) -> Tensor:
        """Padded rows, with each detection's mask coefficients or keypoints."""
        if "mask_coefficient" in raw:
            return _yolo.table(found, _yolo.kept_columns(raw["mask_coefficient"].mT, found))
        if "kpts" in raw:
            return _yolo.table(found, self._keypoints(raw, found))
        return _yolo.table(found)

    def _keypoints(self, raw: dict[str, Any], found: Detections) -> Tensor:
        """The head decodes the batch's detections as if they were one image's anchors."""
        kept = _yolo.kept_columns(raw["kpts"].mT, found)
        anchors = grid_anchors(self.layout.grid, _sizes(raw), dtype=kept.dtype, device=kept.device)
        centers, strides, _ = anchors[found.indices.flatten()].T.split((2, 1, 1))
        vars(self).update(anchors=centers / strides, strides=strides)
        return self.kpts_decode(kept.flatten(0, 1).T[None])[0].T.reshape(kept.shape)


class Undecoded:
    """Takes the place of the decoded prediction, on its way from the head to the NMS."""

    def __init__(self, stand_in: StandIn, raw: dict[str, Any]) -> None:
        self.stand_in, self.raw = stand_in, raw

    def _is_read_with(self, nc: int, rotated: bool) -> bool:
        """Whether these settings of the NMS read the channels as the head means them."""
        has_extras = any([key in self.raw for key in ("mask_coefficient", "kpts", "angle")])
        is_split = nc == self.stand_in.nc or not (nc or has_extras)
        return is_split and bool(rotated) == ("angle" in self.raw)

    def decoded(self) -> Tensor:
        joined = {
            key: torch.cat([level.flatten(2) for level in _maps(self.raw, key)], 2)
            for key in ("boxes", "scores")
        }
        return self.stand_in.head._inference(self.raw | joined)

    def suppress(
        self,
        conf_thres: float,
        iou_thres: float,
        classes: _yolo.Classes = None,
        agnostic: bool = False,
        multi_label: bool = False,
        *,
        max_det: int | None,
        nc: int = 0,
        rotated: bool = False,
        host: bool = False,
        **others: Any,
    ) -> list[Tensor] | None:
        """The result of ``non_max_suppression``, or None if that needs the decoded prediction."""
        if any([value is not None and value is not False for value in others.values()]):
            return None
        if not self._is_read_with(nc, rotated):
            return None
        grid, coding = self.stand_in.layout
        found = _yolo.suppress(
            _maps(self.raw, "scores"),
            _deltas(self.raw),
            conf_thres,
            iou_thres,
            classes,
            agnostic,
            multi_label,
            max_det,
            _yolo.MAX_NMS,
            grid=grid,
            coding=coding,
            activation="sigmoid",
        )
        # A head without bins can give a negative side. Ours overlaps nothing, so it shows here.
        if rotated and self.stand_in.reg_max == 1 and (found.boxes[..., 2:4] < 0).any():
            return None
        return _yolo.unpadded(self.stand_in.table(self.raw, found), found.counts.tolist())


def _sizes(raw: dict[str, Any]) -> list[Sequence[int]]:
    return [level.shape[2:] for level in raw["feats"]]


def _deltas(raw: dict[str, Any]) -> list[Tensor]:
    if "angle" not in raw:
        return _maps(raw, "boxes")
    return [torch.cat(level, 1) for level in zip(_maps(raw, "boxes"), _maps(raw, "angle"))]


def _maps(raw: dict[str, Any], key: str) -> list[Tensor]:
    if isinstance(raw[key], list):
        return raw[key]
    sizes = _sizes(raw)
    levels = raw[key].split([height * width for height, width in sizes], 2)
    return [level.unflatten(2, size) for level, size in zip(levels, sizes)]
