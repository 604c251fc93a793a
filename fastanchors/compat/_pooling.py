"""detectron2 and mmdetection both pool with one RoIAlign module for each level."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from fastanchors import LevelRule, roi_align
from fastanchors._takeover import Need, member, original_class


def aligning(name: str, kind: type, **fixed: Any) -> Need:
    """The host's list ``name`` holds stock modules of ``kind`` that differ only in their scales.

    Their attributes must have the ``fixed`` values.
    """

    def need(host: Any) -> str | None:
        layers, path = getattr(host, name), f"{original_class(host).__name__}.{name}"
        for level, layer in enumerate(layers):
            if reason := member(f"{name}.{level}", (kind,), "forward")(host):
                return reason
            for key, value in fixed.items():
                if getattr(layer, key) != value:
                    return f"{path}.{level}.{key} is {getattr(layer, key)!r}"
            if _settings(layer) != _settings(layers[0]):
                return f"{path} differ in more than their scales"
        return None

    return need


def _settings(layer: Any) -> tuple[Any, int, bool]:
    return layer.output_size, max(layer.sampling_ratio, 0), layer.aligned


def pool(
    layers: Any, maps: Sequence[Tensor], boxes: Tensor, images: Tensor, levels: LevelRule | Tensor
) -> Tensor:
    size, samples, aligned = _settings(layers[0])
    return roi_align(
        maps,
        boxes.detach(),
        size,
        [1 / layer.spatial_scale for layer in layers][: len(maps)],
        images=images,
        levels=levels,
        sampling_ratio=samples,
        aligned=aligned,
    )
