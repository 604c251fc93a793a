"""The same values, stored in other ways."""

import math

import torch
from torch.utils._pytree import tree_map_only

FLOAT_DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def permuted(tensor, order):
    """Dense, with the axes stored in ``order``."""
    inverse = sorted(range(len(order)), key=order.__getitem__)
    return tensor.permute(order).contiguous().permute(inverse)


def transposed(tensor):
    return permuted(tensor, list(range(tensor.dim()))[::-1])


def channels_last(tensor):
    """The last two axes of a map, or the last of rows, stored right after the batch."""
    axes = list(range(tensor.dim()))
    moved = 2 if tensor.dim() > 3 else 1
    return permuted(tensor, axes[:1] + axes[1:][-moved:] + axes[1:][:-moved])


def _inside(tensor, sizes, window):
    """A window of a larger tensor, whose other values would win any selection."""
    filler = math.inf if tensor.is_floating_point() else 1
    return tensor.new_full(sizes, filler)[window].copy_(tensor)


def gapped(tensor):
    """Every second element along each axis."""
    return _inside(tensor, [2 * n + 1 for n in tensor.shape], (slice(1, None, 2),) * tensor.dim())


def cropped(tensor):
    """Dense rows with a margin around them, as a slice of a wider head has."""
    return _inside(tensor, [n + 2 for n in tensor.shape], (slice(1, -1),) * tensor.dim())


def unaligned(tensor):
    """Contiguous, one element into its storage."""
    return _inside(tensor.flatten(), [tensor.numel() + 1], slice(1, None)).view(tensor.shape)


def needing_grad(tensor):
    return tensor.clone().requires_grad_(tensor.is_floating_point())


LAYOUTS = [transposed, channels_last, gapped, cropped, unaligned]


def map_tensors(function, arguments):
    return tree_map_only(torch.Tensor, function, arguments)


def to_device(arguments, device):
    """Moves the tensors in ``arguments``. Unlike ``Tensor.to``, it keeps strides and offsets."""

    def move(tensor):
        if tensor.device == device:
            return tensor
        storage = tensor.new_empty(0).set_(tensor.untyped_storage()).to(device)
        moved = storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        return moved.requires_grad_(tensor.requires_grad)

    return map_tensors(move, arguments)
