"""Reads the mesh and shardings off DTensor parameters."""

import sys
from typing import Any

import torch

from ..errors import Error
from ..spmd.sharding import Spec


def is_distributed(tensor: torch.Tensor) -> bool:
    package = sys.modules.get("torch.distributed.tensor")
    return package is not None and isinstance(tensor, package.DTensor)


def mesh_axes(tensor: Any) -> dict[str, int]:
    mesh = tensor.device_mesh
    names = mesh.mesh_dim_names or [f"axis{index}" for index in range(mesh.ndim)]
    return dict(zip(names, mesh.shape, strict=True))


def spec(name: str, tensor: Any) -> Spec:
    dims: list[list[str]] = [[] for _ in tensor.shape]
    placed = zip(mesh_axes(tensor), tensor.placements, strict=True)
    # FSDP's strided shard divides each tensor-parallel shard, so its axis is the minor one.
    for axis, placement in sorted(placed, key=lambda pair: hasattr(pair[1], "split_factor")):
        if placement.is_partial():
            raise Error(f"{name} is a partial value over {axis!r}, which a parameter cannot be")
        if not placement.is_replicate():
            dims[placement.dim].append(axis)
    return dims


def whole(tensor: torch.Tensor) -> torch.Tensor:
    """The whole tensor. For a DTensor, all ranks must call this."""
    return tensor.full_tensor() if is_distributed(tensor) else tensor


def is_hook(hook: Any) -> bool:
    """Whether a module's hook is one that moves tensors between ranks."""
    return (getattr(hook, "__module__", None) or "").startswith("torch.distributed.")
