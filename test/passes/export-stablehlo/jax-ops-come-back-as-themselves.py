# What the importer takes apart reaches XLA as the ops that JAX wrote, and gives the same values.
# REQUIRES: jax
# RUN: %python %s

import re
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import shardc
from jax import lax

COSTLY = (
    r"hlo\.(convolution|dot_general|reduce_window|sort|top_k|gather|scatter|dynamic_\w+)\b(?!<)"
)
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


def indices(bound, *shape):
    return rng.integers(0, bound, shape).astype(np.int32)


def convolution(strides, padding, layout=("NHWC", "HWIO", "NHWC"), **options):
    def loss(x, kernel):
        y = lax.conv_general_dilated(
            x, kernel, strides, padding, dimension_numbers=layout, **options
        )
        return (y * y).sum()

    return jax.grad(loss, (0, 1))


def pooling(initial, combine):
    return lambda x: lax.reduce_window(x, initial, combine, (1, 3, 4, 1), (1, 2, 1, 1), "SAME")


IMAGES, CACHE = normal(2, 9, 8, 4), normal(2, 32, 4)
CASES = {
    "strided": (convolution((2, 1), "SAME"), IMAGES, normal(3, 3, 4, 6)),
    "pointwise": (convolution((2, 2), "SAME"), IMAGES, normal(1, 1, 4, 6)),
    "depthwise": (convolution((1, 1), "SAME", feature_group_count=4), IMAGES, normal(3, 3, 1, 4)),
    "dilated": (
        convolution((1, 1), "VALID", ("NCHW", "OIHW", "NCHW"), rhs_dilation=(2, 1)),
        IMAGES,
        normal(5, 9, 2, 3),
    ),
    "max pooling": (pooling(-np.inf, lax.max), IMAGES),
    "sum pooling": (pooling(0.0, lax.add), IMAGES),
    "sort": (lambda *xs: lax.sort(xs, num_keys=1), indices(9, 2, 32, 4), CACHE),
    "top k": (lambda x: lax.top_k(x, 2), CACHE),
    "slice": (lambda x, i: lax.dynamic_slice(x, (0, i, i), (2, 5, 1)), CACHE, np.int32(30)),
    "slices": (jax.vmap(lambda x, i: lax.dynamic_slice(x, (i, 0), (5, 4))), CACHE, indices(40, 2)),
    "token": (
        lambda x, u, i: lax.dynamic_update_slice(x, u, (0, i, 0)),
        CACHE,
        normal(2, 1, 4),
        40,
    ),
    "prompt": (
        lambda x, u, i: lax.dynamic_update_slice(x, u, (0, i, 0)),
        CACHE,
        normal(2, 7, 4),
        28,
    ),
    "rows": (lambda x, u, i: x.at[jnp.arange(2), i].set(u), CACHE, normal(2, 4), indices(32, 2)),
    "bytes": (
        lambda x, y: lax.dot(x, y, preferred_element_type=np.int32),
        *indices(256, 2, 8, 8).astype(np.int8),
    ),
}

for name, (function, *args) in CASES.items():
    theirs, ours = (jit(function).lower(*args) for jit in (jax.jit, shardc.jit))
    wanted, found = (Counter(re.findall(COSTLY, x.as_text())) for x in (theirs, ours))
    assert wanted and found == wanted, (name, found, wanted)
    for x, y in zip(*(jax.tree.leaves(x.compile()(*args)) for x in (ours, theirs)), strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-5, atol=1e-4, err_msg=name)
