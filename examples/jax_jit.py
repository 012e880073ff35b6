"""Trains a tied embedding with shardc.jit in the place of jax.jit, and shows the plan."""

import jax
import jax.numpy as jnp
import numpy as np
import shardc
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 4)  # for a machine without GPUs
mesh = Mesh(np.array(jax.devices()), ("tp",))


def loss(table, ids, targets):
    scores = jax.nn.log_softmax(table[ids] @ table.T)
    return -jnp.take_along_axis(scores, targets[:, None], -1).mean()


def train(table, ids, targets):
    value, gradient = jax.value_and_grad(loss)(table, ids, targets)
    return table - 20 * gradient, value


step = shardc.jit(train, donate_argnums=0)  # was jax.jit

random = np.random.default_rng(0)
table = jax.device_put(random.normal(0, 0.1, (6144, 64)), NamedSharding(mesh, P("tp")))
ids, targets = random.integers(len(table), size=(2, 128))

print(step.explain(table, ids, targets))
for _ in range(3):
    wanted = jax.jit(loss)(table, ids, targets)
    table, value = step(table, ids, targets)
    print(f"loss {value:.3f}; with jax.jit {wanted:.3f}")
