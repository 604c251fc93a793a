"""A whole detector with fixed shapes, from its images to its padded results.

That lets it be one graph for ``torch.export`` and ``torch.compile``, and leaves a GPU one wait: the
final cut to each image's count.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn
from torchvision.models.detection import transform
from torchvision.models.detection.image_list import ImageList

from fastanchors import Detections
from fastanchors._takeover import functions, member

from .._internals import storable
from . import dynamic

Size: TypeAlias = tuple[int, int]

TRANSFORM = (
    member(
        "transform", (transform.GeneralizedRCNNTransform,), "forward", "normalize", "postprocess"
    ),
    functions(transform, "resize_boxes", "paste_masks_in_image"),
)


@storable("fastanchors.compat.torchvision")
class PaddedResults(NamedTuple):
    """A batch's detections in fixed shapes, best first, in each input image's own pixels.

    Attributes:
        boxes: ``[N, K, 4]``, padded with 0. K is the model's ``detections_per_img``.
        scores: ``[N, K]``, padded with 0.
        labels: ``[N, K]``, padded with -1.
        counts: ``[N]``: how many of each image's K rows are real.
        masks: for a Mask R-CNN, each image's ``[K, 1, H, W]``, padded with 0. Otherwise empty.
            An export with a dynamic batch size has them as one tensor.
    """

    boxes: Tensor
    scores: Tensor
    labels: Tensor
    counts: Tensor
    masks: list[Tensor] | Tensor


class Padded(nn.Module):
    """Wraps an accelerated detector in eval mode, so that it gives :class:`PaddedResults`.

    A call neither waits for the GPU nor copies from the host, so a CUDA graph can hold it.

    Raises:
        TypeError: on a call, if the model is not accelerated, or a customised part needs its lists.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model
        self.training = model.training

    def forward(self, images: Sequence[Tensor]) -> PaddedResults:
        """Detects in ``[C, H, W]`` images with values in [0, 1], which may differ in size."""
        model = self.model
        if not hasattr(model, "padded_results"):
            raise TypeError(f"model must be an accelerated detector, got a {type(model).__name__}")
        if reason := ("it is in training mode" if model.training else model.padding_obstacle()):
            raise TypeError(f"the model cannot give padded results, because {reason}")
        return model.padded_results(images)


def batch_of(images: Sequence[Tensor], steps: Any) -> ImageList:
    """What the transform ``steps`` gives, without copying its mean and deviation from the host."""
    if dynamic.applies(images, steps):
        stacks: Any = [images] if dynamic.is_stack(images) else [image[None] for image in images]
        return dynamic.batch_of([_normalised(stack, steps, 1) for stack in stacks], steps)
    resized = [steps.resize(_normalised(image, steps))[0] for image in images]
    sizes = [(image.shape[1], image.shape[2]) for image in resized]
    return ImageList(steps.batch_images(resized, size_divisible=steps.size_divisible), sizes)


def _normalised(image: Tensor, steps: Any, batch_axes: int = 0) -> Tensor:
    if image.dim() != 3 + batch_axes:
        raise ValueError(f"each image must be [C, H, W], got {list(image.shape[batch_axes:])}")
    if not image.is_floating_point():
        raise TypeError(f"each image must be floating, in [0, 1], got {image.dtype}")
    mean, deviation = _vector(steps.image_mean, image), _vector(steps.image_std, image)
    return (image - mean[:, None, None]) / deviation[:, None, None]


def in_own_pixels(boxes: Tensor, batch: ImageList, images: Sequence[Tensor]) -> Tensor:
    """``[N, K, 4]`` boxes on the resized images, scaled in float32 as torchvision scales them."""
    stacks: Any = [images] if dynamic.is_stack(images) else images
    sizes = [[stack.shape[-2:] for stack in stacks], batch.image_sizes]
    like = boxes.new_empty(0, dtype=torch.float32)
    own, resized = [_vector([s for h, w in each for s in (w, h)], like) for each in sizes]
    return boxes * (own / resized).view(-1, 1, 2).repeat(1, 1, 2)


def padded(found: Detections, batch: ImageList, images: Sequence[Tensor]) -> PaddedResults:
    boxes = in_own_pixels(found.boxes, batch, images)
    return PaddedResults(boxes, found.scores, found.labels, found.counts, [])


def cut(counts: Sequence[int], **fields: Sequence[Tensor] | Tensor) -> list[dict[str, Tensor]]:
    """torchvision's results: each image's real rows."""
    return [
        {name: _own(field[image].narrow(0, 0, count)) for name, field in fields.items()}
        for image, count in enumerate(counts)
    ]


def _own(rows: Tensor) -> Tensor:
    """Autograd would take a write to one image's view for a write to all."""
    return rows.clone() if rows.requires_grad else rows


def _vector(numbers: Any, like: Tensor) -> Tensor:
    if isinstance(numbers, Tensor):
        return numbers.to(like)
    if like.is_cpu and not torch.compiler.is_compiling():
        return like.new_tensor(numbers)
    return torch.stack([like.new_full((), number) for number in numbers])
