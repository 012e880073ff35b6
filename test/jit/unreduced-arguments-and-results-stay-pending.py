# RUN: %python %s

import jax
import jax.numpy as jnp
import numpy as np
import shardc
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 4)
jax.set_mesh(jax.make_mesh((2, 2), ("x", "y"), (AxisType.Explicit,) * 2))
PENDING = P("y", None, unreduced={"x"})
values = np.random.default_rng(0).standard_normal((8, 4), np.float32)
rows = jax.device_put(values, P("x", "y"))


def finished(total):
    return jax.reshard(total, P())


def gram(rows):
    return jnp.dot(rows.T, jax.reshard(rows, P("x")), out_sharding=PENDING)


def accumulate(total, rows):
    return total + gram(rows)


total = shardc.jit(gram)(rows)
assert total.sharding.spec == PENDING
np.testing.assert_allclose(finished(total), values.T @ values, rtol=1e-5, atol=1e-5)

# Adding to a pending sum does not finish it.
planned = shardc.jit(accumulate)
assert "all-reduce" not in planned.lower(total, rows).compile().as_text()
total = planned(total, rows)
want = np.tanh(0.2 * values.T @ values)
got = shardc.jit(lambda total: jnp.tanh(0.1 * finished(total)))(total)
np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


# The gradient of a `reduced` weight is unreduced.
def loss(weight, rows):
    return jnp.sin(jax.reshard(rows, P("x")) @ weight).sum()


weight = jax.device_put(values[:4], P(reduced={"x"}))
want = jax.jit(jax.grad(loss))(weight, rows)
for gradient in (shardc.jit(jax.grad(loss)), jax.grad(shardc.jit(loss))):
    got = gradient(weight, rows)
    assert jax.typeof(got) == jax.typeof(want) and got.sharding.spec.unreduced == {"x"}
    np.testing.assert_allclose(finished(got), finished(want), rtol=1e-5, atol=1e-5)
