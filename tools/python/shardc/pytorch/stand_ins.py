"""Makes a module on the meta device, or one with DTensors, look like a plain one to the tracer."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch

from . import dtensor


@contextmanager
def plain(module: torch.nn.Module) -> Iterator[None]:
    """Swaps such tensors for whole ones without values, and suspends DTensor's hooks."""
    with ExitStack() as stack:
        for part in module.modules():
            for table in (part._parameters, part._buffers):
                swapped = {key: stand_in(x) for key, x in table.items() if _needs_stand_in(x)}
                if swapped:
                    stack.enter_context(mock.patch.dict(table, swapped))
            for hooks in (part._forward_pre_hooks, part._forward_hooks):
                kept = {key: hook for key, hook in hooks.items() if not dtensor.is_hook(hook)}
                if len(kept) < len(hooks):
                    stack.enter_context(mock.patch.dict(hooks, kept, clear=True))
        yield


def _needs_stand_in(tensor: torch.Tensor | None) -> bool:
    return tensor is not None and (tensor.is_meta or dtensor.is_distributed(tensor))


def stand_in(tensor: torch.Tensor) -> torch.Tensor:
    """An empty tensor, off the meta device so that the model's constants keep their values.

    Tracing touches no element, so its pages are never allocated.
    """
    options = {"dtype": tensor.dtype, "device": "cpu" if tensor.is_meta else tensor.device}
    if isinstance(tensor, torch.nn.Parameter):
        repeated = torch.empty((), **options).expand(tensor.shape)
        return torch.nn.Parameter(repeated, tensor.requires_grad)
    return torch.empty(tensor.shape, **options)
