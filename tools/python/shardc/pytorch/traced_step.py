"""Builds any optimizer's update by tracing its own `step`, on a copy of the optimizer.

Whatever a step changes in the optimizer becomes state: tensors, and Python numbers such as a count.
Most optimizers make their state in the first step, so that step is traced apart from the later
ones. The two graphs are then merged into one, which selects only where they differ. For SGD with
momentum, that is the new buffer: the gradient at first, and later `0.9 * buffer + gradient`.
"""

import functools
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
from . import attributes, branch_paths, dtensor, effects, formulas, graph, tensor_numbers
from .attributes import ABSENT
from .draft import Draft
from .formulas import Formula
from .optimizer_copy import Place, Redirected, contents, copied
from .optimizers import Settings
from .sizes import Sizes, Unsupported
from .store import Stored
from .tensor_numbers import is_number, number
from .translate import Translator

# These choose the implementation of PyTorch's optimizers that keeps its counts in tensors.
TRACEABLE = {"foreach": False, "fused": False, "capturable": True}


@dataclass
class Outcome:
    """What a step leaves."""

    optimizer: Any
    weights: dict[Stored, Tensor]
    contents: dict[Place, Any]


@dataclass
class Step:
    """The graph takes the parameters, gradients, scheduled values and `before`'s values.

    It returns the parameters and `after`'s values.
    """

    formula: Formula
    before: list[Place]
    after: dict[Place, Any]
    changed: dict[Place, Any]  # what else the step has added, removed or changed; its new value
    outcome: Outcome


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
        first = later = self._trace(self._optimizer, set())
        left = first.outcome
        numbers: set[Place] = set()
        while later.changed:
            if later is not first:
                self._refuse_unless_numbers(later.changed, left.contents)
                numbers |= later.changed.keys()
            later = self._trace(left.optimizer, numbers)

        initial = {p: initial[p] for p, x in later.after.items() if _can_start(initial.get(p), x)}
        state = {p: self._state(p, x, initial.get(p), counter) for p, x in later.after.items()}
        old = {place: self._draft.read(stored) for place, stored in state.items()}
        new = self._translate(later, state, old)
        if first.changed.keys() - initial.keys():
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
            if not _is_scalar(value) or not _is_plain_number(old.get(place)):
                raise Error(
                    f"{self._name}.step changes {self._label(place)} after the first step too, and"
                    " that is neither a number nor a tensor of a fixed shape"
                )

    def _state(self, place: Place, example: Tensor, initial: Any, counter: Stored) -> Stored:
        dtype = _example(example).dtype
        if initial is not None:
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
        weights = [draft.read(stored) for stored in parameters]
        if lost := [p for p in step.before if p not in old or p not in step.after]:
            raise Error(f"{self._name}.step removes its tensor {self._label(lost[0])}")
        inputs = [*weights, *(b.cast(dx, s.type.dtype) for s, dx in self._gradients.items())]
        inputs += (b.cast(x, "f64") for x in self._scheduled)
        inputs += (old[place] for place in step.before)
        translator = Translator(b, Sizes({}), draft.random, None, False)
        try:
            results = translator.inlined(step.formula, inputs, {}, False)
        except Unsupported as reason:
            raise Error(f"shardc cannot compile {self._name}.step: {reason}") from None
        new = dict(zip(parameters, results, strict=False))
        found = dict(zip(step.after, results[len(parameters) :], strict=True))
        for place, stored in state.items():
            new[stored] = found.get(place) or b.scalar(step.outcome.contents[place], "f64")
        return {stored: b.cast(x, stored.type.dtype) for stored, x in new.items()}

    def _trace(self, template: Any, numbers: set[Place]) -> Step:
        """One step of a copy of `template`, whose tensors and `numbers` are inputs of the graph."""
        held = contents(template, self._parameters)
        before = [place for place, x in held.items() if torch.is_tensor(x) or place in numbers]
        stored = list(self._parameters.values())
        examples = [_example(s.tensor, is_state=False) for s in [*stored, *self._gradients]]
        examples += [_example(0.0) for _ in self._scheduled]
        examples += [_example(held[place]) for place in before]
        left: dict[str, Any] = {}

        def run(*inputs: Tensor) -> list[Tensor]:
            outcome = branch_paths.joined(
                functools.partial(self._follow, template, before, inputs), self._choose
            )
            now = outcome.contents
            now |= {p: _scalar(now[p]) for p in numbers if _is_plain_number(now.get(p))}
            was = held | dict(zip(before, examples[len(examples) - len(before) :], strict=True))
            after = {place: x for place, x in now.items() if torch.is_tensor(x)}
            changed = {
                place: now.get(place)
                for place in was | now
                if _differs(was.get(place, ABSENT), now.get(place, ABSENT))
            }
            left.update(after=after, changed=changed, outcome=outcome)
            return [x.detach() for x in (*outcome.weights.values(), *after.values())]

        try:
            return Step(formulas.trace(run, examples, Sizes({})), before, **left)
        except Unsupported as reason:
            if isinstance(cause := reason.__cause__, Error):
                raise cause from None
            frames = cause and traceback.extract_tb(cause.__traceback__)
            place = f"\n  at {(frames and graph.user_line(frames)) or self._name}"
            raise Error(f"{self._name}.step cannot be traced: {reason}{place}") from cause

    def _follow(
        self,
        template: Any,
        before: Sequence[Place],
        inputs: Sequence[Tensor],
        path: branch_paths.Path,
    ) -> Outcome:
        """Steps a copy of `template` along one path through its branches."""
        held, given = contents(template, self._parameters), (x.clone() for x in inputs)
        weights = {
            s: next(given).requires_grad_(s.tensor.requires_grad) for s in self._parameters.values()
        }
        for stored in self._gradients:
            weights[stored].grad = next(given)
        scheduled = [number(next(given)) for _ in self._scheduled]
        state = {
            p: number(x) if is_number(held[p]) else x for p, x in zip(before, given, strict=True)
        }
        optimizer = copied(template, self._parameters, lambda p, x: state.get(p, x))
        # The copy shares the parameters' attributes, and what it cannot look into, such as arrays
        # and the class's globals.
        shared = [type(optimizer), *(x for x in held.values() if not torch.is_tensor(x))]
        shared += (vars(s.tensor) for s in weights)
        traced = {key: weights[s] for key, s in self._parameters.items()}
        resolved = self._step(optimizer, scheduled, traced, path, attributes.Snapshot(shared))
        now = resolved(contents(optimizer, self._parameters))
        tensors = [x for x in now.values() if torch.is_tensor(x) and not is_number(x)]
        tensors += resolved(list(weights.values()))
        if len(set(map(graph.memory, tensors))) < len(tensors):
            raise Error(f"{self._name}.step keeps two tensors that share memory: clone one")
        # A weight that no path writes stays the same value of the graph.
        new = {
            s: old if resolved(x) is x and not x._version else resolved(x)
            for (s, x), old in zip(weights.items(), inputs, strict=False)
        }
        return Outcome(optimizer, new, now)

    def _choose(self, condition: Tensor, x: Outcome, y: Outcome) -> Outcome:
        """The outcome that is `x` if the condition holds, and else `y`."""

        def chosen(place: Place) -> Any:
            pair = [outcome.contents.get(place, ABSENT) for outcome in (x, y)]
            if attributes.same(*pair):
                return pair[0]
            tensors = [_scalar(z) if _is_plain_number(z) else z for z in pair]
            if not all(map(torch.is_tensor, tensors)) or _differs(*tensors):
                raise Error(
                    f"{self._name}.step leaves {self._label(place)} unlike after the two ways of a"
                    " branch: it must be a number, or a tensor of one shape, after both"
                )
            found = torch.where(condition, *tensors)
            return number(found) if all(map(is_number, pair)) else found

        now = {place: chosen(place) for place in x.contents | y.contents}
        weights = {
            s: w if w is y.weights[s] else torch.where(condition, w, y.weights[s])
            for s, w in x.weights.items()
        }
        return Outcome(copied(x.optimizer, self._parameters, now.get), weights, now)

    def _step(
        self,
        optimizer: Any,
        scheduled: Sequence[Tensor],
        weights: Mapping[int, Tensor],
        path: branch_paths.Path,
        surroundings: attributes.Snapshot,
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
                dtensor.disguised(stored.tensor for stored in self._parameters.values()),
                torch.no_grad(),
                path,
                effects.DataAccess(trains=False) as data,
                tensor_numbers.traced(momenta),
                Redirected(weights, self._draft.store),
            ):
                type(optimizer).step(optimizer)
            for change in (c for c in surroundings.changes() if not c.only_logs):
                what, key = change.slot.path, change.slot.key
                if change.slot.owner:  # Its path starts from a list of ours.
                    kind = type(change.slot.container).__name__
                    what = f"a {kind}" if key is attributes.WHOLE else f"{key!r} outside its state"
                raise Error(f"{self._name}.step changes {what}, which a trace cannot follow")
        finally:
            surroundings.restore()
        if effects.generator_states() != generators:
            raise Error(f"{self._name}.step draws from Python's or NumPy's random numbers")
        for group, values, old in zip(optimizer.param_groups, overrides, saved, strict=True):
            group.update({key: old[key] for key, x in values.items() if group[key] is x})
        return data.resolved


def _is_plain_number(x: Any) -> bool:
    return is_number(x) and not torch.is_tensor(x)


def _is_scalar(x: Any) -> bool:
    return is_number(x) or (torch.is_tensor(x) and not x.ndim)


def _scalar(x: float) -> Tensor:
    return number(torch.full((), x, dtype=torch.float64))


def _can_start(initial: Any, state: Tensor) -> bool:
    """Whether the state can hold what the optimizer has at export, which may be a placeholder."""
    return (
        initial.shape == state.shape
        if torch.is_tensor(initial)
        else (is_number(initial) and not state.ndim)
    )


def _differs(old: Any, new: Any) -> bool:
    """Whether a graph that takes `old` cannot take `new` in the next step."""
    if torch.is_tensor(old) and torch.is_tensor(new):
        return bool(old.shape != new.shape or (old.ndim and old.dtype != new.dtype))
    return not attributes.same(old, new)


def _example(x: Any, is_state: bool = True) -> Tensor:
    """Scalar state is as exact as Python's numbers."""
    shape, dtype = (x.shape, x.dtype) if torch.is_tensor(x) else ((), torch.float64)
    if dtype.is_floating_point and is_state and not shape:
        dtype = torch.float64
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
