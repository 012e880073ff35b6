"""Makes a module on the meta device, or one with DTensors, look like a plain one to the tracer."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch

from . import dtensor

# The attribute in which `parallelize` keeps what it knows of a module.
PARALLEL_STATE = "_shardc"


@contextmanager
def plain(module: torch.nn.Module, device: torch.device | None = None) -> Iterator[None]:
    """Swaps such tensors for whole ones without values, and suspends DTensor's hooks and plans.

    With a `device`, all tensors are swapped for ones that lie there.
    """
    made: dict[int, torch.Tensor] = {}  # Tied tensors share their stand-in.
    with ExitStack() as stack:
        for part in module.modules():
            for table in (part._parameters, part._buffers):
                swapped = {
                    key: made.setdefault(id(x), stand_in(x, device))
                    for key, x in table.items()
                    if x is not None and (device or x.is_meta or dtensor.is_distributed(x))
                }
                if swapped:
                    stack.enter_context(mock.patch.dict(table, swapped))
            if state := vars(part).get(PARALLEL_STATE):
                unplanned = {"forward": state.forward, PARALLEL_STATE: None}
                stack.enter_context(mock.patch.dict(vars(part), unplanned))
            for hooks in (part._forward_pre_hooks, part._forward_hooks):
                kept = {key: hook for key, hook in hooks.items() if not dtensor.is_hook(hook)}
                if len(kept) < len(hooks):
                    stack.enter_context(mock.patch.dict(hooks, kept, clear=True))
        yield


def stand_in(tensor: torch.Tensor, device: torch.device | None = None) -> torch.Tensor:
    """An empty tensor, off the meta device so that the model's constants keep their values.

    Tracing touches no element, so its pages are never allocated.
    """
    options = {
        "dtype": tensor.dtype,
        "device": device or ("cpu" if tensor.is_meta else tensor.device),
    }
    if isinstance(tensor, torch.nn.Parameter):
        repeated = torch.empty((), **options).expand(tensor.shape)
        return torch.nn.Parameter(repeated, tensor.requires_grad)
    return torch.empty(tensor.shape, **options)
