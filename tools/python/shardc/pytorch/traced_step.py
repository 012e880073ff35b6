"""Builds any optimizer's update by tracing its own `step`, on a copy of the optimizer.

Whatever a step changes in the optimizer becomes state: tensors, and Python numbers such as a count.
Most optimizers make their state in the first step, so that step is traced apart from the later
ones. The two graphs are then merged into one, which selects only where they differ. For SGD with
momentum, that is the new buffer: the gradient at first, and later `0.9 * buffer + gradient`.
"""

import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from ..errors import Error
from ..spmd.builder import Builder
from ..spmd.graph import Value
from . import attributes, effects, formulas, graph, tensor_numbers
from .attributes import ABSENT
from .draft import Draft
from .formulas import Formula
from .optimizer_contents import Place, contents, copied
from .optimizers import Settings
from .sizes import Sizes, Unsupported
from .store import Stored
from .translate import Translator

# These choose the implementation of PyTorch's optimizers that keeps its counts in tensors.
TRACEABLE = {"foreach": False, "fused": False, "capturable": True}


@dataclass
class Step:
    """The graph takes the parameters, gradients, scheduled values and `before`'s values.

    It returns the parameters and `after`'s values.
    """

    formula: Formula
    before: list[Place]
    after: dict[Place, Any]
    changed: dict[Place, Any]  # what else the step has added, removed or changed; its new value
    optimizer: Any  # as the step leaves it
    parameters: dict[int, Stored]  # by the id of each tensor that `optimizer` has for one


class TracedStep:
    """`schedule` has the settings of each parameter group, or is empty if they are fixed."""

    def __init__(
        self,
        draft: Draft,
        optimizer: Any,
        gradients: Mapping[Stored, Value],
        schedule: Sequence[Settings],
    ) -> None:
        self._draft, self._gradients, self._schedule = draft, gradients, schedule
        self._optimizer, self._name = optimizer, type(optimizer).__name__
        listed = (x for group in optimizer.param_groups for x in group["params"])
        self._parameters = {id(x): stored for x in listed if (stored := draft.store.holding(x))}
        self._scheduled = [x for s in schedule for x in (s.rate, s.momentum) if x]

    def update(self, counter: Stored) -> None:
        """Writes the parameters and the optimizer's state. `counter` is 0 in the first step."""
        b, initial = self._draft.b, contents(self._optimizer, self._parameters)
        first = later = self._trace(self._optimizer, self._parameters, set())
        numbers: set[Place] = set()
        while later.changed:
            if later is not first:
                self._refuse_unless_numbers(
                    later.changed, contents(first.optimizer, first.parameters)
                )
                numbers |= later.changed.keys()
            later = self._trace(first.optimizer, first.parameters, numbers)

        state = {p: self._state(p, x, initial.get(p), counter) for p, x in later.after.items()}
        old = {place: self._draft.read(stored) for place, stored in state.items()}
        new = self._translate(later, state, old)
        if any(place not in initial or place not in state for place in first.changed):
            is_first = b.compare("eq", self._draft.read(counter), 0)
            at_first, merged = self._translate(first, state, old), dict[Any, Value]()
            new = {s: _merge(b, is_first, at_first[s], x, merged) for s, x in new.items()}
        for stored, value in new.items():
            if value is not self._draft.read(stored) or stored in state.values():
                self._draft.write(stored, value)

    def _label(self, place: Place) -> str:
        keys = [key for key in place.keys if key != "state"]
        owner = f"{next(iter(self._gradients)).name}.optimizer"
        return ".".join(map(str, [place.parameter.name if place.parameter else owner, *keys]))

    def _refuse_unless_numbers(self, new: Mapping[Place, Any], old: Mapping[Place, Any]) -> None:
        for place, value in new.items():
            is_scalar = _is_number(value) or (torch.is_tensor(value) and not value.ndim)
            if not is_scalar or not _is_number(old.get(place)):
                raise Error(
                    f"{self._name}.step changes {self._label(place)} after the first step too, and"
                    " that is neither a number nor a tensor of a fixed shape"
                )

    def _state(self, place: Place, example: Tensor, initial: Any, counter: Stored) -> Stored:
        dtype = _example(example, widens=False).dtype
        if _is_number(initial) or (torch.is_tensor(initial) and initial.shape == example.shape):
            initial = torch.as_tensor(initial, dtype=dtype).detach().clone()
        else:
            initial = torch.empty(example.shape, dtype=dtype, device="meta")
        stored = self._draft.store.state(self._label(place), initial)
        stored.counter = counter
        if place.parameter and place.parameter.tensor.shape == example.shape:
            stored.follows = place.parameter
        return stored

    def _translate(
        self, step: Step, state: Mapping[Place, Stored], old: Mapping[Place, Value]
    ) -> dict[Stored, Value]:
        """The new value of each parameter and each piece of state."""
        draft, b, parameters = self._draft, self._draft.b, list(self._parameters.values())
        weights = [b.widen(draft.read(stored)) for stored in parameters]
        if lost := [place for place in step.before if place not in old]:
            raise Error(f"{self._name}.step removes its tensor {self._label(lost[0])}")
        inputs = [*weights, *self._gradients.values(), *(b.cast(x, "f64") for x in self._scheduled)]
        inputs += (old[place] for place in step.before)
        translator = Translator(b, Sizes({}), draft.random, None, False)
        try:
            results = translator.inlined(step.formula, inputs, {}, False)
        except Unsupported as reason:
            raise Error(f"shardc cannot compile {self._name}.step: {reason}") from None
        new = {
            s: x for s, x, was in zip(parameters, results, weights, strict=False) if x is not was
        }
        new = {stored: draft.read(stored) for stored in parameters} | new
        found = dict(zip(step.after, results[len(parameters) :], strict=True))
        numbers = contents(step.optimizer, step.parameters)
        for place, stored in state.items():
            new[stored] = found.get(place) or b.scalar(numbers[place], "f64")
        return {stored: b.cast(x, stored.type.dtype) for stored, x in new.items()}

    def _trace(self, template: Any, parameters: Mapping[int, Stored], numbers: set[Place]) -> Step:
        """One step of a copy of `template`, whose tensors and `numbers` are inputs of the graph."""
        held = contents(template, parameters)
        before = [place for place, x in held.items() if torch.is_tensor(x) or place in numbers]
        stored = list(self._parameters.values())
        examples = [_example(s.tensor, is_state=False) for s in [*stored, *self._gradients]]
        examples += [_example(0.0) for _ in self._scheduled]
        examples += [_example(held[place], widens=template is self._optimizer) for place in before]
        left: dict[str, Any] = {}

        def run(*inputs: Tensor) -> list[Tensor]:
            given = (x.clone() for x in inputs)
            weights = {s: next(given).requires_grad_(s.tensor.requires_grad) for s in stored}
            for s in self._gradients:
                weights[s].grad = next(given)
            scheduled = [next(given) for _ in self._scheduled]
            state = dict(zip(before, given, strict=True))
            optimizer = copied(template, parameters, weights, lambda p, x: state.get(p, x))
            own = {id(x): s for s, x in weights.items()}
            # The copy shares what it cannot look into, such as arrays and the class's globals.
            shared = [type(optimizer), *(x for x in held.values() if not torch.is_tensor(x))]
            resolved = self._step(optimizer, scheduled, attributes.Snapshot(shared))
            now = resolved(contents(optimizer, own))
            now |= {p: _scalar(now[p]) for p in numbers if _is_number(now.get(p))}
            after = {place: x for place, x in now.items() if torch.is_tensor(x)}
            changed = {
                place: now.get(place)
                for place in held | now
                if _differs(state.get(place, held.get(place, ABSENT)), now.get(place, ABSENT))
            }
            left.update(after=after, changed=changed, optimizer=optimizer, parameters=own)
            results = [*resolved(list(weights.values())), *after.values()]
            if len(set(map(graph.memory, results))) < len(results):
                raise Error(f"{self._name}.step keeps two tensors that share memory: clone one")
            return [x.detach() for x in results]

        try:
            return Step(formulas.trace(run, examples, Sizes({})), before, **left)
        except Unsupported as reason:
            if isinstance(cause := reason.__cause__, Error):
                raise cause from None
            frames = cause and traceback.extract_tb(cause.__traceback__)
            place = f"\n  at {(frames and graph.user_line(frames)) or self._name}"
            raise Error(f"{self._name}.step cannot be traced: {reason}{place}") from cause

    def _step(
        self, optimizer: Any, scheduled: Sequence[Tensor], surroundings: attributes.Snapshot
    ) -> Callable[[Any], Any]:
        """Returns a function that follows assignments to `.data`."""
        given, momenta = iter(scheduled), []
        overrides: list[dict[str, Any]] = []
        for index, group in enumerate(optimizer.param_groups):
            overrides.append({key: x for key, x in TRACEABLE.items() if key in group})
            if self._schedule:
                overrides[-1]["lr"] = next(given)
            if self._schedule and self._schedule[index].momentum:
                momenta.append(momentum := next(given))
                betas = (momentum, *group.get("betas", ())[1:])
                overrides[-1] |= {"betas": betas} if "betas" in group else {"momentum": momentum}
        saved = [
            {key: g[key] for key in o}
            for g, o in zip(optimizer.param_groups, overrides, strict=True)
        ]
        for group, values in zip(optimizer.param_groups, overrides, strict=True):
            group.update(values)
        generators = effects.generator_states()
        try:
            with (
                mock.patch.object(torch.compiler, "is_compiling", lambda: True),
                torch.no_grad(),
                effects.DataAccess(trains=False) as data,
                tensor_numbers.traced(momenta),
            ):
                type(optimizer).step(optimizer)
            for change in (c for c in surroundings.changes() if not c.only_logs):
                what = change.slot.path
                what = f"a {type(change.slot.container).__name__}" if change.slot.owner else what
                raise Error(f"{self._name}.step changes {what}, which a trace cannot follow")
        finally:
            surroundings.restore()
        if effects.generator_states() != generators:
            raise Error(f"{self._name}.step draws from Python's or NumPy's random numbers")
        for group, values, old in zip(optimizer.param_groups, overrides, saved, strict=True):
            group.update({key: old[key] for key, x in values.items() if group[key] is x})
        return data.resolved


def _is_number(x: Any) -> bool:
    return isinstance(x, int | float) and not isinstance(x, bool)


def _scalar(number: float) -> Tensor:
    return torch.full((), number, dtype=torch.float64)


def _differs(old: Any, new: Any) -> bool:
    """Whether a graph that takes `old` cannot take `new` in the next step."""
    if torch.is_tensor(old) and torch.is_tensor(new):
        return bool(old.shape != new.shape or (old.ndim and old.dtype != new.dtype))
    return not attributes.same(old, new)


def _example(x: Any, is_state: bool = True, widens: bool = True) -> Tensor:
    """A 16-bit parameter is updated in f32, and scalar state is as exact as Python's numbers."""
    shape, dtype = (x.shape, x.dtype) if torch.is_tensor(x) else ((), torch.float64)
    if dtype.is_floating_point and is_state and not shape:
        dtype = torch.float64
    elif dtype.is_floating_point and widens:
        dtype = torch.promote_types(dtype, torch.float32)
    return torch.empty(shape, dtype=dtype, device="meta")


def _merge(b: Builder, chosen: Value, x: Value, y: Value, known: dict[Any, Value]) -> Value:
    """`where(chosen, x, y)`, with the ops that both have in common done once, after the choice."""
    if x is not y and (x, y) not in known:
        shapes = [
            (v.index, v.op.name, repr(v.op.attributes), v.op.types, [w.type for w in v.op.operands])
            for v in (x, y)
        ]
        if shapes[0] == shapes[1] and x.op.operands:
            pairs = zip(x.op.operands, y.op.operands, strict=True)
            operands = [_merge(b, chosen, *pair, known) for pair in pairs]
            known[x, y] = b.results(x.op.name, operands, x.op.types, **x.op.attributes)[x.index]
        else:
            known[x, y] = b.where(chosen, x, y)
    return known.get((x, y), x)
