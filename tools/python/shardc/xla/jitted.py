"""What `shardc.jit` returns.

A call goes to a real `jax.jit`, which brings the cache, donation and the C++ path. The function
that it traces binds one primitive in place of the user's function.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import update_wrapper, wraps
from types import MethodType
from typing import Any

import jax
from jax.extend.core import Literal
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from ..errors import Error
from ..explanation import Explanation
from ..stablehlo.text import dotted, result_name
from .primitive import call, is_eager
from .refusals import check_plannable
from .shardings import even_part
from .state import find_updates
from .traced import Boundary, Planning, Traced, merge, reject, select

# Closed-over arrays above this size become operands, so that their values are never printed. The
# compiler sees smaller ones, and may find a causal mask in them.
_LARGEST_CONSTANT_BYTES = 1 << 20
# The options that decide how a function is traced.
_TRACING = ("static_argnums", "static_argnames", "donate_argnums", "donate_argnames")


class Jitted:
    def __init__(self, fun: Callable[..., Any], planning: Planning, options: Mapping[str, Any]):
        update_wrapper(self, fun, updated=())
        self._fun, self._planning, self._options = fun, planning, options
        # It is never compiled. It traces `fun`, and tells static arguments from the others.
        self._plain = jax.jit(fun, **{key: options[key] for key in _TRACING if key in options})

        @wraps(fun, updated=())
        def staged(*args: Any, **kwargs: Any) -> Any:
            return self._stage(args, kwargs, is_nested=False)

        self._staged = staged
        self._even = jax.jit(staged, **options)
        self._uneven: dict[Any, Any] = {}
        self._traces: dict[Any, tuple[Traced, list[Any]]] = {}
        self._was_even = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not is_eager():
            return self._stage(args, kwargs, is_nested=True)
        if self._was_even:
            try:
                return self._even(*args, **kwargs)
            except ValueError:  # which is how JAX refuses uneven shardings
                if self._jit_for(args, kwargs) is self._even:
                    raise
        jitted = self._jit_for(args, kwargs)
        self._was_even = jitted is self._even
        return jitted(*args, **kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<shardc.jit of {self._fun!r}>"

    def __reduce__(self) -> Any:
        return Jitted, (self._fun, self._planning, self._options)

    def trace(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._jit_for(args, kwargs).trace(*args, **kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.trace(*args, **kwargs).lower()

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._jit_for(args, kwargs).eval_shape(*args, **kwargs)

    def clear_cache(self) -> None:
        for jitted in (self._plain, self._even, *self._uneven.values()):
            jitted.clear_cache()
        self._traces.clear()

    def _cache_size(self) -> int:
        return sum(jitted._cache_size() for jitted in (self._even, *self._uneven.values()))

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """The plan for these arguments, which may be given by shape and sharding alone."""
        inputs: list[tuple[str, dict[str, Any]]] = []
        Jitted(self._fun, replace(self._planning, inputs=inputs), self._options).lower(
            *args, **kwargs
        )
        if not inputs:
            raise Error(f"{self._fun!r} returns no array, so it has no plan")
        return Explanation(*inputs[0])

    def unplanned(self) -> Any:
        """The same function with the same options, under `jax.jit`."""
        return jax.jit(self._fun, **self._options)

    def _given(self, stage: Any) -> tuple[list[Any], list[Any]]:
        """The entries of `in_shardings` and of `out_shardings`, one per leaf."""
        positional, keywords = stage.args_info
        prefix = self._options.get("in_shardings")
        prefix = tuple(prefix) if isinstance(prefix, list) else prefix
        return (
            _per_leaf("in_shardings", prefix, positional) + [None] * len(jax.tree.leaves(keywords)),
            _per_leaf("out_shardings", self._options.get("out_shardings"), stage.out_info),
        )

    def _jit_for(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A jax.Array has even shards, so JAX is not told of the shardings that are uneven here."""
        if jax.config.jax_disable_jit or not {"in_shardings", "out_shardings"} & {*self._options}:
            return self._even
        stage = self._plain.trace(*args, **kwargs)
        if stage.jaxpr not in self._uneven:
            inputs, outputs = self._given(stage)
            positional = stage.args_info[0]
            even_inputs = list(map(_even_argument, inputs, jax.tree.leaves(stage.args_info)))
            even_outputs = list(map(_even_result, outputs, jax.tree.leaves(stage.out_info)))
            if (even_inputs, even_outputs) == (inputs, outputs):
                return self._even
            options = {**self._options, "out_shardings": stage.out_tree.unflatten(even_outputs)}
            if even_inputs != inputs:
                options["in_shardings"] = jax.tree.structure(positional).unflatten(even_inputs)
            self._uneven[stage.jaxpr] = jax.jit(self._staged, **options)
        return self._uneven[stage.jaxpr]

    def _stage(self, args: Sequence[Any], kwargs: Mapping[str, Any], is_nested: bool) -> Any:
        # JAX runs a jitted function eagerly under disable_jit, and to find where a NaN arose.
        if is_eager() or jax.config.jax_disable_jit:
            return self._fun(*args, **kwargs)
        # This jaxpr is one call. Its operands are the closed-over tracers, and then the leaves.
        outer = jax.make_jaxpr(lambda: self._plain(*args, **kwargs))()
        stage = self._plain.trace(*args, **kwargs)
        values = dict(zip(outer.jaxpr.constvars, outer.consts, strict=True))
        operands = [v.val if isinstance(v, Literal) else values[v] for v in outer.eqns[-1].invars]
        if stage.jaxpr not in self._traces:
            self._traces[stage.jaxpr] = self._prepare(stage)
        traced, constants = self._traces[stage.jaxpr]
        operands = constants + operands
        if is_nested:
            operands = list(map(_constrained, operands, traced.arguments))
        results = call(traced, *operands) if traced.results else []
        return stage.out_tree.unflatten(
            map(_constrained, results, traced.results) if is_nested else results
        )

    def _prepare(self, stage: Any) -> tuple[Traced, list[Any]]:
        """The primitive's parameter, and the constants that go before its other operands."""
        closed = stage.jaxpr
        check_plannable(stage.fun_name, closed)
        inputs, outputs = ([_named(entry) for entry in side] for side in self._given(stage))
        hidden = len(closed.in_avals) - len(inputs)
        inputs = [None] * hidden + inputs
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
        names = closed.jaxpr.debug_info.safe_arg_names(len(inputs))
        arguments = [Boundary()] * len(constants)
        arguments += map(Boundary, map(dotted, names), even_inputs)
        first = len(constants) + hidden
        updates = {r: first + a for r, a in find_updates(stage.args_info, stage.out_info).items()}
        paths = [jax.tree_util.keystr(p) for p, _ in jax.tree.leaves_with_path(stage.out_info)]
        results = [
            Boundary(result_name(path, i), sharding, updates.get(i))
            for i, (path, sharding) in enumerate(zip(paths, even_outputs, strict=True))
        ]
        return Traced(stage.fun_name, jaxpr, arguments, results, self._planning), constants


def _per_leaf(option: str, prefix: Any, tree: Any) -> list[Any]:
    entries, structure = jax.tree.flatten(prefix, is_leaf=lambda entry: entry is None)
    try:
        parts = structure.flatten_up_to(tree)
    except ValueError as error:
        raise ValueError(f"{option} must be a tree prefix of the values: {error}") from None
    return [e for e, part in zip(entries, parts, strict=True) for _ in jax.tree.leaves(part)]


def _named(entry: Any) -> NamedSharding | None:
    """An entry may also be a Format, which has a sharding, or a spec for the context's mesh."""
    entry = getattr(entry, "sharding", entry)
    mesh = jax.sharding.get_abstract_mesh()
    if isinstance(entry, PartitionSpec) and not mesh.empty:
        return NamedSharding(mesh, entry)
    return entry if isinstance(entry, NamedSharding) else None


def _even_result(entry: Any, aval: Any) -> Any:
    named = _named(entry)
    even = named and even_part(named, aval.shape)
    if even is named:
        return entry
    return even.spec if isinstance(entry, PartitionSpec) else even


def _even_argument(entry: Any, aval: Any) -> Any:
    """An argument whose sharding is uneven may arrive in any."""
    return entry if _even_result(entry, aval) is entry else None


def _constrained_if_uneven(value: Any, sharding: Any, even: Any) -> Any:
    return value if sharding is even else jax.lax.with_sharding_constraint(value, sharding)


def _constrained(value: Any, boundary: Boundary) -> Any:
    """Tells the JAX program around a call of its shardings, and so of its devices."""
    sharding = boundary.sharding
    if sharding is None or AxisType.Explicit in sharding.mesh.axis_types:
        return value
    return jax.lax.with_sharding_constraint(value, sharding)


def _is_large(constant: Any) -> bool:
    aval = jax.typeof(constant)
    return aval.size * aval.dtype.itemsize > _LARGEST_CONSTANT_BYTES
