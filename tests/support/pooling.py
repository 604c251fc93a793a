"""Holds a framework's accelerated pooler to the stock one."""

import copy

import torch

import fastanchors

from . import scenes

STRIDES = [4, 8, 16, 32]
IMAGE = (256, 384)


def boxes(count, seed=0):
    """Of every level. The first few lie exactly between two."""
    rng = scenes.seeded(seed)
    corners = torch.tensor(rng.uniform(-10, 200, (count, 2))).float().round()
    sides = torch.tensor(2 ** (rng.uniform(3, 9.5, (count, 1)) + rng.uniform(-1, 1, (count, 2))))
    sides[:3] = torch.tensor([[112.0], [224], [448]])[:count]
    return torch.cat([corners, corners + sides.float()], 1)


def results(pooler, call, strides=STRIDES):
    """``call(pooler, maps)`` on two images, and its gradients in the maps."""
    rng = scenes.seeded(1)
    maps = [
        scenes.normal(rng, 2, 6, IMAGE[0] // s, IMAGE[1] // s).requires_grad_() for s in strides
    ]
    pooled = call(pooler, maps)
    if not pooled.numel():
        return [pooled]
    grad = scenes.normal(rng, *pooled.shape)
    return [pooled, *torch.autograd.grad(pooled, maps, grad, materialize_grads=True)]


def assert_taken_over(pooler, call, strides=STRIDES):
    expected = results(copy.deepcopy(pooler), call, strides)
    fastanchors.accelerate(pooler)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        actual = results(pooler, call, strides)
    ops = {event.name for event in profile.events()}
    assert "fastanchors::roi_align" in ops and "aten::nonzero" not in ops
    torch.testing.assert_close(actual, expected, atol=5e-5, rtol=1e-5)
