"""Padding and scattering, where one call of PyTorch does not do it."""

from collections.abc import Sequence

import torch
from torch import Tensor

__all__ = ["crop_shard", "pad", "pad_shard", "scatter"]

REDUCTIONS = {"product": "prod", "max": "amax", "min": "amin"}


def pad_shard(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Gives a short shard the shape of the largest."""
    edges = [n for dim in reversed(range(x.dim())) for n in (0, shape[dim] - x.shape[dim])]
    return torch.constant_pad_nd(x, edges) if any(edges) else x


def crop_shard(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x[tuple(slice(size) for size in shape)]


def pad(
    x: Tensor, value: Tensor, low: Sequence[int], gaps: Sequence[int], shape: Sequence[int]
) -> Tensor:
    """Element i of a dimension goes to `low + i * (gap + 1)`, if that lies within the shape."""
    taken, places = [], []
    for size, start, gap, end in zip(x.shape, low, gaps, shape, strict=True):
        step = gap + 1
        first = max(0, -(start // step))
        count = max(0, min(size, -((start - end) // step)) - first)
        start += first * step
        taken.append(slice(first, first + count))
        places.append(slice(start, start + count * step, step))
    padded = value.expand(shape).clone(memory_format=torch.contiguous_format)
    padded[tuple(places)] = x[tuple(taken)]
    return padded


def scatter(
    kind: str, x: Tensor, dim: int, index: Tensor, is_in_range: Tensor, updates: Tensor
) -> Tensor:
    """Updates that are out of range go to a spare row."""
    size = x.shape[dim]
    index = torch.where(is_in_range, index, size)
    extended = torch.cat([x, x.narrow(dim, 0, 1)], dim)
    if kind == "set":
        # PyTorch writes in any order. So all updates of one row become the last of them.
        numbers = torch.arange(len(index), device=x.device)
        last = index.new_zeros(size + 1).scatter_reduce(0, index, numbers, "amax")
        extended.index_copy_(dim, index, updates.index_select(dim, last[index]))
    else:
        index = index.reshape(-1, *[1] * (x.dim() - dim - 1)).expand(updates.shape)
        extended.scatter_reduce_(dim, index, updates, REDUCTIONS[kind])
    return extended.narrow(dim, 0, size)
