# REQUIRES: jax
# RUN: %python %s %t | FileCheck %s
import sys

import jax
import numpy as np
import shardc

jax.config.update("jax_num_cpu_devices", 3)
x = np.arange(6, dtype=np.float32)


def rotate(x):
    return jax.lax.ppermute(x, "x", [(0, 1), (1, 2), (2, 0)])


mesh = jax.make_mesh((3,), ("x",), axis_types=(jax.sharding.AxisType.Auto,))
function = jax.jit(jax.shard_map(rotate, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x")))
model = shardc.load(shardc.compile(shardc.export(function, (x,), sys.argv[1], mesh={"x": 3})))
print(model(x)["result0"])
# CHECK: [4. 5. 0. 1. 2. 3.]

try:
    shardc.export(function, (x,), sys.argv[1], mesh={"x": 2})
except shardc.Error as error:
    print(error)
# CHECK: the function's mesh is {'x': 3}, not {'x': 2}
