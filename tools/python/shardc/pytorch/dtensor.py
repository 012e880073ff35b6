"""Reads the mesh and shardings off DTensor parameters, and hides them while a model is traced."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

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
    # FSDP's strided shard cuts what tensor parallelism has left, so its axis is the minor one.
    for axis, placement in sorted(placed, key=lambda pair: hasattr(pair[1], "split_factor")):
        if placement.is_partial():
            raise Error(f"{name} is a partial value over {axis!r}, which a parameter cannot be")
        if not placement.is_replicate():
            dims[placement.dim].append(axis)
    return dims


def whole(tensor: torch.Tensor) -> torch.Tensor:
    """For a DTensor this is a collective."""
    return tensor.full_tensor() if is_distributed(tensor) else tensor


@contextmanager
def undistributed(module: torch.nn.Module) -> Iterator[None]:
    """Swaps each DTensor for a plain tensor of its whole shape, and lifts the hooks that go along.

    The stand-ins have no memory to speak of: tracing reads no values.
    """
    with ExitStack() as stack:
        for part in module.modules():
            for table in (part._parameters, part._buffers):
                stand_ins = {key: _stand_in(x) for key, x in table.items() if is_distributed(x)}
                if stand_ins:
                    stack.enter_context(mock.patch.dict(table, stand_ins))
            for hooks in (part._forward_pre_hooks, part._forward_hooks):
                kept = {key: hook for key, hook in hooks.items() if not _distributes(hook)}
                if len(kept) < len(hooks):
                    stack.enter_context(mock.patch.dict(hooks, kept, clear=True))
        yield


def _distributes(hook: Any) -> bool:
    return (getattr(hook, "__module__", None) or "").startswith("torch.distributed.")


def _stand_in(tensor: Any) -> torch.Tensor:
    plain = torch.empty((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return torch.nn.Parameter(plain, tensor.requires_grad) if is_parameter else plain
