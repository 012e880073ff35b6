"""Finds what a call has changed in a module and its surroundings, and undoes it."""

import functools
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from . import surroundings
from .surroundings import Attributes

# Stands for the value of a key that a dictionary does not have.
ABSENT = object()
# Stands for the key of a container that is compared and set as a whole, such as a list.
WHOLE = object()
SCALARS = (bool, int, float, str, bytes, np.generic, torch.dtype, torch.device, type(None))
# Outside the module, larger arrays are data, not counters, and would be slow to copy.
MAX_ARRAY_BYTES = 1 << 16
# There, a larger container is data too, and its items are not searched.
MAX_ITEMS = 1000


@dataclass(eq=False)
class Slot:
    """A place that holds a value: a dictionary's key, or all of a list, set or array."""

    path: str  # as the user would write it, from `self`
    container: Any
    key: Any
    owner: torch.nn.Module | None  # the nearest module that holds it; None in the surroundings

    def get(self) -> Any:
        if self.key is not WHOLE:
            return self.container.get(self.key, ABSENT)
        is_array = isinstance(self.container, np.ndarray)
        return self.container.tobytes() if is_array else tuple(self.container)

    def set(self, value: Any) -> None:
        container = self.container
        if isinstance(container, np.ndarray):
            container[...] = np.frombuffer(value, container.dtype).reshape(container.shape)
        elif self.key is WHOLE:
            container.clear()
            (container.update if isinstance(container, set) else container.extend)(value)
        elif value is ABSENT:
            container.pop(self.key, None)
        else:
            container[self.key] = value

    @property
    def identity(self) -> tuple[int, Any]:
        """A key for this place in any snapshot. Paths outside the module are not unique."""
        container = self.container
        return id(container.holder if isinstance(container, Attributes) else container), self.key

    @property
    def is_stored(self) -> bool:
        """Whether it holds a parameter or a buffer."""
        tables = () if self.owner is None else (self.owner._buffers, self.owner._parameters)
        return any(self.container is table for table in tables)


@dataclass
class Change:
    slot: Slot
    old: Any
    new: Any

    @property
    def only_logs(self) -> bool:
        """Whether it adds to a container outside the module, as hooks that collect values do."""
        grows = self.slot.key is WHOLE and len(self.new) > len(self.old)
        return self.slot.owner is None and (grows or self.old is ABSENT)


class Snapshot:
    """The contents of a module, of the containers and objects in it, and of its surroundings."""

    def __init__(self, module: Any) -> None:
        self._dictionaries: list[tuple[str, Any, Any, dict[Any, Any]]] = []
        self._others: list[tuple[Slot, Any]] = []
        self._watched: list[tuple[str, Any, Any]] = []  # what cannot be put back, with its position
        self._caches: list[tuple[Any, int]] = []  # the functions of `lru_cache`, with their misses
        self._variables: set[tuple[int, Any]] = set()  # Several functions may use one.
        self.tensors: list[torch.Tensor] = []
        # The surroundings come last, since they may hold parts of the module too.
        inside, outside = deque([("self", module, module)]), deque[Any]()
        seen: dict[int, Any] = {}
        while inside or outside:
            path, value, owner = (inside or outside).popleft()
            if not isinstance(value, SCALARS) and id(value) not in seen:
                seen[id(value)] = value
                for found in self._record(path, value, owner):
                    (outside if found[2] is None else inside).append(found)

    def _record(self, path: str, value: Any, owner: Any) -> Iterator[tuple[str, Any, Any]]:
        """Saves and yields what `value` contains. A path ends in "." for attributes."""
        if isinstance(value, dict | Attributes):
            saved = value.copy() if isinstance(value, Attributes) else dict(value)
            self._dictionaries.append((path, value, owner, saved))
            if owner is not None or len(saved) <= MAX_ITEMS:
                yield from ((_child(path, key), x, owner) for key, x in saved.items())
        elif isinstance(value, list | deque | set | tuple):
            if not isinstance(value, tuple):
                self._others.append((Slot(path, value, WHOLE, owner), tuple(value)))
            if owner is not None or len(value) <= MAX_ITEMS:
                yield from ((_child(path, index), x, owner) for index, x in enumerate(value))
        elif isinstance(value, np.ndarray):
            is_data = owner is None and value.nbytes > MAX_ARRAY_BYTES
            if not is_data and not value.dtype.hasobject:
                self._others.append((Slot(path, value, WHOLE, owner), value.tobytes()))
        elif isinstance(value, torch.Tensor) and owner is not None:
            self.tensors.append(value)
        elif isinstance(value, type):
            if surroundings.is_users(value):
                yield f"{value.__name__}.", Attributes(value), None
            yield from ((path, base, None) for base in value.__bases__)
        else:
            yield from self._record_object(path, value, owner)
            yield from self._record_code(path, value)

    def _record_object(self, path: str, value: Any, owner: Any) -> Iterator[tuple[str, Any, Any]]:
        is_users = surroundings.is_users(type(value))
        if isinstance(value, torch.nn.Module):
            for table in (value._parameters, value._buffers, value._modules, vars(value)):
                yield f"{path}.", table, None if owner is None else value
        elif is_plain_object(value) and (
            owner is not None or is_users or isinstance(value, SimpleNamespace)
        ):
            yield f"{path}.", vars(value), owner
        if is_users and hasattr(value, "__slots__"):
            yield f"{path}.", Attributes(value), owner
        if (position := _position(value)) is not None:
            self._watched.append((path, value, position))

    def _record_code(self, path: str, value: Any) -> Iterator[tuple[str, Any, Any]]:
        yield path, type(value), None
        yield from ((name, x, None) for name, x in surroundings.bound_values(path, value))
        if isinstance(value, functools._lru_cache_wrapper):
            self._caches.append((value, value.cache_info().misses))
        if isinstance(value, FunctionType):
            for name, table, key in surroundings.variables(value):
                slot = Slot(f"{value.__name__}'s {name}", table, key, None)
                if slot.identity not in self._variables:
                    self._variables.add(slot.identity)
                    self._others.append((slot, slot.get()))
                    yield slot.path, slot.get(), None

    def changes(self) -> list[Change]:
        found = [Change(slot, old, slot.get()) for slot, old in self._others]
        for path, table, owner, saved in self._dictionaries:
            now = table.copy() if isinstance(table, Attributes) else table
            for key in {**saved, **now} if saved or now else ():  # Most tables of hooks are empty.
                old, new = saved.get(key, ABSENT), now.get(key, ABSENT)
                if old is not new:
                    found.append(Change(Slot(_child(path, key), table, key, owner), old, new))
        return [change for change in found if not same(change.old, change.new)]

    def advanced(self) -> list[str]:
        """Names the iterators that have advanced, and the outside tensors that were written."""
        return [path for path, value, old in self._watched if _position(value) != old]

    def slots_holding(self, value: Any) -> Iterator[Slot]:
        """The keys that held `value` when the snapshot was taken."""
        for path, table, owner, saved in self._dictionaries:
            for key in (key for key, x in saved.items() if x is value):
                yield Slot(_child(path, key), table, key, owner)

    def restore(self) -> None:
        for change in self.changes():
            change.slot.set(change.old)
        for _, table, _, saved in self._dictionaries:
            if isinstance(table, dict) and not same(tuple(table), tuple(saved)):
                for key in saved:  # The order of keys is put back as well.
                    table[key] = table.pop(key)
        for function, misses in self._caches:
            if function.cache_info().misses != misses:  # It may now hold a traced tensor.
                function.cache_clear()


@contextmanager
def restored(module: torch.nn.Module) -> Iterator[None]:
    """Undoes what tracing writes to the module: only parameters and buffers are fake."""
    snapshot, stored = Snapshot(module), set(map(id, module.buffers()))
    plain = (x for x in snapshot.tensors if type(x) is torch.Tensor and id(x) not in stored)
    copies = [(x, version(x), x.detach().clone()) for x in plain]
    try:
        yield
    finally:
        snapshot.restore()
        for x, old, copy in copies:
            if version(x) != old or (x.is_inference() and torch.is_inference_mode_enabled()):
                x.detach().copy_(copy)


def version(x: torch.Tensor) -> int:
    """Counts the writes in place. A tensor made in inference mode does not count them."""
    return 0 if x.is_inference() else x._version


def _position(value: Any) -> Any:
    return version(value) if isinstance(value, torch.Tensor) else surroundings.position(value)


def is_plain_object(value: Any) -> bool:
    """Whether it only holds attributes. Loggers, locks, functions and tensors are left alone."""
    package = str(type(value).__module__).partition(".")[0]
    is_foreign = package != "__main__" and (
        package in sys.stdlib_module_names or package == "torch"
    )
    has_attributes = isinstance(getattr(value, "__dict__", None), dict)
    plain = has_attributes and not is_foreign and not isinstance(value, torch.Tensor)
    return plain or isinstance(value, SimpleNamespace)


def _child(path: str, key: Any) -> str:
    return f"{path}{key}" if path.endswith(".") else f"{path}[{key!r}]"


def same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return isinstance(a, SCALARS) and bool(a == b)
