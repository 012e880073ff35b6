# RUN: %python %s

import jax
import jax.numpy as jnp
import numpy as np
import shardc
from jax.experimental import io_callback
from jax.sharding import PartitionSpec as P
from jit_checks import mesh, named, normal, raises

x = normal((8, 4), named("x"))


def prints(x):
    jax.lax.fori_loop(0, 2, lambda i, _: jax.debug.print("{}", i), None)
    return x


for function, cause in [
    (prints, r"debug_\w+, which has an effect"),
    (lambda x: io_callback(np.sin, x, x), "io_callback, which has an effect"),
    (lambda x: jax.jit(lambda x: jax.pure_callback(np.sin, x, x))(x), "pure_callback"),
    (lambda x: jax.shard_map(prints, mesh=mesh, in_specs=P(), out_specs=P())(x), r"debug_\w+"),
]:
    with raises(shardc.Error, rf"cannot-honour.py:\d+.*cannot plan {cause}"):
        shardc.jit(function)(x)

with raises(shardc.Error, "inside shard_map"):
    jax.shard_map(shardc.jit(jnp.sin), mesh=mesh, in_specs=P("x"), out_specs=P("x"))(x)
with raises(shardc.Error, "takes and returns arrays"):
    shardc.jit(lambda ref, x: x)(jax.new_ref(jnp.zeros(3)), x)
with raises(shardc.Error, "needs fixed shapes"):
    shardc.jit(jnp.sin).trace(jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32))
with raises(shardc.Error, "one platform"):
    shardc.jit(jnp.sin).trace(x).lower(lowering_platforms=("cpu", "cuda"))

with raises(shardc.Error, "links gives each axis a latency"):
    shardc.jit(jnp.sin, links={"x": 12.5})(x)
