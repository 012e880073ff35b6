# REQUIRES: jax
# RUN: %python %s %t

import jax
import jax.numpy as jnp
import numpy as np
from against_jax import compare, integers, normal
from jax import lax

x = normal(5, 6, 4)
wild = np.int32([[0, 4, -1], [7, -9, 2]])  # some are out of range
distinct = np.int32([3, 0, 9, -1])
starts = np.int32([[0, 0], [3, 5], [-2, 1], [2, 3]])


def window_gather(x, at):
    numbers = lax.GatherDimensionNumbers((0, 2, 3), (), (0, 1))
    return [
        lax.gather(x, at, numbers, (2, 3, 2), mode=mode, fill_value=9) for mode in ("clip", "fill")
    ]


def window_scatter(x, at, updates):
    numbers = lax.ScatterDimensionNumbers((1, 2, 3), (), (0, 1))
    return [lax.scatter_add(x, at, updates, numbers, mode=mode) for mode in ("clip", "drop")]


def updates(x, at, new):
    place = x.at[:, at]
    return (
        place.set(new),
        place.add(new),
        place.subtract(new),
        place.mul(new),
        place.max(new),
        place.min(new),
    )


def recurrence(weights, steps):
    def step(h, x):
        h = jnp.tanh(h @ weights + x)
        return h, h.sum(0)

    last, sums = lax.scan(step, steps[0], steps, reverse=True)
    return last.sum() + (sums**2).sum()


def collatz(n):
    def step(state):
        return jnp.where(state[0] % 2, 3 * state[0] + 1, state[0] // 2), state[1] + 1

    return lax.while_loop(lambda state: state[0].max() > 4, step, (n, 0))


def branches(x, i):
    return [lax.switch(k, [jnp.sin, jnp.flip, jnp.zeros_like], x) for k in (i - 5, i, i + 5)]


def samples(seed):
    a, b, c, d = jax.random.split(jax.random.key(seed), 4)
    return (
        jax.random.bits(a, (5, 3)),
        jax.random.normal(b, (7,)),
        jax.random.randint(c, (4, 2), 3, 50),
        jax.random.permutation(d, 9),
    )


def all_batching(x, updates):
    """No dimension is left to index, so the index vectors are empty."""
    at, numbers = np.zeros((5, 3, 0), np.int32), ((), (), (), (0,), (0,))
    rows = lax.gather(x, at, lax.GatherDimensionNumbers(*numbers), (1,), mode="clip")
    return rows, lax.scatter_max(x, at, updates, lax.ScatterDimensionNumbers(*numbers))


closed_over = jnp.asarray(normal(40, 40))
cases = {
    "all_batching": (all_batching, normal(5), normal(5, 3)),
    "closed_over": (lambda at: closed_over[at], distinct),
    "rows": (
        lambda x, at: [jnp.take(x, at, 0, mode=mode) for mode in ("fill", "clip", "wrap")],
        x,
        wild,
    ),
    "table": (
        lambda x, at: jax.value_and_grad(lambda x: (x[at] ** 2).sum())(x),
        normal(5, 8),
        wild,
    ),
    "two_indices": (lambda x, at: (x[at, at[::-1]], x[at, :, at], x[1:, at]), x, wild),
    "along_axis": (lambda x, at: jnp.take_along_axis(x, at, 1), x, integers(-8, 8, 5, 2, 4)),
    "diagonal": (
        lambda x, at: (
            x[jnp.arange(5), at],
            x.at[jnp.arange(5), at].set(0),
            x[jnp.arange(3), at[:3]],
            jnp.diagonal(x),
        ),
        x,
        integers(-2, 9, 5),
    ),
    "narrow_indices": (lambda x, at: x[at], x, np.uint8([4, 0, 200])),
    "integer_rows": (lambda x, at: (x[at], (x > 0)[at]), integers(-9, 9, 5, 3), wild),
    "window_gather": (window_gather, x, starts),
    "window_scatter": (window_scatter, x, starts, normal(4, 2, 3, 4)),
    "updates": (updates, x, distinct, normal(5, 4, 4)),
    "histogram": (lambda at: jnp.bincount(at.ravel(), length=6), integers(0, 9, 4, 5)),
    "dynamic_slice": (
        lambda x, at: [lax.dynamic_slice(x, (i, 1, j), (2, 3, 4)) for i, j in at],
        x,
        starts,
    ),
    "dynamic_update": (
        lambda x, new, at: [lax.dynamic_update_slice(x, new, (i, j, 1)) for i, j in at],
        x,
        normal(2, 3, 1),
        starts,
    ),
    "batched_slice": (
        jax.vmap(lambda x, at: lax.dynamic_slice_in_dim(x, at, 2)),
        x,
        integers(-2, 9, 5),
    ),
    "batched_update": (
        jax.vmap(lambda x, at: lax.dynamic_update_slice_in_dim(x, x[:2] + 1, at, 0)),
        x,
        integers(-2, 9, 5),
    ),
    "scan": (jax.value_and_grad(recurrence, (0, 1)), normal(4, 4), x),
    "while": (collatz, np.int32([6, 3, 1, 2])),
    "no_trips": (lambda x, n: lax.fori_loop(0, n, lambda _, x: x + 1, x), x, np.int32(0)),
    "swap": (
        lambda a, b: lax.fori_loop(0, 3, lambda _, s: (s[1], s[0] * 2), (a, b)),
        normal(6),
        normal(6),
    ),
    "switch": (branches, x, np.int32(1)),
    "cond": (jax.grad(lambda x: lax.cond(x.sum() > 0, lambda: (x**2).sum(), lambda: x.max())), x),
    "checkpoint": (jax.grad(jax.checkpoint(lambda x: jnp.sin(jnp.exp(x)).sum())), x),
    "random": (samples, np.int32(42)),
}

compare(cases)
