"""Images and weights that give an untrained model as much to do as a trained one has."""

from collections.abc import Mapping
from fnmatch import fnmatch
from typing import Any

import torch
from torch import Tensor, nn

from ..case import Settings


def images(settings: Settings, size: tuple[int, int], count: int = 4) -> list[Tensor]:
    """Smooth blotches with some grain, each ``[3, height, width]`` in [0, 1]."""
    generator = settings.generator()
    coarse = torch.rand(count, 3, size[0] // 16, size[1] // 16, generator=generator)
    smooth = nn.functional.interpolate(coarse, size, mode="bilinear")
    grainy = 0.8 * smooth + 0.2 * torch.rand(smooth.shape, generator=generator)
    return list(grainy.to(settings.device))


def spread_on_next_call(model: nn.Module, outputs: Mapping[str, tuple[float, float]]) -> None:
    """The model's next call rescales its weights layer by layer, so that scores spread.

    ``outputs`` has the mean and spread of some layers' outputs, by a pattern for the layer's name.
    All other layers get a spread of 1.
    """
    for name, layer in model.named_modules():
        if isinstance(layer, (nn.Conv2d, nn.Linear)):
            _spread(layer, next((v for key, v in outputs.items() if fnmatch(name, key)), None))


def _spread(layer: Any, wanted: tuple[float, float] | None) -> None:
    @torch.no_grad()
    def scale(_: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        handle.remove()
        channels = output.transpose(0, 1).flatten(1)
        mean, spread = wanted or (0.0, 1.0)
        centred = wanted is not None and channels.shape[1] > 1
        offsets = channels.mean(1) if centred else torch.zeros_like(channels[:, 0])
        factor = spread / (channels - offsets[:, None]).std()
        layer.weight *= factor
        if layer.bias is not None:
            layer.bias.sub_(offsets).mul_(factor).add_(mean)
        return layer(*inputs)

    handle = layer.register_forward_hook(scale)
