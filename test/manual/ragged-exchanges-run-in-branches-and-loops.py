# REQUIRES: jax
# RUN: timeout 300 %python %s %t
import sys

import jax
import jax.numpy as jnp
import numpy as np
import shardc
from by_hand import XY, YX, along_x, normal, on_each, varying
from jax import P, lax


def ragged(rows, axes):
    """An ordinary all-to-all of one row for each member."""
    members, here = lax.axis_size(axes), lax.axis_index(axes)
    ones = jnp.ones(members, int)
    starts = jnp.arange(members)
    return lax.ragged_all_to_all(rows, 0 * rows, starts, ones, here * ones, ones, axis_name=axes)


def plain(rows, axes):
    return lax.all_to_all(rows, axes, 0, 0, tiled=True)


def written(exchange):
    def body(u):
        def among_y(u):
            return jnp.concatenate([exchange(jnp.sin(u[:2]), "y"), u[2:]])

        u = lax.cond(lax.axis_index("x") == 1, among_y, jnp.cos, u)
        return exchange(jnp.sin(exchange(u, YX)), XY)

    return on_each(body, check_vma=False)


def experts(x, up, down, axis):
    """The planner sends rows to their experts along `axis`."""
    x, up, down = (lax.with_sharding_constraint(t, P(axis)) for t in (x, up, down))
    chosen = x[:, : len(up)].argmax(1)
    order, sizes = jnp.argsort(chosen), jnp.bincount(chosen, length=len(up))
    rows = lax.ragged_dot(jnp.tanh(lax.ragged_dot(x[order], up, sizes)), down, sizes)
    return lax.with_sharding_constraint(rows[jnp.argsort(order)], P(axis))


def experts_on_one_stage(x, up, down):
    def body(x, up, down):
        up, down = varying(up), varying(down)
        return lax.cond(lax.axis_index("x") == 1, lambda: experts(x, up, down, "y"), lambda: x)

    return along_x(body, (P("x"), P(), P()))(x, up, down)


def experts_until_small(x, up, down):
    return lax.while_loop(lambda x: abs(x).max() > 1, lambda x: experts(x, up, down, "x") / 2, x)


layer = normal(1024, 128), normal(4, 128, 256) / 12, normal(4, 256, 128) / 16
for function, reference, arguments in [
    (written(ragged), written(plain), (normal(64, 3),)),
    (experts_on_one_stage, experts_on_one_stage, layer),
    (experts_until_small, experts_until_small, layer),
]:
    wanted = jax.jit(reference)(*arguments)
    path = shardc.export(jax.jit(function), arguments, sys.argv[1])
    assert "ragged_all_to_all" in [c["kind"] for c in shardc.explain(path)["collectives"]]
    native = shardc.load(shardc.compile(path))(*arguments)["result0"]
    for got in (native, shardc.jit(function)(*arguments)):
        np.testing.assert_allclose(got, wanted, atol=1e-4)
