"""Equinox's `filter_jit`, whose arguments and results may have leaves that are not arrays.

Each such leaf is put into a tree node that has no children. So `jax.jit` takes it for a part of
the tree's structure, and the arrays keep their paths, which name them.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any

import jax
import numpy as np

_ARRAYS = (jax.Array, np.ndarray, np.generic, jax.ShapeDtypeStruct)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Static:
    value: Any
    kind: type  # 1, 1.0 and True are equal, but trace differently


def hide_static(tree: Any) -> Any:
    return jax.tree.map(lambda x: x if isinstance(x, _ARRAYS) else _Static(x, type(x)), tree)


def show_static(tree: Any) -> Any:
    def is_static(node: Any) -> bool:
        return isinstance(node, _Static)

    return jax.tree.map(lambda x: x.value if is_static(x) else x, tree, is_leaf=is_static)


def is_filter_jit(function: Any) -> bool:
    return type(function).__module__ == "equinox._jit"


def on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, taking and returning trees whose static leaves are hidden."""

    @wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return hide_static(function(*show_static(args), **show_static(kwargs)))

    return call


def as_jax_jit(
    filtered: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Any, Any, Any, list[str]]:
    """An equal `jax.jit` with its arguments, and the names of those that hold its own arrays.

    A module that is itself jitted has arrays of its own. They become the argument `self`.
    """
    function, args, kwargs = filtered.__wrapped__, hide_static(args), hide_static(dict(kwargs))
    own = hide_static(function)
    if not jax.tree.leaves(own):
        return jax.jit(on_arrays(function)), args, kwargs, []

    def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        return on_arrays(show_static(module))(*args, **kwargs)

    first = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    others = inspect.signature(function).parameters.values()
    call.__dict__["__signature__"] = inspect.Signature([first, *others])
    return jax.jit(call), (own, *args), kwargs, ["self"]
