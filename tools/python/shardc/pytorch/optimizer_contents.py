"""Lists and replaces the values that an optimizer holds, wherever it keeps them."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import attributes
from .store import Stored


@dataclass(frozen=True)
class Place:
    """Where an optimizer holds a value: for one parameter, or for all."""

    parameter: Stored | None
    keys: tuple[Any, ...]


def copied(
    optimizer: Any,
    parameters: Mapping[int, Stored],
    weights: Mapping[Stored, Tensor],
    leaf: Callable[[Place, Any], Any],
) -> Any:
    """Copies the containers and objects within, with `weights` for the parameters.

    `leaf` gives the copy of all else. `copy.deepcopy` would drop an optimizer's own attributes.
    """
    copies: dict[int, Any] = {}

    def visit(x: Any, place: Place) -> Any:
        if id(x) in parameters:
            return weights.get(parameters[id(x)], x)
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
                    table[visit(key, place)] = visit(y, Place(parameters[id(key)], place.keys))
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
    copied(optimizer, parameters, {}, found.setdefault)
    return {place: x for place, x in found.items() if not callable(x)}
