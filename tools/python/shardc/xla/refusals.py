"""What a planned function cannot do. It is refused while tracing, so that nothing is dropped."""

from typing import Any

import jax
from jax.extend import core, source_info_util

from ..errors import Error

_CALLS_BACK = "calls back into Python"
# Primitives that have no effect by which they could be told.
_REFUSED = {
    "pure_callback": _CALLS_BACK,
    "buffer_callback": _CALLS_BACK,
    "inspect_sharding": _CALLS_BACK,
    "compute_on": "chooses where it runs",
}
# Pallas kernels, and what makes their references.
_KERNELS = {"pallas_call", "core_map", "mpmd_map", "run_state"}


def _refusal(jaxpr: Any, seen: set[int]) -> tuple[Any, str] | None:
    """The innermost equation that is refused, and why."""
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name in _REFUSED:
            return equation, _REFUSED[name]
        if getattr(equation.ctx, "compute_type", None):
            return equation, _REFUSED["compute_on"]
        # A kernel's body is its own business: it reads and writes references, which are effects.
        for inner in () if name in _KERNELS else core.jaxprs_in_params(equation.params):
            if id(inner) not in seen:
                seen.add(id(inner))
                if found := _refusal(inner, seen):
                    return found
        # A collective names its axis by an effect, which ends at the shard_map around it.
        if any(type(effect).__name__ != "NamedAxisEffect" for effect in equation.effects):
            return equation, "has an effect"
    return None


def check_plannable(name: str, closed: Any) -> None:
    if not getattr(jax.config, "jax_use_shardy_partitioner", True):
        raise Error("shardc.jit needs jax_use_shardy_partitioner, which is on by default")
    if jax.sharding.get_abstract_mesh().manual_axes:
        raise Error(f"shardc.jit cannot plan {name} inside shard_map")
    if found := _refusal(closed.jaxpr, set()):
        equation, reason = found
        raise Error(
            f"{source_info_util.summarize(equation.source_info)}: shardc.jit cannot plan "
            f"{equation.primitive.name}, which {reason}. Move it out of {name}, into a jax.jit "
            "around it"
        )
    for aval in [*closed.in_avals, *closed.out_avals]:
        if not isinstance(aval, jax.core.ShapedArray):
            raise Error(f"shardc.jit takes and returns arrays, but {name} has a {aval}")
        if not all(isinstance(size, int) for size in aval.shape):
            raise Error(f"shardc.jit needs fixed shapes, but {name} has a {aval}")
        kind = getattr(aval.sharding.spec, "unreduced_kind", None)
        if kind and kind.name != "sum":
            raise Error(f"shardc.jit leaves only sums unreduced, but {name} has a {aval}")
