# REQUIRES: jax
# RUN: %python %s %t
import sys

import jax
import numpy as np
import shardc
from jax.experimental.layout import Layout, with_layout_constraint


@jax.jit
def placed(x):
    return with_layout_constraint(x * 2, Layout((1, 0))) + 1


shape = jax.export.symbolic_shape("n, 3", constraints=["n <= 8"])
path = shardc.export(placed, (jax.ShapeDtypeStruct(shape, "float32"),), sys.argv[1])
x = np.arange(15, dtype=np.float32).reshape(5, 3)
np.testing.assert_array_equal(shardc.load(shardc.compile(path))(x)["result0"], x * 2 + 1)
