"""The primitive that stands for a planned function.

JAX lowers it once the shardings of its operands are known, and only then does the compiler run. A
transformation turns it into the same primitive on other functions, so those are planned too.
"""

from collections.abc import Sequence
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import ad, batching, mlir, partial_eval

from .lowering import lower
from .traced import Traced, merge, reject, select

planned_p = core.Primitive("shardc")
planned_p.multiple_results = True

with jax.core.eval_context():
    _EAGER = core.get_opaque_trace_state()


def is_eager() -> bool:
    return bool(core.get_opaque_trace_state() == _EAGER)


def call(traced: Traced, *args: Any) -> list[Any]:
    if not traced.results:
        return []
    # JAX looks through the jaxpr for constraints, which tell it the devices.
    return planned_p.bind(*args, traced=traced, jaxpr=traced.jaxpr)


def _run(*args: Any, traced: Traced, jaxpr: Any) -> list[Any]:
    def staged(*args: Any) -> list[Any]:
        # JAX runs a jitted function eagerly under disable_jit, and to find where a NaN arose.
        return traced.evaluate(*args) if is_eager() else call(traced, *args)

    if _run not in traced.derived:
        staged.__name__ = traced.name
        traced.derived[_run] = jax.jit(staged)
    return traced.derived[_run](*args)


def _differentiate(
    primals: Sequence[Any], tangents: Sequence[Any], *, traced: Traced, jaxpr: Any
) -> tuple[list[Any], list[Any]]:
    varies = tuple(not isinstance(tangent, ad.Zero) for tangent in tangents)
    forward, linear, places, has_tangent = traced.linearized(varies)
    values = [*primals, *call(forward, *primals)]
    found = call(linear, *[values[place] for place in places], *select(varies, tangents))
    zeros = [ad.Zero(aval.to_tangent_aval()) for aval in reject(has_tangent, jaxpr.out_avals)]
    return values[len(primals) :][: len(has_tangent)], merge(has_tangent, found, zeros)


def _transpose(cotangents: Sequence[Any], *args: Any, traced: Traced, jaxpr: Any) -> list[Any]:
    is_linear = tuple(map(ad.is_undefined_primal, args))
    has_cotangent = tuple(not isinstance(cotangent, ad.Zero) for cotangent in cotangents)
    if not any(has_cotangent):
        return [None] * len(args)
    backward, is_nonzero = traced.transposed(is_linear, has_cotangent)
    found = call(backward, *reject(is_linear, args), *select(has_cotangent, cotangents))
    missing = [None] * len(args)
    return merge(is_linear, merge(is_nonzero, found, missing), missing)


def _batch(
    axis: Any, args: Sequence[Any], dims: Sequence[int | None], *, traced: Traced, jaxpr: Any
) -> tuple[list[Any], list[int | None]]:
    if all(dim is None for dim in dims):
        return call(traced, *args), [None] * len(traced.results)
    batched, result_dims = traced.batched(tuple(map(jax.typeof, args)), tuple(dims), axis.spmd_name)
    return call(batched, *args), result_dims


def _prune(used: Sequence[bool], *rest: Any) -> tuple[list[bool], Any]:
    equation = rest[-1]  # what comes before it depends on JAX's version
    if not any(used):
        return [False] * len(equation.invars), None
    traced, needed = equation.params["traced"].pruned(tuple(used))
    return needed, equation.replace(
        invars=select(needed, equation.invars),
        outvars=select(used, equation.outvars),
        params={"traced": traced, "jaxpr": traced.jaxpr},
    )


def _has_stacked_ports(*avals: Any, traced: Traced, jaxpr: Any) -> bool:
    return any(aval.is_high for aval in [*jaxpr.in_avals, *jaxpr.out_avals])


def _call_on_stacks(*args: Any, traced: Traced, jaxpr: Any) -> list[Any]:
    stacks = [aval.lower_val(x)[0] for aval, x in zip(jaxpr.in_avals, args, strict=True)]
    results = call(traced.on_stacks(), *stacks)
    return [aval.raise_val(y) for aval, y in zip(jaxpr.out_avals, results, strict=True)]


# Whatever else is high-level in the jaxpr is lowered with it.
planned_p.is_high = _has_stacked_ports
planned_p.to_lojax = _call_on_stacks
planned_p.def_impl(_run)
planned_p.def_abstract_eval(lambda *avals, traced, jaxpr: jaxpr.out_avals)
ad.primitive_jvps[planned_p] = _differentiate
ad.primitive_transposes[planned_p] = _transpose
batching.fancy_primitive_batchers[planned_p] = _batch
partial_eval.dce_rules[planned_p] = _prune
# A cached lowering would be made in a function of its own, whose arguments have no shardings.
mlir.register_lowering(planned_p, lower, cacheable=False)
