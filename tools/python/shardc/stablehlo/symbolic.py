"""Tells the importer of the sizes of `jax.export.symbolic_shape`, and of their bounds."""

import bisect
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.export import SymbolicScope, is_symbolic_dim, symbolic_shape
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from ..errors import Error

_TOO_LARGE = 2**31 - 1
_RELATIONS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq}


def _is_certain(relation: Callable[[Any, Any], Any], left: Any, right: Any) -> bool:
    try:
        return bool(relation(left, right))
    except jax.errors.InconclusiveDimensionOperation:
        return False


def _bounds(name: str, scope: Any) -> tuple[int, int]:
    (size,), numbers = symbolic_shape(name, scope=scope), range(_TOO_LARGE)
    low = bisect.bisect(numbers, False, key=lambda n: not _is_certain(operator.ge, size, n)) - 1
    high = bisect.bisect(numbers, False, key=lambda n: _is_certain(operator.le, size, n))
    if high == _TOO_LARGE:
        raise Error(
            f"the size '{name}' has no upper bound. Give it one, as in "
            f'jax.export.symbolic_shape("{name}", constraints=["{name} <= 1024"])'
        )
    return low, high


def _check_constraints(scope: Any, bounds: Mapping[str, tuple[int, int]]) -> None:
    """Tracing has relied on each constraint, but a library checks only the bounds."""
    limits = [(f"{name} >= {low}", f"{name} <= {high}") for name, (low, high) in bounds.items()]
    box = SymbolicScope([limit for pair in limits for limit in pair])
    for text in (constraint.debug_str for constraint in scope._explicit_constraints):
        left, relation, right = re.split("([<>=]=)", text)
        sides = symbolic_shape(f"{left}, {right}", scope=box)
        is_ours = set(re.findall(r"\b[A-Za-z_]\w*\b(?!\s*\()", text)) <= bounds.keys()
        if is_ours and not _is_certain(_RELATIONS[relation], *sides):
            raise Error(
                f"the constraint '{text}' is no bound on a single size, so a library cannot check "
                "it. Put it in the shapes instead, as in (4*k,) for a multiple of 4"
            )


def _take_out_size_arguments(main: Any) -> list[str]:
    """JAX passes each size as a first argument. A library reads it off the other arguments."""
    block, attributes = main.regions[0].blocks[0], list(main.attributes["arg_attrs"])
    names = []
    while "jax.global_constant" in attributes[0]:
        name, argument = attributes.pop(0)["jax.global_constant"], block.arguments[0]
        with ir.InsertionPoint.at_block_begin(block):
            size = stablehlo.CustomCallOp([argument.type], [], "shardc.size", backend_config=name)
        argument.replace_all_uses_with(size.results[0])
        block.erase_argument(0)
        names.append(name.value)
    main.attributes["arg_attrs"] = ir.ArrayAttr.get(attributes)
    type = ir.FunctionType.get([argument.type for argument in block.arguments], main.type.results)
    main.attributes["function_type"] = ir.TypeAttr.get(type)
    return names


def declare_sizes(module: Any, main: Any, avals: Sequence[Any]) -> None:
    """`avals` are the function's arguments. JAX drops none of them if a size is symbolic."""
    sizes = [size for aval in avals for size in aval.shape if is_symbolic_dim(size)]
    if not sizes:
        return
    bounds = {name: _bounds(name, sizes[0].scope) for name in _take_out_size_arguments(main)}
    _check_constraints(sizes[0].scope, bounds)
    entries = {name: ir.DenseI64ArrayAttr.get(pair) for name, pair in bounds.items()}
    module.attributes["shardc.bounds"] = ir.DictAttr.get(entries)
    attributes = [{entry.name: entry.attr for entry in own} for own in main.attributes["arg_attrs"]]
    first = len(attributes) - len(avals)
    for own, aval, type in zip(attributes[first:], avals, main.type.inputs[first:], strict=True):
        if not type.has_static_shape:  # A key's data has one more dimension than the key.
            shape = [*aval.shape, *type.shape[aval.ndim :]]
            own["shardc.shape"] = ir.StringAttr.get(", ".join(map(str, shape)))
    main.attributes["arg_attrs"] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, attributes)))
