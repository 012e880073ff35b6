# REQUIRES: jax
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import sys

import equinox as eqx
import jax
import numpy as np
import shardc
from against_jax import normal
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 2)
mesh = jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Auto,))


class Model(eqx.Module):
    mlp: eqx.nn.MLP
    norm: eqx.nn.BatchNorm

    def __init__(self):
        self.mlp = eqx.nn.MLP(4, 3, 8, 1, jax.nn.gelu, key=jax.random.key(0))
        self.norm = eqx.nn.BatchNorm(3, "batch", mode="batch")

    def __call__(self, x, state):
        return self.norm(self.mlp(x), state)


@eqx.filter_jit
def step(model, state, x, rate):
    def loss(model):
        rows = eqx.filter_shard(x, NamedSharding(mesh, P("x")))
        y, new = jax.vmap(model, (0, None), (0, None), "batch")(rows, state)
        return ((y - x[:, :3]) ** 2).mean(), new

    (value, state), gradients = eqx.filter_value_and_grad(loss, has_aux=True)(model)
    return eqx.apply_updates(model, jax.tree.map(lambda g: -rate * g, gradients)), state, value


model, state = eqx.nn.make_with_state(Model)()
x = normal(6, 4)
updates = {"model": "result0", "state": "result1"}
shardings = {"model.mlp.layers.0.weight": ("x", None)}
exported = shardc.export(
    step, (model, state, x, 0.1), sys.argv[1], updates=updates, shardings=shardings
)
planned, ours = shardc.jit(step), (model, state)
with shardc.load(shardc.compile(exported)) as library:
    for _ in range(3):
        *ours, our_loss = planned(*ours, x, 0.1)
        model, state, loss = step(model, state, x, 0.1)
        np.testing.assert_allclose([library(x)["result2"], our_loss], [loss, loss], rtol=1e-4)
assert eqx.tree_equal(tuple(ours), (model, state), rtol=1e-4, atol=1e-5)
print(planned.explain(model, state, x, 0.1))
# CHECK: x=2

# A static leaf is part of the key under which a function is compiled.
assert not eqx.tree_equal(planned(model, state, x, 0.2)[0], planned(model, state, x, 0.1)[0])

# A module that is itself jitted keeps its arrays as weights.
exported = shardc.export(eqx.filter_jit(model.mlp), (x[0],), sys.argv[1])
assert "self.layers.1.bias" in exported.read_text()
with shardc.load(shardc.compile(exported)) as library:
    np.testing.assert_allclose(library(x[0])["result0"], model.mlp(x[0]), rtol=1e-5)
