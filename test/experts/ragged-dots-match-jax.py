# REQUIRES: jax
# RUN: rm -rf %t && %python %s %t

import jax
import jax.numpy as jnp
import numpy as np
from against_jax import compare, normal, with_gradients
from jax import lax


def general(summed, batch, ragged, group):
    numbers = lax.RaggedDotDimensionNumbers((summed, batch), [ragged], group)
    return lambda x, y, sizes: lax.ragged_dot_general(x, y, sizes, numbers)


def half(*shape):
    return normal(*shape, dtype=jnp.bfloat16)


def widening(x, w, sizes):
    return lax.ragged_dot(x, w, sizes, preferred_element_type=jnp.float32)


def reading_sorted_rows(x, w, experts):
    """One row of the sorted product is not that row of the unsorted one."""
    order = jnp.argsort(experts)
    y = lax.ragged_dot(x[order], w, jnp.bincount(experts, length=len(w)))
    return y[0], (y + jnp.roll(y, 1, 0))[jnp.argsort(order)]


SIZES = np.int32([3, 0, 5, 1])  # of 11 rows, so the last two are in no group
BATCHED = np.int32([[3, 0, 5, 1], [0, 9, 0, 2]])
NONE, FIRST = ([], []), ([0], [0])
rows, weights = normal(11, 6), normal(4, 6, 7)

compare(
    {
        "rows": with_gradients(lax.ragged_dot, rows, weights, SIZES, wrt=2),
        "bf16": with_gradients(lax.ragged_dot, half(11, 6), half(4, 6, 7), SIZES, wrt=2),
        "widening": (widening, half(11, 6), half(4, 6, 7), SIZES),
        "no_rows": (lax.ragged_dot, rows, weights, SIZES * 0),
        "too_many_rows": (lax.ragged_dot, rows, weights, SIZES * 2),
        "one_row": (reading_sorted_rows, rows, weights, np.arange(11, 0, -1, np.int32) % 4),
        "integers": (lax.ragged_dot, np.int32(rows * 3), np.int32(weights * 3), SIZES),
        "transposed": (general(([0], [2]), NONE, 1, [0]), normal(6, 11), normal(4, 7, 6), SIZES),
        "summed": (general(([0], [0]), NONE, 0, []), rows, normal(11, 7), SIZES),
        "batched": (jax.vmap(lax.ragged_dot), normal(2, 11, 6), normal(2, 4, 6, 7), BATCHED),
        "batched_summed": (
            general(([2], [1]), FIRST, 2, []),
            *(normal(2, 6, 11), normal(2, 11, 7), BATCHED),
        ),
        "ragged_batch": (
            general(([2], [1]), FIRST, 0, []),
            *(normal(11, 2, 6), normal(11, 6, 3), np.int32([3, 0, 5, 3])),
        ),
    }
)
