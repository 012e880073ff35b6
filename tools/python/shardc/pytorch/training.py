"""Turns a function that computes a loss into a training step: gradients, clipping and AdamW."""

import functools
import itertools
import operator
from collections.abc import Collection, Hashable, Mapping
from typing import Any, TypeVar

import torch

from ..entry import Entry
from ..errors import Error
from ..spmd.graph import Location
from ..spmd.types import FLOATS
from . import adamw
from .draft import Draft
from .store import Store, Stored

CLIP_EPSILON = 1e-6  # that of torch.nn.utils.clip_grad_norm_

T = TypeVar("T")


def add_training_steps(
    drafts: Mapping[str, Draft], entries: Mapping[str, Entry], store: Store, caller: Location
) -> None:
    """Adds gradients and the update to each entry that has an optimizer."""
    trained = {}
    for name, entry in entries.items():
        if entry.optimizer is not None:
            _check_loss(drafts[name])
            trained[name] = _trained(drafts[name], entry.optimizer)
        elif entry.max_grad_norm is not None or entry.scheduled:
            raise Error("max_grad_norm and scheduled need an optimizer")
    counters = _step_counters(trained, entries, store)
    for name, groups in trained.items():
        _add_step(drafts[name], entries[name], groups, counters, caller)


def loss_among(outputs: Mapping[str, T]) -> T:
    return outputs.get("loss", next(iter(outputs.values())))


def _check_loss(draft: Draft) -> None:
    loss = loss_among(draft.outputs)
    if loss.shape or loss.dtype not in FLOATS:
        raise Error(f"the loss must be a floating-point scalar, not a {loss.type}")


def _step_counters(
    trained: Mapping[str, Collection[Stored]], entries: Mapping[str, Entry], store: Store
) -> dict[Stored, Stored]:
    """AdamW counts each parameter's steps. Those whose counts are always equal share a counter."""
    counters: dict[Stored, Stored] = {}
    shared: dict[Hashable, Stored] = {}
    for stored in itertools.chain(*trained.values()):
        functions = tuple(name for name in trained if stored in trained[name])
        optimizer, *others = {entries[name].optimizer for name in functions}
        if others:
            raise Error(f"{stored.name} has several optimizers, in {' and '.join(functions)}")
        taken = int(optimizer.state.get(stored.tensor, {}).get("step", 0))
        if (taken, functions) not in shared:
            name = f"{stored.name}.step" if shared else "optimizer.step"
            shared[taken, functions] = store.state(name, torch.tensor(taken))
        counters[stored] = shared[taken, functions]
    return counters


def _add_step(
    draft: Draft,
    entry: Entry,
    groups: Mapping[Stored, int],
    counters: Mapping[Stored, Stored],
    caller: Location,
) -> None:
    b, loss = draft.b, loss_among(draft.outputs)
    b.location = Location(caller.file, caller.line, "gradients")
    weights = [draft.read(stored) for stored in groups]
    gradients = list(
        map(b.widen, b.results("gradient", [loss, *weights], [w.type for w in weights]))
    )

    if entry.max_grad_norm is not None:
        b.location = Location(caller.file, caller.line, "clipping")
        squares = (b.reduce("sum", g * g, range(g.rank)) for g in gradients)
        norm = draft.outputs["grad_norm"] = b.apply("sqrt", functools.reduce(operator.add, squares))
        factor = b.apply("min", entry.max_grad_norm / (norm + CLIP_EPSILON), 1)
        gradients = [gradient * factor for gradient in gradients]

    b.location = Location(caller.file, caller.line, "AdamW")
    settings = adamw.settings(draft, entry)
    for (stored, group), gradient in zip(groups.items(), gradients, strict=True):
        state = entry.optimizer.state.get(stored.tensor, {})
        adamw.update(draft, stored, gradient, settings[group], state, counters[stored])


def _trained(draft: Draft, optimizer: Any) -> dict[Stored, int]:
    """Each parameter's group. As in PyTorch, a parameter that gets no gradient is left alone."""
    groups = {}
    for index, group in enumerate(optimizer.param_groups):
        for parameter in group["params"]:
            stored = draft.store.holding(parameter)
            if not stored:
                raise Error("the optimizer has a parameter that is not the module's")
            if stored in groups:
                raise Error(f"the optimizer lists {stored.name} twice, and would update it twice")
            if parameter.requires_grad and stored in draft.differentiated:
                groups[stored] = index
    if not groups:
        raise Error("the loss depends on none of the optimizer's parameters")
    return groups
