"""Floors: one pass of torch over the bytes that a job must read or write."""

import torch
from torch import Tensor

from ..case import Contender, Inputs


def read_pass(inputs: Inputs) -> Contender:
    """Reads each input's tensors."""
    return Contender.over(lambda *read: [each.sum() for each in read], inputs, capturable=True)


def write_pass(results: list[Tensor]) -> Contender:
    """Writes as many bytes as each result has."""
    return Contender.over(torch.ones_like, zip(results), capturable=True)


def copy_pass(inputs: Inputs) -> Contender:
    """Moves as many bytes, read plus written, as each input's tensors hold."""
    words = [sum(tensor.nbytes for tensor in tensors) // 8 for tensors in inputs]
    sources = [torch.zeros(count, device=inputs[0][0].device) for count in words]
    return Contender.over(torch.clone, zip(sources), capturable=True)
