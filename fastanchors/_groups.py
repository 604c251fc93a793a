"""Each row's place within its group, for results that are laid out or capped by group."""

import torch
from torch import Tensor


def places_in_groups(ids: Tensor, onnx_groups: int | None = None) -> Tensor:
    """For each of ``ids`` ``[N, K]``, how many earlier ones of its image are equal.

    ONNX has no stable sort and no search. So ``onnx_groups`` asks for a count of each id from 0 to
    below it instead, which gives 0 for any other id.
    """
    if onnx_groups is not None:
        members = ids[:, None] == torch.arange(onnx_groups, device=ids.device)[:, None]
        # OpenVINO miscomputes a sum that a constant is then taken from, so this subtracts first.
        return (members.cumsum(2) - 1).where(members, 0).sum(1)
    ids, order = ids.sort(dim=1, stable=True)
    places = torch.arange(ids.shape[1], device=ids.device) - torch.searchsorted(ids, ids)
    return torch.empty_like(places).scatter_(1, order, places)
