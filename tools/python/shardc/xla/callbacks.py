"""Finds which factors of a `custom_partitioning` rule a rank can compute without the others.

In JAX the rule only guides propagation, and the `partition` callback has the last word. JAX's own
example gives an FFT the rule `...i -> ...i`, and its callback then gathers `i`. shardc runs the
callback's function on one rank's shards, so such a factor has to stay whole.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec
from jaxlib.mlir.dialects import sdy


def ask_partition(
    call: Mapping[str, Any], axes: Sequence[str], tensors: Sequence[Any], specs: Sequence[Any]
) -> tuple[Any, list[Any]]:
    """Offers `specs` for the operands and results, on a mesh of one device with these `axes`.

    Returns the callback's function on flat lists, and the shardings that it takes in their place.
    """
    mesh = Mesh(np.array(jax.local_devices()[0]).reshape((1,) * len(axes)), tuple(axes))
    offered = [
        jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(mesh, PartitionSpec(*spec)))
        for x, spec in zip(tensors, specs, strict=True)
    ]
    in_tree, count = call["in_tree"], call["in_tree"].num_leaves
    _, function, of_results, of_operands = call["partition"](
        *call["static_args"],
        mesh,
        in_tree.unflatten(offered[:count]),
        call["out_tree"].unflatten(offered[count:]),
    )
    return (
        lambda *xs: jax.tree.leaves(function(*in_tree.unflatten(xs))),
        jax.tree.leaves((of_operands, of_results)),
    )


@contextmanager
def outside_the_trace() -> Iterator[None]:
    with jax.core.eval_context(), jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
        yield


def _axes_of(entry: Any) -> set[Any]:
    return set(entry) if isinstance(entry, tuple | list) else {entry} - {None}


def _used_axes(jaxpr: Any, but: str | None) -> Iterator[Any]:
    """The axes that collectives and `axis_index` name, except in the primitive `but`."""
    for equation in jaxpr.eqns:
        if equation.primitive.name != but:
            yield from _axes_of(equation.params.get("axis_name"))
            yield from _axes_of(equation.params.get("axes"))
        for inner in jaxprs_in_params(equation.params):
            yield from _used_axes(inner, but)


def _splits_plainly(
    call: Mapping[str, Any], axes: Sequence[str], specs: Sequence[Sequence[Any]], is_summed: bool
) -> bool:
    """Whether the callback keeps these dimensions sharded, and at most sums over their axes."""
    inputs, outputs = call["call"].in_avals, call["call"].out_avals
    try:
        with outside_the_trace():
            function, taken = ask_partition(call, axes, [*inputs, *outputs], specs)
            shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs]
            local = jax.make_jaxpr(function, axis_env=[(axis, 1) for axis in axes])(*shapes)
    except Exception:  # Callbacks refuse a sharding by raising whatever they like.
        return False
    if len(taken) != len(specs):
        return False
    used = set(_used_axes(local.jaxpr, "psum" if is_summed else None))
    kept = [
        _axes_of(sharding.spec[dim] if dim < len(sharding.spec) else None)
        for sharding, spec in zip(taken, specs, strict=True)
        for dim, axis in enumerate(spec)
        if axis
    ]
    return all(own and own.isdisjoint(used) for own in kept)


def with_whole_factors(attribute: Any, call: Mapping[str, Any], axes: Sequence[str]) -> Any:
    """Shardy's rule, in which the factors that no axis splits plainly need replication."""
    rule = sdy.OpShardingRuleAttr(attribute)
    tensors = [
        [sdy.DimMappingAttr(dim).factor_indices for dim in sdy.TensorMappingAttr(m).dim_mappings]
        for m in [*rule.operand_mappings, *rule.result_mappings]
    ]

    def may_shard(factor: int, axis: str) -> bool:
        specs = [[axis if factor in dim else None for dim in dims] for dims in tensors]
        return _splits_plainly(call, axes, specs, factor in rule.reduction_factors)

    known = {*rule.need_replication_factors, *rule.permutation_factors}
    whole = [
        factor
        for factor in range(len(rule.factor_sizes))
        if factor in known or not any(may_shard(factor, axis) for axis in axes)
    ]
    return sdy.OpShardingRuleAttr.get(
        factor_sizes=rule.factor_sizes,
        operand_mappings=rule.operand_mappings,
        result_mappings=rule.result_mappings,
        reduction_factors=[factor for factor in rule.reduction_factors if factor not in whole],
        need_replication_factors=whole,
        is_custom=True,
    )
