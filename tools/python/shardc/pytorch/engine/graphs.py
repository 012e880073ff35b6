"""Builds FX graphs from the listing of `--spmd-export-fx`."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.fx import GraphModule

from .ports import Port


@dataclass(frozen=True)
class SavedValue:
    """A local tensor that the forward graph returns for the backward graph."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    argument: int | None  # the argument that it is, if any; then it takes no memory of its own


@dataclass(frozen=True)
class Graphs:
    """One rank's program. Both graphs take and return plain local tensors, and return a tuple.

        *forward_results, *saved = forward(*forward_arguments)
        backward_results = backward(*saved, *backward_arguments)

    A port belongs to the backward pass if it has the attribute `spmd.backward`. Each kind keeps
    the function's order. Call the graphs with autograd and autocast off. They change no input,
    and their results are contiguous and share no elements with an argument or with each other.
    """

    arguments: tuple[Port, ...]
    results: tuple[Port, ...]
    saved: tuple[SavedValue, ...]
    forward: GraphModule
    backward: GraphModule | None  # None if no result belongs to the backward pass


def build_graphs(text: str, mesh: DeviceMesh, **options: Any) -> Graphs:
    """Plans the module's one function, whose `spmd.mesh` has the axes of `mesh` in their order.

    Each option is a flag of `shardc-opt`, such as `memory_limit="20G"`. All ranks of the mesh must
    call this together, since it may make process groups.
    """
    raise NotImplementedError
