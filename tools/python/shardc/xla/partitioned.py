"""Plans a function under `jax.experimental.custom_partitioning` by its sharding rule.

The compiler sees a custom call with that rule. Afterwards each call is replaced by what the
function's `partition` gives for a single device that holds tensors of the local shapes. That is a
rank's shard, or its term of a sum, for the factors that callbacks.py allows. So a kernel inside,
such as a Pallas one, is traced again for its shards.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax._src.custom_partitioning import custom_partitioning_p
from jax._src.custom_partitioning_sharding_rule import (
    sdy_sharding_rule_to_mlir,
    str_to_sdy_sharding_rule,
)
from jax.extend.core import jaxpr_as_fun
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, Mesh, NamedSharding
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo

from ..errors import Error
from ..stablehlo.ragged import RAGGED_DOT_RULE
from .callbacks import ask_partition, outside_the_trace, with_whole_factors
from .shardings import MeshShape

TARGET = "custom_partitioning"


class PartitionedCalls:
    """The calls in one function. `mesh` has the axes that their callbacks may name."""

    def __init__(self, mesh: MeshShape, platform: str) -> None:
        self._mesh, self._platform = mesh, platform
        self._axes = [axis for axis, _ in mesh]
        self._calls: list[Mapping[str, Any]] = []

    def lowering_parameters(self) -> Any:
        return mlir.LoweringParameters(
            override_lowering_rules=((custom_partitioning_p, self._lower), RAGGED_DOT_RULE),
            hoist_constants_as_args=False,
        )

    def jit_options(self, avals: Sequence[Any], devices: Any) -> dict[str, Any]:
        """JAX lowers such a call only on concrete `devices`, which are None if there is no call."""
        if devices is None or not self._mesh:
            return {}
        names, sizes = zip(*self._mesh, strict=True)
        grid = np.array(list(devices)).reshape(sizes)
        meshes = [Mesh(grid, names, aval.sharding.mesh.axis_types or None) for aval in avals]
        specs = [aval.sharding.spec for aval in avals]
        return {"in_shardings": tuple(map(NamedSharding, meshes, specs))}

    def _lower(self, ctx: Any, *operands: Any, **call: Any) -> Sequence[Any]:
        rule = call["sharding_rule"]
        if rule is None or not self._mesh:  # The function's own ops are planned.
            return mlir.lower_fun(jaxpr_as_fun(call["call"]))(ctx, *operands)
        inputs = [x.type for x in operands]
        outputs = [mlir.aval_to_ir_type(ctx.module_context, aval) for aval in ctx.avals_out]
        if callable(rule):
            names, sizes = zip(*self._mesh, strict=True)
            rule = rule(*call["static_args"], AbstractMesh(sizes, names), inputs, outputs)
            rule, options = rule if isinstance(rule, tuple | list) else (rule, {})
            rule = str_to_sdy_sharding_rule(rule, **options) if isinstance(rule, str) else rule
        op = stablehlo.CustomCallOp(
            outputs, operands, TARGET, backend_config=ir.StringAttr.get(str(len(self._calls)))
        )
        op.attributes["sdy.sharding_rule"] = with_whole_factors(
            sdy_sharding_rule_to_mlir(rule, inputs, outputs), call, self._axes
        )
        self._calls.append(call)
        return op.results

    def replace_in(self, module: Any) -> None:
        """`module` is what the compiler has made of the function."""
        found = []

        def visit(op: Any) -> Any:
            if op.name == "stablehlo.custom_call" and op.opview.call_target_name.value == TARGET:
                found.append(op)
            return ir.WalkResult.ADVANCE

        if self._calls:
            module.operation.walk(visit)
        for op in found:
            call = self._calls[int(op.attributes["backend_config"].value)]
            local = ir.Module.parse(self._local_text(call, op))
            name = mlir.merge_mlir_modules(module, TARGET, local, ir.SymbolTable(module.operation))
            with ir.InsertionPoint(op), op.location:
                new = func.CallOp([y.type for y in op.results], name, list(op.operands))
            for old, value in zip(op.results, new.results, strict=True):
                old.replace_all_uses_with(value)
            op.erase()

    def _local_text(self, call: Mapping[str, Any], op: Any) -> str:
        def shapes(values: Any, avals: Any) -> list[Any]:
            pairs = zip(values, avals, strict=True)
            return [jax.ShapeDtypeStruct(x.type.shape, aval.dtype) for x, aval in pairs]

        jaxpr = call["call"]
        inputs, outputs = shapes(op.operands, jaxpr.in_avals), shapes(op.results, jaxpr.out_avals)
        specs = [[None] * x.ndim for x in inputs + outputs]
        with outside_the_trace():
            function, _ = ask_partition(call, self._axes, inputs + outputs, specs)
            flat = functools.reduce(_with_axis_of_one, self._axes, function)
            stage = jax.jit(flat, keep_unused=True).trace(*inputs)
            got = [(y.shape, y.dtype) for y in stage.jaxpr.out_avals]
            wanted = [(y.shape, y.dtype) for y in outputs]
            if got != wanted or stage.jaxpr.effects:
                raise Error(
                    f"{jaxpr.jaxpr.debug_info.func_src_info}: its partition must give a function"
                    f" without effects that returns {wanted}, as its sharding rule implies, but"
                    f" this one returns {got}"
                )
            return stage.lower(lowering_platforms=(self._platform,)).as_text(debug_info=True)


def _with_axis_of_one(function: Callable[..., Any], axis: str) -> Callable[..., Any]:
    """Collectives along `axis` then have nothing to send, and leave no trace."""
    mapped = jax.vmap(function, in_axes=None, axis_name=axis, axis_size=1)
    return lambda *xs: [y[0] for y in mapped(*xs)]
