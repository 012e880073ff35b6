"""Converts between the user's tensors, the ranks' local ones, and the IR's shardings."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, distribute_tensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

from ...errors import Error
from ...spmd.sharding import Sharding
from .. import dtensor
from ..engine import Port


def tracing_device(mesh: DeviceMesh) -> torch.device:
    """This rank's device. A machine that lacks it can still trace, on its CPU."""
    devices = torch.get_device_module(mesh.device_type)
    if mesh.device_type == "cpu" or not devices.is_available():
        return torch.device("cpu")
    return torch.device(mesh.device_type, devices.current_device())


def sharding_of(x: torch.Tensor, mesh: DeviceMesh) -> Sharding:
    """A plain tensor is whole."""
    placements = x.placements if isinstance(x, DTensor) else [Replicate()] * mesh.ndim
    return dtensor.sharding(placements, x.ndim, mesh)


def is_whole(placements: Sequence[Placement], mesh: DeviceMesh) -> bool:
    return all(p.is_replicate() or mesh.size(axis) == 1 for axis, p in enumerate(placements))


def local(x: torch.Tensor) -> torch.Tensor:
    """The rank's shard, unseen by autograd."""
    return x._local_tensor if isinstance(x, DTensor) else x


def as_dtensor(shard: torch.Tensor, port: Port, mesh: DeviceMesh) -> DTensor:
    """`DTensor.from_local` would read the shard, which may be a deferred one."""
    strides = torch._prims_common.make_contiguous_strides_for(port.shape)
    meta = TensorMeta(torch.Size(port.shape), strides, port.dtype)
    return DTensor(shard, DTensorSpec(mesh, port.placements, meta), requires_grad=False)


def as_result(shard: torch.Tensor, port: Port, mesh: DeviceMesh) -> torch.Tensor:
    return shard if is_whole(port.placements, mesh) else as_dtensor(shard, port, mesh)


def shard_for(x: torch.Tensor, port: Port, mesh: DeviceMesh) -> torch.Tensor:
    """The shard that a port takes of a tensor that may be placed in any way."""
    if isinstance(x, DTensor):
        return on_mesh(x, mesh).redistribute(mesh, port.placements).to_local()
    if is_whole(port.placements, mesh):
        return x
    return distribute_tensor(x, mesh, port.placements, src_data_rank=None).to_local()


def distributed(x: torch.Tensor, port: Port, mesh: DeviceMesh) -> DTensor:
    """A stored tensor in its place. If it is plain, all ranks get the values of the first."""
    x = x.detach()
    if x.is_meta:
        return as_dtensor(torch.empty(port.local_shape, dtype=x.dtype, device="meta"), port, mesh)
    if isinstance(x, DTensor):
        return on_mesh(x, mesh).redistribute(mesh, port.placements)
    shard = distribute_tensor(x.contiguous(), mesh, port.placements).to_local()
    # A view would keep the whole tensor alive.
    return as_dtensor(shard.clone(memory_format=torch.contiguous_format), port, mesh)


def check_strided_shards(port: Port, mesh: DeviceMesh) -> None:
    for dim in (p.dim for p in port.placements if hasattr(p, "split_factor")):
        axes = (axis for axis, p in enumerate(port.placements) if getattr(p, "dim", None) == dim)
        if port.shape[dim] % math.prod(map(mesh.size, axes)):
            raise Error(
                f"{port.name}: DTensor cannot shard dimension {dim} unevenly over axes that are not"
                " in the mesh's order"
            )


def from_first_rank(x: torch.Tensor, mesh: DeviceMesh) -> torch.Tensor:
    return x if x.is_meta else distribute_tensor(x.detach().contiguous(), mesh).to_local()


def on_mesh(x: Any, mesh: DeviceMesh) -> DTensor:
    """A DTensor of a submesh, such as `mesh["dp"]`, is replicated along the other axes."""
    if x.device_mesh == mesh:
        return x
    names, own = mesh.mesh_dim_names or (), x.device_mesh.mesh_dim_names or ()
    if not own or own != tuple(name for name in names if name in own) or mesh[own] != x.device_mesh:
        raise Error(f"a DTensor lies on {x.device_mesh}, which is not part of the model's {mesh}")
    given = dict(zip(own, x.placements, strict=True))
    placements = [given.get(name, Replicate()) for name in names]
    return DTensor.from_local(x.to_local(), mesh, placements, shape=x.shape, stride=x.stride())


def as_input(x: torch.Tensor, mesh: DeviceMesh) -> torch.Tensor:
    """The tensor on the model's mesh, with any pending reduction finished."""
    if not isinstance(x, DTensor):
        return x
    x = on_mesh(x, mesh)
    if not any(p.is_partial() for p in x.placements):
        return x
    return x.redistribute(mesh, [Replicate() if p.is_partial() else p for p in x.placements])
