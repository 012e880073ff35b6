"""A copy of an optimizer that steps traced tensors, and the values that an optimizer holds."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree

from . import attributes
from .store import Store, Stored


@dataclass(frozen=True)
class Place:
    """Where an optimizer holds a value: for one parameter, or for all."""

    parameter: Stored | None
    keys: tuple[Any, ...]


def copied(
    optimizer: Any, parameters: Mapping[int, Stored], leaf: Callable[[Place, Any], Any]
) -> Any:
    """Copies the containers and objects within. Parameters stay.

    `leaf` gives the copy of all else. `copy.deepcopy` would drop an optimizer's own attributes.
    """
    copies: dict[int, Any] = {}

    def visit(x: Any, place: Place) -> Any:
        if id(x) in parameters:
            return x
        if id(x) in copies:
            return copies[id(x)]
        if type(x) in (list, tuple):
            items = (visit(y, Place(place.parameter, (*place.keys, i))) for i, y in enumerate(x))
            return copies.setdefault(id(x), type(x)(items))
        if isinstance(x, dict):
            table = copies[id(x)] = copy.copy(x)
            table.clear()
            for key, y in x.items():
                if id(key) in parameters:
                    table[key] = visit(y, Place(parameters[id(key)], place.keys))
                else:
                    table[key] = visit(y, Place(place.parameter, (*place.keys, key)))
            return table
        if isinstance(x, torch.optim.Optimizer) or (
            attributes.is_plain_object(x) and not callable(x)
        ):
            found = copies[id(x)] = object.__new__(type(x))
            vars(found).update(visit(vars(x), place))
            if isinstance(x, torch.optim.Optimizer):
                vars(found).pop("step", None)  # A scheduler's wrapper would step the original.
            return found
        return leaf(place, x)

    return visit(optimizer, Place(None, ()))


def contents(optimizer: Any, parameters: Mapping[int, Stored]) -> dict[Place, Any]:
    found: dict[Place, Any] = {}
    copied(optimizer, parameters, found.setdefault)
    return {place: x for place, x in found.items() if not callable(x)}


class Redirected(TorchFunctionMode):
    """Hands ops the traced tensor for each parameter, by the parameter's id.

    The code itself keeps the real parameters, and so finds their attributes and their places in
    its sets and tables, by whichever way it reaches them.
    """

    def __init__(self, traced: Mapping[int, Tensor], store: Store) -> None:
        super().__init__()
        self._traced, self._store = traced, store

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = _pytree.tree_map_only(Tensor, self._operand, (args, kwargs or {}))
        return func(*args, **kwargs)

    def _operand(self, x: Tensor) -> Tensor:
        if id(x) not in self._traced and (stored := self._store.holding(x)):
            raise ValueError(f"it uses {stored.name}, but not as one of its parameters")
        return self._traced.get(id(x), x)
