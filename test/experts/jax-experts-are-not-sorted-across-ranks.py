# Ways to spell a layer of experts in JAX. In each, a rank sends only its own tokens.
# REQUIRES: jax
# RUN: rm -rf %t && %python %s %t | FileCheck %s

import sys

import jax
import jax.numpy as jnp
import numpy as np
import shardc
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 4)
mesh = Mesh(np.array(jax.devices()), ("ep",))
TOKENS, WIDTH, HIDDEN, EXPERTS, K = 64, 128, 256, 8, 2


def experts(rows, up, down, sizes):
    gate, value = jnp.split(lax.ragged_dot(rows, up, sizes), 2, axis=1)
    return lax.ragged_dot(jax.nn.silu(gate) * value, down, sizes)


def by_inverse(x, weights, chosen, up, down):
    order = jnp.argsort(chosen.ravel())
    sizes = jnp.bincount(chosen.ravel(), length=EXPERTS)
    rows = experts(jnp.take(x, order // K, axis=0), up, down, sizes)
    return jnp.einsum("tkd,tk->td", rows[jnp.argsort(order)].reshape(TOKENS, K, -1), weights)


def by_adding(x, weights, chosen, up, down):
    order = jnp.argsort(chosen.ravel())
    tokens = jnp.repeat(jnp.arange(TOKENS), K)[order]
    sizes = jax.nn.one_hot(chosen, EXPERTS, dtype=jnp.int32).sum((0, 1))
    rows = experts(x[tokens], up, down, sizes) * weights.ravel()[order, None]
    return jnp.zeros_like(x).at[tokens].add(rows)


def by_unknown_counts(x, weights, chosen, up, down):
    """Counts that the compiler does not understand cost it only a gather of the indices."""
    order = jnp.argsort(chosen.ravel())
    sizes = jnp.diff((chosen.reshape(-1, 1) < jnp.arange(EXPERTS + 1)).sum(0))
    rows = experts(jnp.repeat(x, K, axis=0)[order], up, down, sizes)
    rows = jnp.zeros_like(rows).at[order].set(rows)
    return (rows.reshape(TOKENS, K, -1) * weights[..., None]).sum(1)


def gradients(layer):
    def loss(x, router, up, down):
        weights, chosen = lax.top_k(jax.nn.softmax(x @ router), K)
        return jnp.square(layer(x, weights, chosen, up, down)).sum()

    return lambda x, router, up, down: jax.grad(loss, (0, 1, 2, 3))(x, router, up, down)


shapes = [(TOKENS, WIDTH), (WIDTH, EXPERTS), (EXPERTS, WIDTH, 2 * HIDDEN), (EXPERTS, HIDDEN, WIDTH)]
random = np.random.default_rng(0)
values = [np.float32(random.normal(size=shape) / 8) for shape in shapes]
shardings = tuple(NamedSharding(mesh, spec) for spec in (P("ep"), P(), P("ep"), P("ep")))
arrays = jax.device_put(tuple(values), shardings)

for layer in (by_inverse, by_adding, by_unknown_counts):
    step = gradients(layer)
    wanted = jax.jit(step)(*values)
    ours = shardc.jit(step, in_shardings=shardings, out_shardings=shardings)
    path = shardc.export(
        jax.jit(step, in_shardings=shardings, out_shardings=shardings), arrays, sys.argv[1]
    )
    with shardc.load(shardc.compile(path)) as model:
        for got in (ours(*arrays), model(*values).values()):
            for x, y in zip(got, wanted, strict=True):
                np.testing.assert_allclose(x, y, rtol=1e-3, atol=1e-4 * np.abs(y).max())
    collectives = shardc.explain(path)["collectives"]
    exchanges = [c for c in collectives if c["kind"] == "ragged_all_to_all"]
    others = max(c["bytes_sent"] for c in collectives if c not in exchanges)
    print(f"{layer.__name__}: {len(exchanges)} exchanges, and else at most {others} bytes")

# The indices travel once, and the rows twice in each direction. The rest is the router's gradient.
# CHECK: by_inverse: 5 exchanges, and else at most 6144 bytes
# CHECK: by_adding: 5 exchanges, and else at most 6144 bytes
# CHECK: by_unknown_counts: 5 exchanges, and else at most 6144 bytes

# The weights' gradients need no annotation to be computed where the weights are.
path = shardc.export(jax.jit(gradients(by_inverse), in_shardings=shardings), arrays, sys.argv[1])
print(
    "open results:",
    [c["kind"] for c in shardc.explain(path)["collectives"]].count("ragged_all_to_all"),
)
# CHECK: open results: 5
