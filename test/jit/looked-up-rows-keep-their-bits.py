# XLA's sums on a CPU would turn -0 into 0 on its way from the rank that holds it.
# RUN: %python %s

import jax
import jax.numpy as jnp
import numpy as np
import shardc
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 4)
mesh = Mesh(np.array(jax.devices()), ("x",))
rows, whole = NamedSharding(mesh, P("x")), NamedSharding(mesh, P())


def look_up(x, at):
    return x[at], x[jnp.stack([at, 1])], x.at[3].set(x[at])


for dtype in (np.float32, jnp.bfloat16):
    x = np.tile([-0.0, 0.0, np.nan, -1.5], (4096, 16)).astype(dtype)
    ours = shardc.jit(look_up, in_shardings=(rows, whole), out_shardings=(whole, whole, rows))
    assert "all-reduce" in ours.lower(x, 3000).compile().as_text()
    for got, want in zip(ours(x, 3000), (x[0], x[:2], x), strict=True):
        assert np.asarray(got).tobytes() == want.tobytes(), (dtype, got)
