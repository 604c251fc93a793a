"""The losses of the SSD and RetinaFace drop-ins, forward and backward."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from fastanchors import AnchorGrid, reference
from fastanchors.compat import retinaface, ssd

from .. import scenes
from ..agreement import same_values
from ..case import Contender, Settings, Work
from ..peers import multibox
from ..scenes.anchors import SSD300

ORIGINAL = "the original's method"


def loss(settings: Settings, faces: bool, batch: int = 32, objects: int | None = None) -> Work:
    grid = AnchorGrid.ssd(**SSD300)
    widths, count, sides, threshold, ratio = [4, 21], 3, (0.1, 0.7), 0.5, 3
    if faces:
        grid = AnchorGrid.retinaface(640, [[16, 32], [64, 128], [256, 512]], [8, 16, 32])
        widths, count, sides, threshold, ratio = [4, 2, 10], 12, (0.02, 0.3), 0.35, 7
    count = objects or count
    priors = reference.grid_anchors(grid).to(settings.device)
    options = (widths[1], threshold, True, 0, True, ratio, 0.5, False)
    criterion = (retinaface.MultiBoxLoss if faces else ssd.MultiBoxLoss)(*options)

    def scene(generator: torch.Generator) -> tuple[list[Tensor], list[Tensor]]:
        targets = []
        for _ in range(batch):
            boxes = scenes.objects(count, (1, 1), sides, generator)
            labels = torch.randint(20, (count, 1), generator=generator)
            points = torch.rand(count, 10 * faces, generator=generator)
            targets.append(torch.cat([boxes, points, labels % 2 * 2 - 1 if faces else labels], 1))
        return [torch.randn(batch, len(priors), k, generator=generator) for k in widths], targets

    def ours(outputs: Sequence[Tensor], targets: list[Tensor]) -> Sequence[Tensor]:
        if faces:
            return criterion(outputs, priors, targets)
        return criterion((*outputs, priors), targets)

    def original(outputs: Sequence[Tensor], targets: list[Tensor]) -> Sequence[Tensor]:
        return multibox.losses(outputs, priors, targets, threshold, ratio)

    inputs = scenes.stream(scene, settings)
    return Work(
        Contender.over(partial(_step, ours), inputs),
        f"{batch} images, {count} objects each",
        same_values,
        peers={ORIGINAL: lambda: Contender.over(partial(_step, original), inputs)},
    )


@torch.enable_grad()
def _step(
    losses: Callable[..., Sequence[Tensor]], outputs: list[Tensor], targets: list[Tensor]
) -> Tensor:
    leaves = [output.detach().requires_grad_() for output in outputs]
    found = torch.stack(list(losses(leaves, targets)))
    found.sum().backward()
    return found.detach()
