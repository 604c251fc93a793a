import torch

import fastanchors
from fastanchors._ops.roi_align import in_torch

from ...support import scenes
from ...support.problems import maybe, pick
from ...support.raw import RawCall, raw_call
from .. import draw

OPS = ["roi_align", "_roi_align", "_roi_align_backward"]


def valid_call(rng, name):
    images, channels = int(rng.integers(1, 4)), pick(rng, 1, 2, 3, 9, 32, 37)
    frames, depth = draw.frames(rng), int(rng.integers(1, 4))
    shared = [images, channels, *pick(rng, [frames], [frames] if frames > 1 else [])]
    sides = rng.integers(1, 14, (depth, 2)).tolist()
    numbered = rng.random() < 0.4
    shape = [*([] if numbered else [images]), int(rng.integers(1, 5))]
    corners = scenes.normal(rng, *shape, frames, 2, 2, scale=pick(rng, 3, 10, 30))
    corners = pick(rng, corners, corners.round()) + 10
    corners = corners if rng.random() < 0.2 else corners.sort(-2).values
    rule = fastanchors.LevelRule(
        pick(rng, 4, 16, 40),
        rng.integers(4),
        maybe(rng, 0.5, 1),
        pick(rng, 0, 0.1),
        pick(rng, 0, 0.3),
    )
    size = rng.integers(1, 6, 2).tolist()
    call = raw_call(
        fastanchors.roi_align,
        [draw.stored(rng, scenes.normal(rng, *shared, *side)) for side in sides],
        draw.stored(rng, corners.flatten(-3)),
        size,
        [pick(rng, 2, 3) * 2**level for level in range(depth)],
        counts=None if numbered else maybe(rng, 0.5, torch.tensor(rng.integers(-1, 6, images))),
        images=torch.tensor(rng.integers(-1, images + 1, shape)) if numbered else None,
        levels=torch.tensor(rng.integers(-1, 4, shape)) if rng.random() < 0.2 else rule,
        sampling_ratio=pick(rng, 0, 0, 1, 2, 3),
        aligned=rng.random() < 0.5,
    )
    if not name.endswith("backward"):
        return RawCall(name, call.arguments)
    grad = scenes.normal(rng, torch.Size(shape).numel(), channels, frames, *size)
    own = {
        "grad": draw.stored(rng, grad),
        "sizes": [images, *[side for pair in sides for side in pair]],
        "channels_last": rng.random() < 0.5,
    }
    return RawCall(name, own | dict(list(call.arguments.items())[3:]))


def answer(call):
    return (_backward if call.name.endswith("backward") else in_torch)(**call.arguments)


def _backward(grad, sizes, channels_last, boxes, **given):
    dtype = torch.float64 if torch.float64 in (grad.dtype, boxes.dtype) else torch.float32
    maps = [
        torch.zeros(sizes[0], *grad.shape[1:3], *sides, dtype=dtype, requires_grad=True)
        for sides in zip(sizes[1::2], sizes[2::2])
    ]
    pooled = in_torch(maps, *grad.shape[3:], boxes=boxes, **given)
    gradients = maps
    if pooled.requires_grad:
        grad = grad.to(dtype).reshape(pooled.shape)
        gradients = torch.autograd.grad(pooled, maps, grad, materialize_grads=True)
    return torch.cat(
        [(x.movedim(1, -1) if channels_last else x).flatten() for x in gradients]
    ).detach()
