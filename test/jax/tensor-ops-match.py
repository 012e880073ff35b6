# REQUIRES: jax
# RUN: %python %s %t

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from against_jax import compare, integers, normal
from jax import lax

x, whole = normal(4, 5, 6), integers(-9, 9, 4, 7)
holes = np.float32([[1, np.nan, 3, np.nan], [-np.inf] * 4, [2, 5, 5, np.inf], [0, -0.0, 0, -1]])


def convolution(*shapes, **options):
    def both_ways(x, kernel):
        y, pullback = jax.vjp(partial(lax.conv_general_dilated, **options), x, kernel)
        return y, pullback(y)

    return both_ways, *(normal(*shape) for shape in shapes)


def windows(x):
    return (
        lax.reduce_window(x, -np.inf, lax.max, (1, 3, 2), (1, 2, 2), "SAME"),
        lax.reduce_window(
            x, 0.0, lax.add, (2, 1, 3), (1, 1, 2), [(1, 0), (0, 0), (2, 1)], (1, 1, 2), (2, 1, 1)
        ),
    )


def sum_and_product(a, b):
    return lax.reduce(
        (a, b), (np.float32(1), np.int32(1)), lambda p, q: (p[0] + q[0], p[1] * q[1]), (1,)
    )


cases = {
    "broadcast": (lambda x: lax.broadcast_in_dim(x, (4, 2, 7, 3), (0, 2)), whole),
    "reshape": (lambda x: (x.reshape(10, 12), x.transpose(2, 0, 1).ravel(), x[..., None, :]), x),
    "slice": (lambda x: (x[1:, ::2, 1:6:3], x[::-1, :, ::-2], x[2], x[:, 3:3]), x),
    "concatenate": (
        lambda x: (
            jnp.concatenate([x, x[:, :2], x[:, :0]], 1),
            jnp.stack([x, -x], 2),
            jnp.roll(x, 2, 1),
        ),
        x,
    ),
    "pad": (
        lambda x, v: (lax.pad(x, v, [(1, 2, 0), (-1, 0, 1), (2, -3, 2)]), jnp.pad(x, 2, "reflect")),
        x,
        normal(),
    ),
    "iota": (lambda x: (jnp.triu(x), x + jnp.arange(6.0), jnp.eye(3, 4), jnp.linspace(0, 1, 5)), x),
    "constants": (
        lambda x: (x * np.arange(6, dtype=np.float32), jnp.where(np.eye(5, 6) > 0, x, 0)),
        x,
    ),
    "dot": (
        lambda a, b: (jnp.einsum("abc,cda->dba", a, b), jnp.einsum("abc,cda->bd", a, b)),
        x,
        normal(6, 3, 4),
    ),
    "outer": (lambda a, b: (jnp.tensordot(a, b, 0), a @ a), normal(5), normal(3)),
    "integer_dot": (
        lambda a: lax.dot(a, a.T, preferred_element_type=np.int32),
        whole.astype(np.int8) * 14,
    ),
    "bf16_dot": (
        lambda a: (a @ a.T, jnp.matmul(a, a.T, preferred_element_type=np.float32)),
        normal(5, 9, dtype=jnp.bfloat16),
    ),
    "empty_dot": (lambda a: a[:, :0] @ a[:0], normal(3, 3)),
    "reduce": (
        lambda x: (x.sum((0, 2)), x.prod(1), x.max(), x.min(0), x.var(1), x.max(2, initial=0.5)),
        x,
    ),
    "reduce_integers": (
        lambda x: (x.sum(0), x.max(1), (x > 0).any(1), (x > -9).all(0), x.argmin(0)),
        whole,
    ),
    "reduce_bits": (lambda x: (jnp.bitwise_xor.reduce(x, 1), jnp.bitwise_or.reduce(x, 0)), whole),
    "reduce_holes": (
        lambda x: (x.max(1), x.min(1), x.argmax(1), x.argmin(1), jnp.nansum(x, 0)),
        holes,
    ),
    "reduce_nothing": (lambda x: x[:, :0].sum(1), x),
    "variadic": (sum_and_product, normal(4, 7), whole % 3 + 1),
    "cumulative": (
        lambda x: (
            x.cumsum(1),
            x.cumprod(0),
            lax.cummax(x, 2),
            lax.cummin(x, 1, reverse=True),
            lax.cumlogsumexp(x, 2),
        ),
        x,
    ),
    "cumulative_integers": (lambda x: (x.cumsum(1), lax.cummax(x, 0)), whole),
    "windows": (windows, x),
    "sort": (
        lambda x: (jnp.sort(x, 1), jnp.argsort(x, 0), jnp.argsort(x, 1, descending=True)),
        holes,
    ),
    "sort_by_two_keys": (
        lambda a, b, c: lax.sort((a, b, c), num_keys=2),
        whole % 2,
        whole[::-1] % 3,
        normal(4, 7),
    ),
    "top_k": (lambda x, n: (lax.top_k(x, 2), lax.top_k(n % 4, 3)), x, whole),
    "patches": convolution(
        (2, 8, 12, 3),
        (4, 4, 3, 5),
        window_strides=(4, 4),
        padding="VALID",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    ),
    "overlapping": convolution(
        (2, 3, 7, 6),
        (4, 3, 3, 2),
        window_strides=(2, 1),
        padding=((1, 2), (-1, 1)),
        rhs_dilation=(1, 2),
    ),
    "grouped": convolution(
        (2, 6, 9), (4, 3, 3), window_strides=(1,), padding=((2, 0),), feature_group_count=2
    ),
}

compare(cases)
