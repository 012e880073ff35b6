# REQUIRES: jax
# RUN: env JAX_ENABLE_X64=1 %python %s %t

import jax.numpy as jnp
import numpy as np
from against_jax import compare, normal
from jax import lax


def lookups(table, at):
    rows = [jnp.take(table, at, 0, mode=mode) for mode in ("clip", "fill")]
    return rows, lax.dynamic_slice_in_dim(table, at[-1], 2)


cases = {}
for limits in map(np.iinfo, (np.int64, np.uint64)):
    x = np.array([0, 1, 63, 64, 2**40 + 1, 2**53 + 1, limits.min, limits.max], limits.dtype)
    for name in ["add", "mul", "div", "rem", "lt", "shift_left", "shift_right_arithmetic"]:
        cases[f"{name}_{limits.dtype}"] = (getattr(lax, name), x[:, None], x[None])
    cases[f"rows_{limits.dtype}"] = (lambda x: (x.max(), x.argmin(), jnp.sort(x), x.cumsum()), x)
    cases[f"lookups_{limits.dtype}"] = (lookups, normal(70, 3), x)
# As a double this initial value would pass for the minimum's identity.
cases["initial"] = (
    lambda x: lax.reduce(x, np.int64(2**63 - 2), lax.min, (0,)),
    np.int64([2**63 - 1] * 2),
)

compare(cases)
