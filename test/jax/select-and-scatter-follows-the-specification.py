# The forms that autodiff does not write: a strict comparison, and negative padding.
# REQUIRES: jax
# RUN: %python %s %t
import itertools
import operator
import sys

import jax
import numpy as np
import shardc
from jax import lax
from jax._src.lax.windowed_reductions import _select_and_scatter

WINDOW, STRIDES = (3, 2), (2, 1)
CROPS = [((0, 0), (0, 0)), ((-1, 0), (0, -2))]
PADDINGS = [((1, 2), (1, 0)), ((-1, 1), (0, -2))]
FORMS = [*itertools.product(["gt", "lt", "ge"], CROPS), *itertools.product(["ge"], PADDINGS)]


def source(x, padding):
    return lax.reduce_window(x + 1, 0.0, lax.add, WINDOW, STRIDES, padding)


def scatter(x, name, padding):
    select, values = getattr(lax, name), source(x, padding)
    return _select_and_scatter(x, select, WINDOW, STRIDES, padding, values, np.float32(2), lax.add)


def specified(x, name, padding):
    result = np.full_like(x, 2)
    low = np.transpose(padding)[0]
    for place, value in np.ndenumerate(source(x, padding)):
        chosen = None
        for offset in np.ndindex(WINDOW):
            at = np.multiply(place, STRIDES) + offset - low
            is_inside = all(at >= 0) and all(at < x.shape)
            if is_inside and not (chosen and getattr(operator, name)(x[chosen], x[tuple(at)])):
                chosen = tuple(at)
        result[chosen] += value
    return result


ties = np.float32(np.random.default_rng(0).integers(0, 3, (8, 7)))
forms = jax.jit(lambda x: jax.numpy.stack([scatter(x, *form) for form in FORMS]))
model = shardc.load(shardc.compile(shardc.export(forms, (ties,), sys.argv[1])))
np.testing.assert_array_equal(model(ties)["result0"], [specified(ties, *form) for form in FORMS])

# With padding, XLA's CPU would not break these ties as the specification does.
padded = jax.jit(lambda x: scatter(x, "gt", PADDINGS[0]))
with np.testing.assert_raises_regex(shardc.Error, "select_and_scatter"):
    shardc.compile(shardc.export(padded, (ties,), sys.argv[1]))
