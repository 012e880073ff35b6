"""Finds the state that a model's code can reach outside the module.

That is what the user's classes, closures and globals hold, and what hooks and partial functions are
bound to. Installed libraries are not searched.
"""

import dis
import functools
import gc
import inspect
import io
import operator
import pickle
import random
import sys
import sysconfig
from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    f"{Path(__file__).parents[1]}/",
    "<frozen ",
)


class Attributes(MutableMapping[str, Any]):
    """The attributes of what has no writable `__dict__`: a class, a closure's cell, or slots."""

    def __init__(self, holder: Any) -> None:
        self.holder = holder

    def copy(self) -> dict[str, Any]:
        if isinstance(self.holder, type):
            return dict(vars(self.holder))
        found: dict[str, Any] = {}
        for name, member in inspect.getmembers_static(type(self.holder)):
            is_field = inspect.ismemberdescriptor(member) or name == "cell_contents"
            with suppress(AttributeError, ValueError):  # It has no value yet.
                found |= {name: getattr(self.holder, name)} if is_field else {}
        return found

    def __getitem__(self, name: str) -> Any:
        return self.copy()[name]

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self.holder, name, value)

    def __delitem__(self, name: str) -> None:
        delattr(self.holder, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())


def is_users(kind: type) -> bool:
    """Whether the class is defined in the user's own code. A notebook's has no file."""
    module = sys.modules.get(kind.__module__)
    return module is None or kind.__module__ == "__main__" or _is_users_module(module)


def _is_users_module(value: Any) -> bool:
    file = vars(value).get("__file__") if inspect.ismodule(value) else None
    return isinstance(file, str) and not file.startswith(LIBRARY_FOLDERS)


def variables(function: FunctionType) -> Iterator[tuple[str, Any, str]]:
    """The globals and closure variables of a function, each as (name, table, key)."""
    code = function.__code__
    if not code.co_filename.startswith(LIBRARY_FOLDERS):
        names = dict.fromkeys(name for inner in _codes(code) for name in inner.co_names)
        for name in _global_names(code):
            yield name, function.__globals__, name
            if _is_users_module(module := function.__globals__.get(name)):
                yield from ((f"{name}.{x}", vars(module), x) for x in names if x in vars(module))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            yield name, Attributes(cell), "cell_contents"


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _codes(inner)


def _global_names(code: CodeType) -> list[str]:
    """`co_names` also has those of attributes, though `self.step` is not the global `step`."""
    instructions = (x for inner in _codes(code) for x in dis.get_instructions(inner))
    return list(
        dict.fromkeys(x.argval for x in instructions if x.opname.endswith(("_GLOBAL", "_NAME")))
    )


def bound_values(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What a callable or an iterator wraps or is bound to, with names for the user."""
    if isinstance(value, FunctionType):
        yield f"{value.__name__}'s defaults", (value.__defaults__, value.__kwdefaults__)
    elif isinstance(value, MethodType):
        yield type(value.__self__).__name__, value.__self__
        yield path, value.__func__
    elif isinstance(value, functools.partial):
        yield from ((f"{path}.{x}", getattr(value, x)) for x in ("func", "args", "keywords"))
    elif isinstance(value, property):
        yield path, value.fget
    elif _is_iterator(value):
        yield from ((path, x) for x in gc.get_referents(value) if _is_iterator(x))
    if wrapped := inspect.getattr_static(value, "__wrapped__", None):
        yield path, value.__func__ if isinstance(value, staticmethod | classmethod) else wrapped


def position(value: Any) -> Any:
    """How far an iterator or a random number generator has come. It is None for all else."""
    if isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom):
        return pickle.dumps(value)
    if _is_iterator(value):
        numbers = [repr(x) for x in gc.get_referents(value) if isinstance(x, int | float)]
        return repr(value), operator.length_hint(value), numbers
    return None


def _is_iterator(value: Any) -> bool:
    return isinstance(value, Iterator) and not isinstance(value, io.IOBase)
