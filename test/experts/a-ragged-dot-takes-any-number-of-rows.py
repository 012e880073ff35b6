# REQUIRES: jax
# RUN: %python %s %t
import sys

import jax
import jax.numpy as jnp
import numpy as np
import shardc
from jax import lax

RAGGED_BATCH = lax.RaggedDotDimensionNumbers((((2,), (1,)), ((0,), (0,))), [0], [])


def everything(x, weights, sizes):
    def loss(x, weights):
        return jnp.sin(lax.ragged_dot(x, weights, sizes)).sum()

    dx, dw = jax.grad(loss, (0, 1))(x, weights)
    y = lax.ragged_dot(x, weights, sizes)
    outer = lax.ragged_dot_general(x[:, :, None], y[:, None], sizes, RAGGED_BATCH)
    return {"y": y, "dx": dx, "dw": dw, "outer": outer, "best": lax.approx_max_k(y, 2)[0]}


def compiled(function, rows, weights, sizes):
    types = map(jax.ShapeDtypeStruct, (rows, weights, sizes), ("float32", "float32", "int32"))
    options = {"mesh": {"x": 3}, "shardings": {"x": ("x", ...)}}
    return shardc.compile(shardc.export(jax.jit(function), [*types], sys.argv[1], **options))


(n,) = jax.export.symbolic_shape("n", constraints=["n <= 16"])
model = shardc.load(compiled(everything, (n, 8), (4, 8, 5), (4,)))
random = np.random.default_rng(0)
for sizes in np.int32([[0, 1, 0, 0], [2, 0, 4, 1], [4, 4, 3, 5]]):
    x, weights = (np.float32(random.normal(size=shape)) for shape in [(sizes.sum(), 8), (4, 8, 5)])
    got = model(x, weights, sizes)
    for name, wanted in jax.jit(everything)(x, weights, sizes).items():
        np.testing.assert_allclose(got[name], wanted, atol=1e-4, err_msg=name)


def batched(x, weights, sizes):
    numbers = lax.RaggedDotDimensionNumbers((((2,), (2,)), ((0,), (0,))), [1], [1])
    return lax.ragged_dot_general(x, weights, sizes, numbers)


with np.testing.assert_raises_regex(shardc.Error, "needs a fixed number of groups"):
    compiled(batched, (n, 6, 8), (n, 4, 8, 5), (n, 4))
