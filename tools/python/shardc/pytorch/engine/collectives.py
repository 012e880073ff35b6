"""Process groups for the axes of a collective, and what a rank does around the call."""

import itertools
from collections.abc import Sequence
from typing import cast
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

__all__ = ["from_group_order", "permute", "received_row", "to_group_order"]

# Each axis has a stride and a size: a rank's coordinate on it is rank // stride % size.
Axes = Sequence[Sequence[int]]

# The groups made so far, by their ranks. Programs share them, as long as the world lives.
_made: WeakKeyDictionary[dist.ProcessGroup, dict[tuple[int, ...], dist.ProcessGroup]]
_made = WeakKeyDictionary()


class Groups:
    """Here a rank is a place in the mesh, in row-major order, and `processes` has its process.

    Every rank reads the same listing, and so makes its groups in the same order.
    """

    def __init__(self, mesh: DeviceMesh) -> None:
        self._processes: list[int] = mesh.mesh.flatten().tolist()
        self.rank = self._processes.index(dist.get_rank())
        self._backend = dist.get_backend(mesh.get_group(0))
        self._groups = _made.setdefault(cast(dist.ProcessGroup, dist.group.WORLD), {})
        self._of_mesh = {
            tuple(sorted(dist.get_process_group_ranks(group))): group
            for group in mesh.get_all_groups()
        }

    def _members(self, axes: Axes) -> list[int]:
        """The processes of this rank's group, in the order in which the program numbers them."""
        first = self.rank - sum(self.rank // stride % size * stride for stride, size in axes)
        steps = itertools.product(*(range(0, stride * size, stride) for stride, size in axes))
        return [self._processes[first + sum(step)] for step in steps]

    def _group(self, axes: Axes) -> dist.ProcessGroup:
        processes = tuple(sorted(self._members(axes)))
        if processes in self._of_mesh:
            return self._of_mesh[processes]
        if processes not in self._groups:
            # Only the members take part, so the mesh may be a part of the world.
            self._groups[processes] = dist.new_group(
                list(processes), backend=self._backend, use_local_synchronization=True
            )
        return self._groups[processes]

    def name(self, axes: Axes) -> str:
        return self._group(axes).group_name

    def order(self, axes: Axes) -> list[int] | None:
        """The members as the process group numbers them, or None if it does as the program."""
        numbers = {process: number for number, process in enumerate(self._members(axes))}
        order = [numbers[process] for process in dist.get_process_group_ranks(self._group(axes))]
        return None if order == sorted(order) else order

    def peers(self, sources: Sequence[int], axes: Axes) -> tuple[list[int], list[int]]:
        """How many rows this rank receives from each rank of the process group, and sends to it."""
        own = self._members(axes).index(self._processes[self.rank])
        order = self.order(axes) or range(len(sources))
        return [int(sources[own] == i) for i in order], [int(sources[i] == own) for i in order]


def to_group_order(x: Tensor, order: Sequence[int]) -> Tensor:
    blocks = x.chunk(len(order))
    return torch.cat([blocks[member] for member in order]).contiguous()


def from_group_order(x: Tensor, order: Sequence[int]) -> Tensor:
    return to_group_order(x, [order.index(member) for member in range(len(order))])


def permute(row: Tensor, peers: Sequence[Sequence[int]], group: str) -> Tensor:
    received, sent = peers
    launch = torch.ops._c10d_functional.all_to_all_single.default
    return cast(Tensor, launch(row[: sum(sent)], received, sent, group))


def received_row(rows: Tensor) -> Tensor:
    """A rank without a source has received no row."""
    return rows if len(rows) else rows.new_zeros(1, rows.shape[1])
