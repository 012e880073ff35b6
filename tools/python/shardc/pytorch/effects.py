"""Honours or refuses what a traced call does besides returning its results.

`torch.export` sees tensor ops only. A tensor that the call rebinds, or assigns through `.data`,
becomes a write in place here, and so state. Any other change to an attribute is left for
`later_calls`, which refuses it if it matters.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree

from ..errors import Error
from . import autograd, graph
from .attributes import Change, Slot, Snapshot, version
from .fingerprints import Recording


@dataclass
class Effects:
    """What one traced call has done."""

    changes: list[Change] = field(default_factory=list)  # the changes that have not become state
    advanced: list[str] = field(default_factory=list)  # what it changed, and no snapshot can undo
    arguments: Any = None  # its `args` and `kwargs`
    results: Any = None  # what it returned, and the stored tensors after it
    recording: Recording = field(init=False)


def run(
    module: torch.nn.Module,
    call: Callable[[], Any],
    effects: Effects,
    trains: bool,
    earlier: Sequence[tuple[Slot, Any]],
) -> Any:
    """Makes `call` within a trace, after giving the slots the values of an `earlier` call."""
    stored = dict(module.named_parameters(remove_duplicate=False)) | dict(module.named_buffers())
    for slot, value in earlier:
        slot.set(value)
    snapshot, generators = Snapshot(module), generator_states()
    versions = {id(x): version(x) for x in stored.values()}
    # torch.export's own hook would copy the root's rebound buffers once more, and in any order.
    hooks = torch.nn.modules.module._global_buffer_registration_hooks
    foreign = {key: h for key, h in hooks.items() if not h.__module__.startswith("torch.")}
    with mock.patch.dict(hooks, foreign, clear=True), DataAccess(trains) as data:
        outputs = call()
    if generator_states() != generators:
        raise Error(
            "the model draws from Python's or NumPy's random numbers, which export would fix at"
            " one value: use torch.rand"
        )
    effects.advanced = snapshot.advanced()
    if trains and data.is_used:
        autograd.refuse_stale_reads(outputs)
    outputs = data.resolved(outputs)
    data.rebind_attributes(snapshot)

    changes = snapshot.changes()
    writes = [
        c for c in changes if c.slot.is_stored and id(c.old) in versions and fits(c.old, c.new)
    ]
    if writes:
        _check_writes_are_private(writes, snapshot, stored, versions)
        outputs = _write(writes, outputs)
    effects.changes = [change for change in changes if all(change is not w for w in writes)]
    effects.results = (outputs, stored)
    effects.recording = Recording(stored, (outputs, [change.new for change in effects.changes]))
    for change in changes:  # torch.export expects the module to have the tensors that it gave it.
        change.slot.set(change.old)
    return outputs


def fits(old: Any, new: Any) -> bool:
    """Whether the new value is a tensor that the old one could hold."""
    if not isinstance(old, torch.Tensor) or not isinstance(new, torch.Tensor):
        return False
    is_fixed = all(isinstance(size, int) for size in new.shape)
    return is_fixed and (old.shape, old.dtype) == (new.shape, new.dtype)


def generator_states() -> Any:
    _, key, *position = np.random.get_state(legacy=True)
    return random.getstate(), np.asarray(key).tobytes(), position


def _check_writes_are_private(
    writes: Sequence[Change], snapshot: Snapshot, stored: dict[str, Any], versions: dict[int, int]
) -> None:
    """Refuses a rebinding that ties or unties two tensors: state is one under all its names."""
    final = {id(x): x for x in stored.values()} | {id(w.old): w.new for w in writes}
    changed_in_place = {id(x) for x in stored.values() if version(x) != versions[id(x)]}
    for write in writes:
        for slot in snapshot.slots_holding(write.old):
            if slot.is_stored and slot.get() is not write.new:
                raise Error(f"the model rebinds {write.slot.path}, which is tied to {slot.path}")
        sharing = {key for key, x in final.items() if graph.memory(x) == graph.memory(write.new)}
        if len(sharing) > 1 and sharing & changed_in_place:
            raise Error(
                f"the model binds {write.slot.path} to a tensor that it also changes in place:"
                " assign a clone"
            )


def _write(writes: Sequence[Change], outputs: Any) -> Any:
    """Copies each new value into the old tensor. Returns outputs unaffected by the copies."""
    overwritten = {graph.memory(write.old) for write in writes}

    def saved(x: torch.Tensor) -> torch.Tensor:
        return x.clone() if graph.memory(x) in overwritten else x

    outputs = _pytree.tree_map_only(torch.Tensor, saved, outputs)
    for old, new in {id(w.old): (w.old, saved(w.new.detach())) for w in writes}.values():
        (old.detach() if old.requires_grad else old).copy_(new)
    return outputs


class DataAccess(TorchFunctionMode):
    """Shows the tracer what goes through `.data`.

    Reading it is `detach`. After `x.data = y`, each use of `x` takes `y`, while earlier views of
    `x` keep the old memory, as they do in PyTorch.
    """

    def __init__(self, trains: bool) -> None:
        super().__init__()
        self._trains = trains
        self._assigned: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # x and y, by x's id
        self.is_used = False

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__self__", None) is not torch.Tensor.data:
            args, kwargs = self.resolved((args, kwargs))
            return func(*args, **kwargs or {})
        self.is_used = True
        data = self.resolved(args[-1]).detach()
        if func.__name__ == "__get__":
            return data
        if self._trains and args[0].requires_grad:
            raise Error(
                f"{graph.user_line()}: assigning to .data changes a tensor that has a gradient,"
                " unseen by autograd: write x + (y - x).detach()"
            )
        torch.autograd.graph.increment_version(args[0])
        self._assigned[id(args[0])] = args[0], data
        return None

    def resolved(self, tree: Any) -> Any:
        if not self._assigned:
            return tree
        return _pytree.tree_map_only(
            torch.Tensor, lambda x: self._assigned.get(id(x), (x, x))[1], tree
        )

    def rebind_attributes(self, snapshot: Snapshot) -> None:
        """Turns the assignments into new values of the attributes that hold their targets."""
        for change in snapshot.changes() if self._assigned else ():
            change.slot.set(self.resolved(change.new))
        for target, data in self._assigned.values():
            slots = list(snapshot.slots_holding(target))
            for slot in slots:
                if slot.get() is target:
                    slot.set(data)
            if not slots and _outlives_the_call(target):
                raise Error("the model assigns to .data of an input or a global: make it a buffer")


def _outlives_the_call(x: torch.Tensor) -> bool:
    slot = get_proxy_slot(x, get_proxy_mode().tracer, None)
    return slot is None or slot.proxy.node.op != "call_function"
