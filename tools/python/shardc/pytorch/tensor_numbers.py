"""Lets code that computes with Python numbers be traced on f64 scalar tensors in their place.

An optimizer reads its step count or a norm with `.item()`, passes it through `math` and `max`, and
hands it back as `alpha=`. Each of those would fix the number at the value that it had in the trace.
"""

import builtins
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree

# By op, its option that takes only a number and scales the second operand, and its operand count.
SCALES = {
    "add": ("alpha", 2),
    "sub": ("alpha", 2),
    "addcmul": ("value", 3),
    "addcdiv": ("value", 3),
}
# The `_foreach_` ops whose method on one tensor has another name.
METHODS = {"maximum_": "clamp_min_", "minimum_": "clamp_max_"}
MATH = ("sqrt", "exp", "log", "log1p", "expm1", "pow", "sin", "cos", "floor", "ceil")
# What comparing a positive number with 0 gives.
POSITIVE = {"ne": True, "gt": True, "ge": True, "eq": False, "lt": False, "le": False}


def number(x: Tensor) -> Tensor:
    """Marks a scalar as standing for a Python number, which `+=` replaces and does not change."""
    vars(x)["is_python_number"] = True
    return x


def is_number(x: Any) -> bool:
    """Whether it is a Python number, or stands for one."""
    is_plain = isinstance(x, int | float) and not isinstance(x, bool)
    return is_plain or (isinstance(x, Tensor) and "is_python_number" in vars(x))


class _Mode(TorchFunctionMode):
    def __init__(self, positive: Sequence[Tensor]) -> None:
        super().__init__()
        self._positive = set(map(id, positive))
        self._computed: dict[Any, tuple[Any, Any]] = {}  # with the arguments, to keep their ids

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__, dict(kwargs or {})
        if name.startswith("_foreach_"):
            return self._each(name.removeprefix("_foreach_"), args, kwargs)
        if name == "item":
            return number(args[0].double().reshape(()).clone())
        is_zero = len(args) == 2 and isinstance(args[1], int | float) and args[1] == 0
        if is_zero and id(args[0]) in self._positive and name.strip("_") in POSITIVE:
            return POSITIVE[name.strip("_")]
        leaves = _pytree.tree_leaves((args, kwargs))
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        # Equal arithmetic gives one tensor, so a condition that is asked again is no new branch.
        key = None
        if tensors and all(map(is_number, tensors)) and hasattr(Tensor, name):
            key = func, *kwargs, *(id(x) if isinstance(x, Tensor) else repr(x) for x in leaves)
        if key in self._computed:
            return self._computed[key][0]
        if tensors and is_number(tensors[0]) and name not in ("__get__", "__bool__"):
            args = [x.clone() if x is tensors[0] else x for x in args]
        args, kwargs = _accepted(name.strip("_"), list(args), kwargs)
        result = func(*args, **kwargs)
        if key and isinstance(result, Tensor) and not result.ndim:
            self._computed[key] = number(result), leaves
        return result

    def _each(self, name: str, args: Any, kwargs: Any) -> list[Tensor]:
        def item(x: Any, index: int) -> Any:
            return x[index] if isinstance(x, list | tuple) or getattr(x, "ndim", 0) > 0 else x

        method = getattr(Tensor, METHODS.get(name, name))
        scale, count = SCALES.get(name.strip("_"), ("", len(args)))
        if len(args) > count:
            args, kwargs = args[:count], kwargs | {scale: args[count]}
        return [
            self.__torch_function__(
                method, (), [item(x, i) for x in args], {k: item(x, i) for k, x in kwargs.items()}
            )
            for i in range(len(args[0]))
        ]


def _accepted(name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """The arguments in a form that the op takes, although some are f64 scalars."""
    if name == "lerp":  # It promotes no type.
        return _pytree.tree_map_only(Tensor, lambda x: x.to(args[0].dtype), (args, kwargs))
    scale, count = SCALES.get(name, ("", len(args)))
    if len(args) > count:  # Older code writes `x.add_(alpha, y)`.
        kwargs[scale] = args.pop(1)
    if isinstance(kwargs.get(scale), Tensor):
        args[1] = args[1] * kwargs.pop(scale)
    return args, kwargs


def _also_on_tensors(plain: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not any(isinstance(x, Tensor) and not x.ndim for x in args):
            return plain(*args, **kwargs)
        return number(traced(*(torch.as_tensor(x, dtype=torch.float64) for x in args)))

    return call


def _folded(combine: Callable[..., Any], *args: Tensor) -> Tensor:
    return functools.reduce(combine, args)


@contextmanager
def traced(positive: Sequence[Tensor]) -> Iterator[None]:
    """Code may branch on whether one of the `positive` tensors is zero."""
    twins = [(math, name, getattr(torch, name)) for name in MATH]
    twins += [
        (builtins, "max", functools.partial(_folded, torch.maximum)),
        (builtins, "min", functools.partial(_folded, torch.minimum)),
    ]
    with ExitStack() as stack:
        for module, name, twin in twins:
            both = _also_on_tensors(getattr(module, name), twin)
            stack.enter_context(mock.patch.object(module, name, both))
        stack.enter_context(_Mode(positive))
        yield
