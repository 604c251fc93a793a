"""torchvision's resizing and padding for an export with dynamic sizes, which its own would fix."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad
from torchvision.models.detection import transform
from torchvision.models.detection.image_list import ImageList

from fastanchors._takeover import Part, functions, own

_RESIZING = Part(
    "resizing",
    (
        own(transform.GeneralizedRCNNTransform, "resize", "batch_images", "max_by_axis"),
        functions(transform, "_resize_image_and_masks"),
    ),
)


def is_stack(images: Any) -> bool:
    """Whether ``images`` is one tensor with a dynamic number of them, which no loop may count."""
    return isinstance(images, Tensor) and _is_dynamic(images.shape[0])


def _is_dynamic(size: int) -> bool:
    """Under ``strict=True``, a symbolic size passes for an ``int``."""
    if not torch.compiler.is_exporting():
        return False
    return not torch.fx.experimental.symbolic_shapes.has_static_value(size)


def applies(images: Sequence[Tensor], steps: Any) -> bool:
    """Whether a size is dynamic, and the transform ``steps`` resizes as torchvision's does."""
    if not torch.compiler.is_exporting() or _RESIZING.obstacle(steps):
        return False
    return is_stack(images) or any([_is_dynamic(n) for x in images for n in x.shape])


def batch_of(stacks: Sequence[Tensor], steps: Any) -> ImageList:
    """From normalised images ``[n, C, H, W]``. The result has one size for each stack."""
    step = steps.size_divisible
    if steps.fixed_size is not None:
        sizes = [(steps.fixed_size[1], steps.fixed_size[0])] * len(stacks)
        height, width = [(side + step - 1) // step * step for side in sizes[0]]
    else:
        table = torch.stack([_resized(stack, steps) for stack in stacks])
        sizes = [(_read(h, steps.max_size), _read(w, steps.max_size)) for h, w in table]
        most = (steps.max_size + step - 1) // step
        # The half keeps a multiple of the step from being rounded up by an inexact division.
        blocks = ((table - 0.5) / step).ceil().amax(0)
        height, width = [_read(side, most) * step for side in blocks]
    batch = [
        pad(interpolate(stack, (h, w), mode="bilinear"), (0, width - w, 0, height - h))
        for stack, (h, w) in zip(stacks, sizes)
    ]
    return ImageList(torch.cat(batch), sizes)


def largest(size: Any) -> Any:
    """For a size that :func:`batch_of` has made, its value for the largest image."""
    if not _is_dynamic(size):
        return size
    shapes = torch.fx.experimental.symbolic_shapes
    is_bounded = shapes.statically_known_true(size <= 2**31)
    if not (is_bounded and shapes.has_free_unbacked_symbols(torch.empty(0, size))):
        return size
    exceeded = 0  # by bisection, since `strict=True` cannot trace a read of the bound
    for bit in reversed(range(31)):
        if not shapes.statically_known_true(size <= exceeded + 2**bit):
            exceeded += 2**bit
    return exceeded + 1


def _resized(stack: Tensor, steps: Any) -> Tensor:
    """torchvision's sizes, which fall one short where float64 rounds a whole number down.

    In tensors, since ONNX would compute sizes in float32. A runtime without float64 finds no such
    shortfall, and so gives the exact sizes.
    """
    like = torch.empty(0, dtype=torch.float64, device="cpu")
    sides = torch.stack([like.new_full((), side) for side in stack.shape[2:]])
    limits = like.new_tensor([steps.min_size[-1], steps.max_size])
    extremes = torch.stack([sides.min(), sides.max()])
    exact = ((sides[:, None] * limits + 0.5) / extremes).floor().amin(1)
    shortfall = exact - sides * (limits / extremes).min()
    return exact - ((shortfall > 0) & (shortfall < 1e-9)).to(exact)


def _read(value: Tensor, most: int) -> int:
    size: Any = value.long().item()
    torch._check(size >= 1)
    torch._check(size <= most)
    return size
