# RUN: %python %s

import jax
import jax.numpy as jnp
import shardc
from jax.sharding import Mesh
from jit_checks import named, normal, regions, same

x = normal((8, 4), named("x", "y"))
constrain = jax.lax.with_sharding_constraint
line = named("z", on=Mesh(jax.devices(), ("z",)))


def grid_first(x):
    return constrain(jnp.sin(constrain(x, named(None, "y"))) @ x.T, line)


def line_first(x):
    return constrain(jnp.sin(constrain(x, line)) @ x.T, named(None, "y"))


for function in (grid_first, line_first):
    planned = shardc.jit(function)
    same(planned(x), jax.jit(function)(x))
    assert regions(planned.lower(x)) == 1
