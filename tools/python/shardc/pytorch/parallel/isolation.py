"""Traces a call that comes in the midst of the user's program, and refuses what it would lose."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm
from torch.utils import _pytree
from torch.utils._python_dispatch import _disable_current_modes

from ...entry import Entry
from ...errors import Error
from ...huggingface import conventions
from .. import autocast, autograd, stand_ins, trace
from ..effects import Effects
from ..fingerprints import Fingerprints, describe
from ..store import Store
from ..tracing import trace_entries
from .call import ModuleCall

GLOBAL_HOOKS = [
    getattr(torch.nn.modules.module, f"_global_{kind}_hooks")
    for kind in ("forward_pre", "forward", "backward_pre", "backward")
]


@dataclass(frozen=True)
class CallEntry(Entry):
    """An entry that autograd differentiates from outside, with no optimizer of its own."""

    has_gradients: bool = False

    @property
    def is_differentiated(self) -> bool:
        return self.has_gradients


def refuse_global_hooks() -> None:
    """PyTorch's own hooks for all modules are those of its profilers, which only watch."""
    for hook in (hook for table in GLOBAL_HOOKS for hook in table.values()):
        if not (getattr(hook, "__module__", None) or "").startswith("torch."):
            raise Error(
                "a parallelized model would not run a hook for all modules: register it on those"
                " that need it"
            )


def refuse_hooked_norms(module: torch.nn.Module) -> None:
    """These hooks compute a weight in Python before each call, and keep it in an attribute."""
    for path, part in module.named_modules():
        for hook in part._forward_pre_hooks.values():
            if isinstance(hook, WeightNorm | SpectralNorm):
                name = "weight_norm" if isinstance(hook, WeightNorm) else "spectral_norm"
                raise Error(
                    f"{path or 'the module'} uses torch.nn.utils.{name}, whose hook a parallelized"
                    f" model cannot run: use torch.nn.utils.parametrizations.{name}"
                )


@contextlib.contextmanager
def apart_from_the_caller(call: ModuleCall) -> Iterator[None]:
    """Keeps the caller's profilers and modes from seeing the trace, and from changing it."""
    with contextlib.ExitStack() as stack:
        for table in GLOBAL_HOOKS:
            stack.enter_context(mock.patch.dict(table, clear=True))
        stack.enter_context(_disable_current_modes())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(call.is_grad_enabled))
        stack.enter_context(autocast.suspended())
        if autograd.has_saved_tensor_hooks():  # as in an outer checkpoint
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x))
        yield


def trace_call(
    module: torch.nn.Module, call: ModuleCall, store: Store, device: torch.device
) -> trace.Trace:
    if call.is_differentiated:
        autograd.refuse_backward_hooks(module.named_modules())
    args, kwargs = _pytree.tree_map_only(
        torch.Tensor,
        lambda x: stand_ins.stand_in(x, device).requires_grad_(x.requires_grad),
        (call.args, call.kwargs),
    )
    if kwargs.get("use_cache") and next(conventions.pretrained_models(module), None):
        kwargs["use_cache"] = False
    entry = CallEntry(args, kwargs, has_gradients=call.is_differentiated)
    traced = trace_entries(module, {"forward": entry}, store, call.casts, device)["forward"]
    _refuse_kept_values(traced.effects)
    return traced


def _refuse_kept_values(effects: Effects) -> None:
    """The model's Python code runs only while it is traced, so nobody would find what it keeps.

    A cache of constants does no harm, nor does a list of the parameters, such as an LSTM has.
    """
    if not effects.changes:
        return
    recording = effects.recording
    # A value has the same fingerprint in two calls if it is computed from constants alone.
    stored = set(filter(None, recording.names.values()))
    one, other = (Fingerprints(recording, call, stored, {}) for call in "ab")

    def varies(x: Any) -> bool:
        return not recording.names.get(recording.nodes.get(id(x))) and one.of(x) != other.of(x)

    for change in effects.changes:
        leaves: list[Any] = []
        describe(change.new, leaves.append)
        if any(map(varies, leaves)) or change.slot.owner is None:
            raise Error(
                f"the model keeps a value in {change.slot.path}, which a parallelized model would"
                " not do: return the value, or copy it into a buffer"
            )
