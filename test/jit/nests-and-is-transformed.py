# RUN: %python %s

import jax
import jax.numpy as jnp
import shardc
from jax.sharding import AxisType, Mesh
from jit_checks import compilations, is_sharded, mesh, named, normal, regions, same


@jax.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -0.5, 0.5),))


def layer(x, w):
    return jnp.tanh(x @ w)


def loss(x, w):
    y = jax.checkpoint(layer)(x, w)
    y, _ = jax.lax.scan(lambda y, _: (jnp.sin(y), None), y, length=2)
    return (clipped(y) ** 2).sum(), y.argmax(1)


x, w = normal((8, 6), named("x")), normal((6, 4), named(None, "y"))
ours = shardc.jit(layer)
given = shardc.jit(layer, in_shardings=(named("x"), named(None, "y")), out_shardings=named("x"))


def agrees(transform, *args, function=layer, planned=ours):
    same(transform(planned)(*args), jax.jit(transform(function))(*args))


# Inside jax.jit it finds its operands' shardings, or brings its own, and so the devices.
def outer(f):
    return jax.jit(lambda x, w: f(x, w) + 1)


agrees(outer, x, w)
assert regions(outer(ours).lower(x, w)) == 1
assert regions(jax.jit(lambda x, w: ours(1 - x, jnp.sin(w))).lower(x, w)) == 1
agrees(outer, normal((8, 6)), normal((6, 4)), planned=given)
agrees(lambda f: shardc.jit(lambda x, w: f(x, w) + 1), x, w, planned=given)
agrees(
    lambda f: lambda x, w: jax.lax.map(lambda x: f(x, w), x), normal((2, 8, 6)), w, planned=given
)
same(jax.jit(lambda x, w: shardc.jit(lambda x: layer(x, w))(x))(x, w), layer(x, w))


# Both halves of a derivative are planned, and compiled once.
def gradient(f):
    return jax.value_and_grad(f, (0, 1), has_aux=True)


planned = shardc.jit(loss)
agrees(gradient, x, w, function=loss, planned=planned)
with compilations(0):
    _, gradients = gradient(planned)(x, w)
is_sharded(gradients[1], w.sharding)
agrees(lambda f: jax.jit(gradient(f)), x, w, function=loss, planned=planned)
assert regions(jax.jit(gradient(planned)).lower(x, w)) == 2


def by_weight(f):
    return jax.grad(lambda x, w: f(x, w).sum(), 1)


agrees(by_weight, x, w, planned=given)
agrees(lambda f: jax.jit(by_weight(by_weight(jax.checkpoint(f)))), x, w)
agrees(lambda f: lambda *args: jax.jvp(f, args, args), x, w)
agrees(lambda f: jax.jit(jax.jacfwd(f)), x, w)


# What has no derivative stays without one. Zeros in its place would meet the infinite slope of
# sqrt at 0, and a while loop that cannot be transposed.
@jax.custom_vjp
def scaled(x, scale):
    return x * scale


scaled.defvjp(lambda x, scale: (x * scale, scale), lambda scale, g: (g * scale, None))


def with_peak(x):
    return x * 2, jax.lax.stop_gradient(x).max()


def slope_of_root(f):
    return lambda x: jax.jvp(lambda x: jnp.sqrt(f(x)[1]), (x,), (x + 1,))


def through_loop(f):
    def total(x):
        y, peak = f(x)
        return y.sum() * jax.lax.while_loop(lambda n: n < 3, lambda n: n + 1, peak)

    return jax.grad(total)


def by_root(f):
    return jax.grad(lambda x: (f(x, jnp.sqrt(x)) + f(x, jnp.sqrt(x.max()))).sum())


for transform, function in [
    (slope_of_root, with_peak),
    (through_loop, with_peak),
    (by_root, scaled),
]:
    same(transform(shardc.jit(function))(x * 0), transform(function)(x * 0))

# vmap, with a result that has no batch dimension, and over a mesh axis.
batch = normal((8, 2, 6), named("x"))
agrees(lambda f: jax.vmap(f, (1, None)), batch, w, planned=given)
agrees(lambda f: jax.jit(jax.vmap(by_weight(f), (1, None))), batch, w)
pair = shardc.jit(lambda x, w: (layer(x, w), w * 2))
same(jax.vmap(pair, (1, None), (0, None))(batch, w)[1], w * 2)
columns = shardc.jit(layer, out_shardings=named(None, "y"))
spread = jax.jit(jax.vmap(columns, (1, None), spmd_axis_name="x"))
is_sharded(spread(batch, w), named("x", None, "y"))

# The same on Explicit axes.
explicit = Mesh(mesh.devices, mesh.axis_names, (AxisType.Explicit,) * 2)
x, w = jax.device_put((x, w), (named("x", on=explicit), named(None, "y", on=explicit)))
batch = jax.device_put(batch, named("x", on=explicit))
with jax.set_mesh(explicit):
    agrees(lambda f: jax.jit(by_weight(f)), x, w)
    agrees(lambda f: jax.vmap(f, (0, None)), batch, w)
