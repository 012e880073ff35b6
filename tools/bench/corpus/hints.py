"""The constraints that XLA's users put on activations. shardc never gets to see them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_mesh: ContextVar[Mesh | None] = ContextVar("mesh", default=None)


@contextmanager
def hinting(mesh: Mesh | None) -> Iterator[None]:
    token = _mesh.set(mesh)
    try:
        yield
    finally:
        _mesh.reset(token)


def hint(x: jax.Array, features: str | None = None) -> jax.Array:
    """While hinting, shards a batch x sequence x features tensor over dp, cp and `features`."""
    mesh = _mesh.get()
    if mesh is None:
        return x
    axes = (axis if axis in mesh.shape else None for axis in ("dp", "cp", features))
    return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, PartitionSpec(*axes)))
