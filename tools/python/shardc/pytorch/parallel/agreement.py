"""Checks that the ranks make the same call. Only the first call pays for that."""

import hashlib

import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import is_fake
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from ...errors import Error
from ...export_folder import INCIDENTAL
from .call import ModuleCall
from .plans import Plans

SAMPLES = 64  # of each input
# Each rank may have computed an input by itself, and rounded differently.
FLOAT_TOLERANCE = 0.02


def check(plans: Plans, call: ModuleCall) -> None:
    if any(x.is_meta or is_fake(x) for x in call.stored.values()):
        return
    mesh, text = plans.traced.settings.mesh, plans.program(plans.expected).text
    digest = hashlib.sha256(INCIDENTAL.sub("", text).encode()).digest()
    if _spread(torch.tensor(list(digest[:8])), mesh).any():
        raise Error(
            "the ranks have traced different programs: they need the same model, options and input"
            " shapes"
        )
    for argument in plans.traced.arguments:
        x = call.leaves[argument.source] if isinstance(argument.source, int) else None
        if x is not None and not isinstance(x, DTensor) and not x.is_meta and x.numel():
            # The step is odd, so that the samples do not all fall into one column.
            samples = x.detach().reshape(-1)[:: x.numel() // SAMPLES | 1].float().nan_to_num()
            spread, largest = _spread(samples, mesh), _largest(samples.abs().max(), mesh)
            if (spread > FLOAT_TOLERANCE * largest * x.is_floating_point()).any():
                raise Error(
                    f"input {argument.name} differs between the ranks, but a plain tensor stands"
                    " for a whole one: pass each rank's part as a DTensor, with DTensor.from_local"
                )


def _largest(x: torch.Tensor, mesh: DeviceMesh) -> torch.Tensor:
    x = x.to(mesh.device_type, copy=True)
    for axis in range(mesh.ndim):
        dist.all_reduce(x, dist.ReduceOp.MAX, mesh.get_group(axis))
    return x


def _spread(x: torch.Tensor, mesh: DeviceMesh) -> torch.Tensor:
    """The largest value of each element on any rank, less the smallest."""
    return _largest(torch.stack([x, -x]), mesh).sum(0)
