"""A program's arguments and results, in DTensor's terms."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Partial, Placement, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from ...errors import Error
from ...spmd.types import ELEMENT_TYPES

DTYPES: dict[str, torch.dtype] = {key: getattr(torch, name) for key, name in ELEMENT_TYPES.items()}


@dataclass(frozen=True)
class Port:
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]  # of the whole tensor
    placements: tuple[Placement, ...]
    local_shape: tuple[int, ...]  # of this rank's shard, as a DTensor holds it: without padding
    is_backward: bool


def placed(
    shape: Sequence[int], dims: Sequence[Sequence[int]], mesh: DeviceMesh
) -> tuple[list[Placement], tuple[int, ...]]:
    """The placements and this rank's shape, given each dimension's mesh dimensions, major first."""
    coordinates = mesh.get_coordinate()
    assert coordinates is not None
    placements: list[Placement] = [Replicate()] * mesh.ndim
    local_shape = []
    for dim, (size, axes) in enumerate(zip(shape, dims, strict=True)):
        for index, axis in enumerate(axes):
            # DTensor splits in the mesh's order. An axis that is to split later says how many
            # pieces the dimension has by then.
            pieces = math.prod(mesh.size(major) for major in axes[:index] if major > axis)
            placements[axis] = (
                Shard(dim) if pieces == 1 else _StridedShard(dim, split_factor=pieces)
            )
            block = -(-size // mesh.size(axis))
            size = max(0, min(block, size - block * coordinates[axis]))
        local_shape.append(size)
    return placements, tuple(local_shape)


def read_port(port: Mapping[str, Any], mesh: DeviceMesh) -> Port:
    placement = port["placement"]
    if placement is None:
        raise Error(f"{port['name']} is sharded as {port['extent']}, which a DTensor cannot be")
    placements, local_shape = placed(port["shape"], placement["dims"], mesh)
    for axis in placement["pending"]:
        placements[axis] = Partial(placement["reduction"])
    return Port(
        port["name"],
        DTYPES[port["dtype"]],
        tuple(port["shape"]),
        tuple(placements),
        local_shape,
        port["backward"],
    )
