"""Reads the ports of a trace: their names, their given shardings, and which results are state.

Only the trees' structures are used. Unflattening them would run users' constructors on things that
are not arrays, which a call of `jax.jit` never does.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from ..stablehlo.text import dotted, result_name
from .refusals import check_plannable
from .shardings import even_part
from .state import Leaves, find_updates
from .traced import Boundary, Planning, Traced, merge, reject, select

# Closed-over arrays above this size become operands, so that their values are never printed. The
# compiler sees smaller ones, and may find a causal mask in them.
_LARGEST_CONSTANT_BYTES = 1 << 20


def even_options(stage: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """What has to change in `options`, so that JAX finds no uneven sharding in them."""
    inputs, outputs = _given(stage, options)
    even_inputs = list(map(_even_argument, inputs, stage.jaxpr.in_avals))
    even_outputs = list(map(_even_result, outputs, stage.jaxpr.out_avals))
    changed = {}
    if even_inputs != inputs:
        positional = stage._in_tree.children()[0]
        changed["in_shardings"] = positional.unflatten(even_inputs[_closed_over(stage) :])
    if even_outputs != outputs:
        changed["out_shardings"] = stage.out_tree.unflatten(even_outputs)
    return changed


def prepare(
    stage: Any, donated: Sequence[bool], options: Mapping[str, Any], planning: Planning
) -> tuple[Traced, list[Any]]:
    """The primitive's parameter, and the constants that go before its other operands."""
    closed = stage.jaxpr
    check_plannable(stage.fun_name, closed)
    inputs, outputs = ([_named(entry) for entry in side] for side in _given(stage, options))
    even_inputs = list(map(_even_argument, inputs, closed.in_avals))
    even_outputs = list(map(_even_result, outputs, closed.out_avals))
    is_large = [_is_large(constant) for constant in closed.consts]
    constants = select(is_large, closed.consts)

    def function(large: Sequence[Any], *args: Any) -> list[Any]:
        consts = merge(is_large, large, reject(is_large, closed.consts))
        inside = map(_constrained_if_uneven, args, inputs, even_inputs)
        results = jax.core.eval_jaxpr(closed.jaxpr, consts, *inside)
        return list(map(_constrained_if_uneven, results, outputs, even_outputs))

    jaxpr = closed
    if constants or (even_inputs, even_outputs) != (inputs, outputs):
        jaxpr = jax.make_jaxpr(function)(constants, *closed.in_avals)

    first = _closed_over(stage)
    updates = find_updates(
        Leaves(stage._in_tree, closed.in_avals[first:]),
        Leaves(stage.out_tree, closed.out_avals),
        donated[first:],
    )
    updated = {result: len(constants) + first + argument for result, argument in updates.items()}
    debug = closed.jaxpr.debug_info
    arguments = [Boundary()] * len(constants)
    arguments += map(Boundary, map(dotted, debug.safe_arg_names(len(inputs))), even_inputs)
    results = [
        Boundary(result_name(path, index), even_outputs[index], updated.get(index))
        for index, path in enumerate(debug.safe_result_paths(len(outputs)))
    ]
    return Traced(stage.fun_name, jaxpr, arguments, results, planning), constants


def _closed_over(stage: Any) -> int:
    """How many closed-over tracers come before the leaves among the jaxpr's arguments."""
    return len(stage.jaxpr.in_avals) - stage._in_tree.num_leaves


def _given(stage: Any, options: Mapping[str, Any]) -> tuple[list[Any], list[Any]]:
    """The entry of `in_shardings` or `out_shardings` for each argument and result of the jaxpr."""
    positional, keywords = stage._in_tree.children()
    prefix = options.get("in_shardings")
    prefix = tuple(prefix) if isinstance(prefix, list) else prefix
    inputs = _per_leaf("in_shardings", prefix, positional)
    return (
        [None] * _closed_over(stage) + inputs + [None] * keywords.num_leaves,
        _per_leaf("out_shardings", options.get("out_shardings"), stage.out_tree),
    )


def _per_leaf(option: str, prefix: Any, whole: Any) -> list[Any]:
    def counts(part: Any, tree: Any) -> Iterator[int]:
        """How many leaves of `tree` stand under each leaf of `part`."""
        if part.node_data() is None:
            yield tree.num_leaves
        elif part.node_data() == tree.node_data() and len(part.children()) == len(tree.children()):
            for children in zip(part.children(), tree.children(), strict=True):
                yield from counts(*children)
        else:
            raise ValueError(
                f"{option} must be a tree prefix of the values, but has {part} for {tree}"
            )

    entries, structure = jax.tree.flatten(prefix, is_leaf=lambda entry: entry is None)
    repeats = zip(entries, counts(structure, whole), strict=True)
    return [entry for entry, count in repeats for _ in range(count)]


def _named(entry: Any) -> NamedSharding | None:
    """An entry may also be a Format, which has a sharding, or a spec for the context's mesh."""
    entry = getattr(entry, "sharding", entry)
    mesh = jax.sharding.get_abstract_mesh()
    if isinstance(entry, PartitionSpec) and not mesh.empty:
        return NamedSharding(mesh, entry)
    return entry if isinstance(entry, NamedSharding) else None


def _even_result(entry: Any, aval: Any) -> Any:
    named = _named(entry)
    if named is None or (even := even_part(named, aval.shape)) is named:
        return entry
    return even.spec if isinstance(entry, PartitionSpec) else even


def _even_argument(entry: Any, aval: Any) -> Any:
    """An argument whose sharding is uneven may arrive in any."""
    return entry if _even_result(entry, aval) is entry else None


def _constrained_if_uneven(value: Any, sharding: Any, even: Any) -> Any:
    return value if sharding is even else jax.lax.with_sharding_constraint(value, sharding)


def _is_large(constant: Any) -> bool:
    aval = jax.typeof(constant)
    return aval.size * aval.dtype.itemsize > _LARGEST_CONSTANT_BYTES
