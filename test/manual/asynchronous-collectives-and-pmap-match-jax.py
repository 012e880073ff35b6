# REQUIRES: jax
# RUN: %python %s %t
import sys

import jax
import numpy as np
import shardc
from by_hand import RING, normal, on_each
from jax import lax
from jax._src.lax import parallel  # JAX makes only some of the asynchronous ones public


def check(function, reference, x):
    wanted = jax.jit(reference)(x)
    model = shardc.load(shardc.compile(shardc.export(jax.jit(function), (x,), sys.argv[1])))
    for got in (shardc.jit(function)(x), model(x)["result0"]):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


def chain(run):
    @on_each
    def body(u):
        u = u * run("psum", u, "x")
        u = run("all_to_all", run("ppermute", u, "x", RING[:3]), "x", 1, 0, tiled=True)
        u = run("psum_scatter", u, "y", scatter_dimension=0, tiled=True)
        return run("all_gather", u, "y", axis=1, tiled=True)

    return body


def started(name, *arguments, **options):
    return getattr(parallel, f"{name}_start")(*arguments, **options).done()


def plain(name, *arguments, **options):
    return getattr(lax, name)(*arguments, **options)


check(chain(started), chain(plain), normal(16, 8))

jax.set_mesh(None)
mapped = jax.pmap(lambda u: u * lax.pmean(u, "i") + lax.axis_index("i"), "i")
gradient = jax.grad(lambda x: jax.numpy.sin(mapped(x)).sum())
check(gradient, gradient, normal(8, 3))
