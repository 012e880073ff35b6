"""Turns a function that computes a loss into a training step: gradients, clipping and update."""

import functools
import itertools
import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeVar

import torch

from ..entry import Entry
from ..errors import Error
from ..spmd.graph import Location, Value
from ..spmd.types import FLOATS
from . import adamw, optimizers
from .draft import Draft
from .store import Store, Stored
from .traced_step import TracedStep

CLIP_EPSILON = 1e-6  # that of torch.nn.utils.clip_grad_norm_

T = TypeVar("T")


def add_training_steps(
    drafts: Mapping[str, Draft], entries: Mapping[str, Entry], store: Store, caller: Location
) -> None:
    """Adds gradients and the update to each entry that has an optimizer."""
    trained: dict[str, dict[Stored, Any]] = {}
    for name, entry in entries.items():
        if entry.optimizer is not None:
            _check_loss(drafts[name])
            trained[name] = _trained(drafts[name], entry)
        elif entry.max_grad_norm is not None or entry.scheduled:
            raise Error("max_grad_norm and scheduled need an optimizer")
    counters = _step_counters(trained, store)
    for name, owners in trained.items():
        draft, entry = drafts[name], entries[name]
        gradients = _gradients(draft, entry, list(owners), caller)
        draft.b.location = Location(caller.file, caller.line, "schedule")
        settings = {id(s.group): s for s in optimizers.settings(draft, entry)}
        for optimizer in entry.optimizers:
            draft.b.location = Location(caller.file, caller.line, type(optimizer).__name__)
            own = {stored: dx for stored, dx in gradients.items() if owners[stored] is optimizer}
            groups = [settings[id(group)] for group in optimizer.param_groups]
            _update(draft, entry, optimizer, own, groups, counters)
        for counter in dict.fromkeys(counters[stored] for stored in owners):
            draft.write(counter, draft.read(counter) + 1)


def loss_among(outputs: Mapping[str, T]) -> T:
    return outputs.get("loss", next(iter(outputs.values())))


def _check_loss(draft: Draft) -> None:
    loss = loss_among(draft.outputs)
    if loss.shape or loss.dtype not in FLOATS:
        raise Error(f"the loss must be a floating-point scalar, not a {loss.type}")


def _step_counters(
    trained: Mapping[str, Mapping[Stored, Any]], store: Store
) -> dict[Stored, Stored]:
    """Counts each parameter's steps. Those whose counts are always equal share a counter.

    Adam goes on from the steps that it has taken. A traced optimizer keeps its own count, if it
    needs one, and the counter only tells it whether a step is the first since export.
    """
    counters: dict[Stored, Stored] = {}
    shared: dict[Hashable, Stored] = {}
    # A traced optimizer may have only some of its state yet. Weights with a counter must have all.
    all_adam = all(adamw.is_adam(x) for owners in trained.values() for x in owners.values())
    for stored in itertools.chain(*trained.values()):
        functions = tuple(name for name in trained if stored in trained[name])
        optimizer, *others = {trained[name][stored] for name in functions}
        if others:
            raise Error(f"{stored.name} has several optimizers, in {' and '.join(functions)}")
        is_adam = adamw.is_adam(optimizer)
        taken = int(optimizer.state.get(stored.tensor, {}).get("step", 0)) if is_adam else 0
        if (taken, functions) not in shared:
            own = f"{stored.name}.{'step' if is_adam else 'steps_since_export'}"
            name = own if shared else "optimizer.step"
            start = torch.tensor(taken, device="cpu" if taken or all_adam else "meta")
            shared[taken, functions] = store.state(name, start)
        counters[stored] = shared[taken, functions]
    return counters


def _gradients(
    draft: Draft, entry: Entry, trained: Sequence[Stored], caller: Location
) -> dict[Stored, Value]:
    b, loss = draft.b, loss_among(draft.outputs)
    b.location = Location(caller.file, caller.line, "gradients")
    weights = [draft.read(stored) for stored in trained]
    gradients = list(
        map(b.widen, b.results("gradient", [loss, *weights], [w.type for w in weights]))
    )

    if entry.max_grad_norm is not None:
        b.location = Location(caller.file, caller.line, "clipping")
        squares = (b.reduce("sum", g * g, range(g.rank)) for g in gradients)
        norm = draft.outputs["grad_norm"] = b.apply("sqrt", functools.reduce(operator.add, squares))
        factor = b.apply("min", entry.max_grad_norm / (norm + CLIP_EPSILON), 1)
        gradients = [gradient * factor for gradient in gradients]
    return dict(zip(trained, gradients, strict=True))


def _update(
    draft: Draft,
    entry: Entry,
    optimizer: Any,
    gradients: Mapping[Stored, Value],
    groups: Sequence[optimizers.Settings],
    counters: Mapping[Stored, Stored],
) -> None:
    if adamw.is_adam(optimizer):
        for settings in groups:
            for stored in map(draft.store.holding, settings.group["params"]):
                if stored and stored in gradients:
                    state = optimizer.state.get(stored.tensor, {})
                    adamw.update(
                        draft, stored, gradients[stored], settings, state, counters[stored]
                    )
    elif gradients:
        counter, *others = {counters[stored] for stored in gradients}
        if others:
            raise Error(
                f"functions that share a {type(optimizer).__name__} must train the same parameters"
            )
        TracedStep(draft, optimizer, gradients, groups if entry.scheduled else []).update(counter)


def _trained(draft: Draft, entry: Entry) -> dict[Stored, Any]:
    """Each parameter's optimizer. As in PyTorch, one that gets no gradient is left alone."""
    owners = {}
    for optimizer in entry.optimizers:
        for parameter in (x for group in optimizer.param_groups for x in group["params"]):
            stored = draft.store.holding(parameter)
            if not stored:
                raise Error("the optimizer has a parameter that is not the module's")
            if stored in owners:
                raise Error(f"the optimizer lists {stored.name} twice, and would update it twice")
            if parameter.requires_grad and stored in draft.differentiated:
                if parameter.is_complex():
                    raise Error(f"{stored.name} is complex: train torch.view_as_real of it instead")
                owners[stored] = optimizer
    if not owners:
        raise Error("the loss depends on none of the optimizer's parameters")
    return owners
