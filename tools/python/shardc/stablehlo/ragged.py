"""Keeps `jax.lax.ragged_dot` as one op. JAX itself would multiply every row by every group."""

from typing import Any

from jax._src.lax.lax import ragged_dot_general_p
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import chlo

from ..errors import Error


def _lower(ctx: Any, lhs: Any, rhs: Any, sizes: Any, **options: Any) -> list[Any]:
    if options.get("group_offset") is not None:
        raise Error("ragged_dot with a group_offset is not supported")
    numbers, precision = options["ragged_dot_dimension_numbers"], options["precision"]
    (lhs_summed, rhs_summed), (lhs_batch, rhs_batch) = numbers.dot_dimension_numbers
    dimensions = chlo.RaggedDotDimensionNumbers.get(
        lhs_batching_dimensions=list(lhs_batch),
        rhs_batching_dimensions=list(rhs_batch),
        lhs_contracting_dimensions=list(lhs_summed),
        rhs_contracting_dimensions=list(rhs_summed),
        lhs_ragged_dimensions=list(numbers.lhs_ragged_dimensions),
        rhs_group_dimensions=list(numbers.rhs_group_dimensions),
    )
    # A named algorithm is multiplied exactly.
    words = [each.name for each in precision] if isinstance(precision, tuple) else ["HIGHEST"] * 2
    words = ["DEFAULT"] * 2 if precision is None else words
    config = ir.ArrayAttr.get([chlo.PrecisionAttr.get(word) for word in words])
    result = mlir.aval_to_ir_type(ctx.module_context, ctx.avals_out[0])
    return [chlo.ragged_dot(result, lhs, rhs, sizes, dimensions, precision_config=config)]


# For `override_lowering_rules`.
RAGGED_DOT_RULE = (ragged_dot_general_p, _lower)
