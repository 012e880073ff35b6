"""Runs `torch.export` on an entry, under the conditions that a call of it would have."""

import inspect
import re
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree

from ..entry import Entry
from ..errors import Error
from ..huggingface import conventions, experts
from . import (
    attributes,
    autocast,
    autograd,
    bincount,
    checkpointing,
    ctc,
    effects,
    graph,
    grouped,
    layer_drop,
    statistics,
)
from .attributes import Slot
from .autocast import Casts
from .effects import Effects
from .stand_ins import stand_in

# PyTorch blames the innermost line that is not its own, which is one of this package.
BLAMED_CALL = re.compile(r"The following call raised this error:\n.*\n.*\n")


@dataclass
class Capture:
    entry: Entry
    casts: Casts
    signature: inspect.Signature
    program: ExportedProgram
    effects: Effects


def capture(
    module: torch.nn.Module, entry: Entry, casts: Casts, earlier: Sequence[tuple[Slot, Any]] = ()
) -> Capture:
    """Traces with the attribute values in `earlier`, and leaves the module unchanged."""
    method = getattr(module, entry.method, None)
    if not callable(method):
        raise Error(f"{type(module).__name__} has no method {entry.method!r}")
    if not isinstance(entry.args, tuple | list):
        raise Error(f"the example arguments must be a tuple, not a {type(entry.args).__name__}")
    # A training step has gradients only for the optimizer's parameters.
    tracks_inputs = entry.is_differentiated and entry.optimizer is None
    # Fresh tensors, since one that is given twice would be traced as one input.
    args, kwargs = _pytree.tree_map_only(
        torch.Tensor,
        lambda x: stand_in(x.detach()).requires_grad_(tracks_inputs and x.requires_grad),
        (tuple(entry.args), dict(entry.kwargs)),
    )
    seen = Effects()

    def call(*args: Any, **kwargs: Any) -> Any:
        def plain_call() -> Any:
            with _in_mode(module, entry.training), autocast.switched(casts, True):
                return module._call_impl(*args, **kwargs)

        seen.arguments = args, kwargs
        with mock.patch.object(module, "_compiled_call_impl", None):  # It may call itself.
            return effects.run(module, plain_call, seen, entry.is_differentiated, earlier)

    with attributes.restored(module), _calling(module, entry):
        module._compiled_call_impl = call  # `module(...)` runs this in place of `_call_impl`.
        program = _export(module, args, kwargs, entry)
    return Capture(entry, casts, inspect.signature(method), program, seen)


def _export(module: torch.nn.Module, args: Any, kwargs: Any, entry: Entry) -> ExportedProgram:
    try:
        return torch.export.export(
            module,
            args,
            kwargs,
            dynamic_shapes=entry.dynamic_shapes,
            strict=False,
            prefer_deferred_runtime_asserts_over_guards=True,
        )
    except Error:
        raise
    except Exception as error:
        place = graph.user_line(traceback.extract_tb(error.__traceback__))
        reason = f"{BLAMED_CALL.sub('', str(error))}\n  at {place}" if place else error
        raise Error(f"torch.export cannot trace {entry.method}: {reason}") from error


@contextmanager
def _in_mode(module: torch.nn.Module, training: bool | None) -> Iterator[None]:
    """This is entered within the trace, since a module's own `train` may do more than set flags."""
    if training is None:
        yield
        return
    modes = {part: part.training for part in module.modules()}
    module.train(training)
    yield
    for part, mode in modes.items():
        part.training = mode


@contextmanager
def _calling(module: torch.nn.Module, entry: Entry) -> Iterator[None]:
    with ExitStack() as stack:
        # torch.export prints the whole graph so far when it meets a value that depends on data.
        stack.enter_context(mock.patch("torch.export._trace.print", create=True))
        stack.enter_context(bincount.traceable())
        stack.enter_context(ctc.traceable())
        stack.enter_context(layer_drop.traceable(module))
        stack.enter_context(statistics.made_visible())
        if entry.method != "forward":
            stack.enter_context(_as_forward(module, getattr(module, entry.method)))
        stack.enter_context(grouped.traceable())
        stack.enter_context(experts.traceable_experts(module))
        if entry.is_differentiated:
            stack.enter_context(conventions.plain_activations())
            stack.enter_context(autograd.recording(module))
            stack.enter_context(checkpointing.marking(module))
        # A Hugging Face model returns its cache by default, which is not a tensor.
        configs = (getattr(part, "config", None) for part in module.modules())
        for config in configs:
            if getattr(config, "use_cache", False):
                stack.enter_context(mock.patch.object(config, "use_cache", False))
        yield


def _as_forward(module: torch.nn.Module, method: Any) -> Any:
    """`torch.export` traces only `forward`. The method may in turn call the real one."""
    forward = module.forward

    def call(*args: Any, **kwargs: Any) -> Any:
        with mock.patch.object(module, "forward", forward):
            return method(*args, **kwargs)

    call.__signature__ = inspect.signature(method)  # type: ignore[attr-defined]
    return mock.patch.object(module, "forward", call)
