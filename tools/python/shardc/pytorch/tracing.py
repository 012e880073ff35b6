"""Traces a module's entries, and refuses what the traces could not stand for."""

import itertools
from collections.abc import Mapping

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from .. import progress
from ..entry import Entry
from ..errors import Error
from ..spmd.types import Symbol
from . import attributes, autocast, known_integers, later_calls, stand_ins
from .capture import Capture, capture
from .store import Store, Stored
from .trace import Trace, trace


def refuse_lazy(module: torch.nn.Module) -> None:
    for name, x in itertools.chain(module.named_parameters(), module.named_buffers()):
        if torch.nn.parameter.is_lazy(x):
            raise Error(f"{name} has no shape yet: call the lazy module once before export")


def trace_entries(
    module: torch.nn.Module,
    entries: Mapping[str, Entry],
    store: Store,
    casts: autocast.Casts,
    device: torch.device | None = None,
) -> dict[str, Trace]:
    """Leaves the module as it was. With a `device`, its tensors seem to lie there."""
    try:
        return _trace_entries(module, entries, store, casts, device)
    except Error as error:
        # A module that runs on a device stays in its user's hands, who may change its buffers.
        integers = [] if device else known_integers.find(module)
        if not integers or not isinstance(error.__cause__, GuardOnDataDependentSymNode):
            raise
    with known_integers.as_constants(module, integers):
        return _trace_entries(module, entries, store, casts, device)


def _trace_entries(
    module: torch.nn.Module,
    entries: Mapping[str, Entry],
    store: Store,
    casts: autocast.Casts,
    device: torch.device | None,
) -> dict[str, Trace]:
    with attributes.restored(module), stand_ins.plain(module, device):
        captures, traces, declared = _capture_all(module, entries, casts), {}, dict[str, Symbol]()
        for name, captured in captures.items():
            with progress.step(f"Decomposing {name}"):
                traces[name] = trace(captured, declared)
        # If one function updates a buffer, the others cannot treat it as a constant.
        for traced in traces.values():
            for node in traced.updates:
                stored_tensor(store, traced, node).updated = True
        later_calls.check(module, captures.values(), _changing(store, entries))
    return traces


def _capture_all(
    module: torch.nn.Module, entries: Mapping[str, Entry], casts: autocast.Casts
) -> dict[str, Capture]:
    """Makes buffers of the tensor attributes that turn out to be state, and then starts again."""
    captures = {}
    for name, entry in entries.items():
        with progress.step(f"Tracing {name}"):
            captures[name] = capture(module, entry, casts)
    carried = list(later_calls.carried_tensors(module, [c.effects for c in captures.values()]))
    for owner, name in carried:
        owner.register_buffer(name, vars(owner).pop(name), persistent=False)
    return _capture_all(module, entries, casts) if carried else captures


def _changing(store: Store, entries: Mapping[str, Entry]) -> set[str]:
    """The names of the stored tensors that some function updates or may train."""
    groups = (group for entry in entries.values() for group in entry.param_groups)
    trained = {store.holding(x) for group in groups for x in group["params"] if x.requires_grad}
    return {name for s in store.tensors if s.updated or s in trained for name in s.names}


def stored_tensor(store: Store, traced: Trace, node: torch.fx.Node) -> Stored:
    name = traced.stored[node]
    constant = traced.program.constants.get(name)
    if not isinstance(constant, torch.Tensor | None):
        raise Error(
            f"the model passes a {type(constant).__name__} to an op, which is not supported"
        )
    return store.named(name, constant)
