import torch

from fastanchors import reference

from ...support import rotated, scenes
from ...support.problems import pick
from ...support.raw import RawCall
from .. import draw

OPS = ["box_iou", "_box_iou", "_box_iou_backward"]


def valid_call(rng, name):
    choice, aligned = rotated.any_choice(rng), rng.random() < 0.3
    while name.endswith("backward") and choice["rotation"]:
        choice = rotated.any_choice(rng)
    options = {"frames": draw.frames(rng), "scene": pick(rng, *scenes.SCENES)}
    batch, count = draw.batch(rng), draw.count(rng) % 200
    a, b = (
        draw.boxes(rng, *pick(rng, batch, batch, []), size, rotation=choice["rotation"], **options)
        for size in (count, count if aligned else draw.count(rng) % 200)
    )
    arguments = {"a": a, "b": b, "aligned": aligned} | choice
    if not name.endswith("backward"):
        return RawCall(name, arguments)
    del arguments["rotation"]
    images = (a if a.dim() == 3 else b).shape[:-2]
    grad = scenes.normal(rng, *images, count, *([] if aligned else [b.shape[-2]]))
    return RawCall(name, {"grad": draw.stored(rng, grad), "of_b": rng.random() < 0.5} | arguments)


def gradient(grad, of_b, a, b, **options):
    """The op leaves the runs of 64 other rows unsummed, and the images too."""
    dtype = torch.float64 if torch.float64 in (grad.dtype, a.dtype, b.dtype) else torch.float32
    images = (a if a.dim() == 3 else b).shape[:-2] or (1,)
    both = [x.to(dtype).expand(*images, *x.shape[-2:]).clone() for x in (a, b)]
    own, others = both[of_b].requires_grad_(), both[not of_b]
    result = reference.box_iou(*both, frames=a.shape[-1] // 4, **options)
    grad = grad.to(dtype).reshape(result.shape)
    if options["aligned"]:
        return torch.autograd.grad(result, own, grad)[0][:, None]
    runs = torch.arange(others.shape[1]) // 64
    found = own.new_zeros(*images, len(runs.unique()), *own.shape[1:])
    for run in runs.unique():
        part = grad.where((runs[:, None] if of_b else runs) == run, 0)
        found[:, run] = torch.autograd.grad(result, own, part, retain_graph=True)[0]
    return found
