"""Reads the mesh and shardings off DTensor parameters."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ..errors import Error
from ..spmd.sharding import Sharding, Spec


def is_distributed(tensor: torch.Tensor) -> bool:
    package = sys.modules.get("torch.distributed.tensor")
    return package is not None and isinstance(tensor, package.DTensor)


def mesh_axes(mesh: Any) -> dict[str, int]:
    names = mesh.mesh_dim_names or [f"axis{index}" for index in range(mesh.ndim)]
    return dict(zip(names, mesh.shape, strict=True))


def spec(name: str, tensor: Any) -> Spec:
    for axis, placement in zip(mesh_axes(tensor.device_mesh), tensor.placements, strict=True):
        if placement.is_partial():
            raise Error(f"{name} is a partial value over {axis!r}, which a parameter cannot be")
    return sharding(tensor.placements, tensor.ndim, tensor.device_mesh)


def sharding(placements: Sequence[Any], rank: int, mesh: Any) -> Sharding:
    """The axes of each dimension. Placements may not be partial."""
    dims: list[list[str]] = [[] for _ in range(rank)]
    sizes = mesh_axes(mesh)
    # An axis splits before those that follow it in the mesh, unless its shard is strided: FSDP's
    # divides each tensor-parallel shard. `split_factor` is the number of pieces by then.
    for axis, placement in reversed(list(zip(sizes, placements, strict=True))):
        if not placement.is_replicate():
            later, index, pieces = dims[placement.dim], 0, getattr(placement, "split_factor", 1)
            while pieces > 1:
                if index == len(later) or pieces % sizes[later[index]]:
                    raise Error(
                        f"the placements {placements} interleave shards, which shardc cannot"
                    )
                pieces, index = pieces // sizes[later[index]], index + 1
            later.insert(index, axis)
    return tuple(map(tuple, dims))


def whole(tensor: torch.Tensor) -> torch.Tensor:
    """The whole tensor. For a DTensor, all ranks must call this."""
    return tensor.full_tensor() if is_distributed(tensor) else tensor


@contextmanager
def disguised(tensors: Iterable[torch.Tensor]) -> Iterator[None]:
    """Makes code that tests for a DTensor take its way for a whole tensor. No op may run on them.

    Only their class changes. Other objects in their place would be missing from the code's tables.
    """
    with ExitStack() as stack:
        for x in filter(is_distributed, tensors):
            stack.callback(setattr, x, "__class__", type(x))
            x.__class__ = type("WholeTensor", (torch.Tensor,), {"__slots__": x.__slots__})
        yield


def is_hook(hook: Any) -> bool:
    """Whether a module's hook is one that moves tensors between ranks."""
    return (getattr(hook, "__module__", None) or "").startswith("torch.distributed.")
