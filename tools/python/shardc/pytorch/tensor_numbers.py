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

# By op, its option that takes only a number, and the argument that the option multiplies.
SCALES = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}
MATH = ("sqrt", "exp", "log", "log1p", "expm1", "pow", "sin", "cos", "floor", "ceil")
# What comparing a positive number with 0 gives.
POSITIVE = {"ne": True, "gt": True, "ge": True, "eq": False, "lt": False, "le": False}


class _Mode(TorchFunctionMode):
    def __init__(self, positive: Sequence[Tensor]) -> None:
        super().__init__()
        self._positive = set(map(id, positive))

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__, dict(kwargs or {})
        if name.startswith("_foreach_"):
            return self._each(getattr(Tensor, name.removeprefix("_foreach_")), args, kwargs)
        if name == "item":
            return args[0].double().reshape(()).clone()
        is_zero = len(args) == 2 and isinstance(args[1], int | float) and args[1] == 0
        if is_zero and id(args[0]) in self._positive and name.strip("_") in POSITIVE:
            return POSITIVE[name.strip("_")]
        scale = SCALES.get(name.strip("_"))
        if scale and isinstance(kwargs.get(scale), Tensor):
            args = (args[0], args[1] * kwargs.pop(scale), *args[2:])
        return func(*args, **kwargs)

    def _each(self, method: Any, args: Any, kwargs: Any) -> list[Tensor]:
        def item(x: Any, index: int) -> Any:
            return x[index] if isinstance(x, list | tuple) else x

        calls = ([item(x, index) for x in args] for index in range(len(args[0])))
        return [self.__torch_function__(method, (), call, kwargs) for call in calls]


def _also_on_tensors(plain: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not any(isinstance(x, Tensor) and not x.ndim for x in args):
            return plain(*args, **kwargs)
        return traced(*(torch.as_tensor(x, dtype=torch.float64) for x in args))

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
