# REQUIRES: jax
# RUN: %python %s %t
import sys

import jax
import numpy as np
import shardc
from by_hand import RING, along_x, columns_over_y, normal, on_each
from jax import lax

CASES = {
    "sum": on_each(lambda u: u * lax.pmean(u.mean(0), "x") + lax.ppermute(u, "x", RING[:3])),
    "gather": on_each(lambda u: lax.all_gather(u, "x", axis=1, tiled=True).cumsum(1)),
    "scatter": on_each(lambda u: lax.psum_scatter(u, "y", tiled=True)),
    "exchange": on_each(lambda u: lax.all_to_all(u, "y", 0, 1, tiled=True)),
    "planned": along_x(lambda u: lax.all_gather(columns_over_y(u), "x", tiled=True).sum(1)),
    "trips": on_each(
        lambda u: lax.fori_loop(
            0, lax.axis_index("x"), lambda _, u: u / 2 + lax.psum(u / 4, "y"), u
        )
    ),
}
everything = jax.jit(lambda x: {name: case(x) for name, case in CASES.items()})
shape = jax.export.symbolic_shape("16*n, m", constraints=["n <= 4", "m <= 9"])
path = shardc.export(everything, (jax.ShapeDtypeStruct(shape, "float32"),), sys.argv[1])
model = shardc.load(shardc.compile(path))
for x in (normal(16, 1), normal(48, 5)):
    got = model(x)
    for name, wanted in everything(x).items():
        np.testing.assert_allclose(got[name], wanted, atol=1e-4, err_msg=name)
