# JAX cannot run this collective on a CPU, so the expected values come from its definition.
# REQUIRES: jax
# RUN: rm -rf %t && %python %s %t

import itertools
import sys

import jax
import numpy as np
import shardc
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 3)
mesh = Mesh(np.array(jax.devices()), ("x",))
random = np.random.default_rng(0)

# Each rank sends two runs to each rank. They overlap where they are read, and leave gaps.
sizes = random.integers(0, 4, (3, 3, 2))  # sender, receiver, run
starts = random.integers(0, 3, sizes.shape)
received = sizes.transpose(1, 0, 2)
places = (np.cumsum(received.reshape(3, 6) + 1, 1).reshape(3, 3, 2) - received).transpose(1, 0, 2)
rows, output = (np.float32(random.normal(size=(3, n, 4))) for n in (5, 25))

wanted = output.copy()
for i, j, run in itertools.product(range(3), range(3), range(2)):
    source, target = (
        slice(x[i, j, run], x[i, j, run] + sizes[i, j, run]) for x in (starts, places)
    )
    wanted[j, target] = rows[i, source]


@jax.shard_map(mesh=mesh, in_specs=P("x"), out_specs=P("x"))
def exchange(*operands):
    return jax.lax.ragged_all_to_all(*operands, axis_name="x")


tables = [np.int32(x).ravel() for x in (starts, sizes, places, received)]
values = [rows.reshape(-1, 4), output.reshape(-1, 4), *tables]
arrays = jax.device_put(values, NamedSharding(mesh, P("x")))
with shardc.load(shardc.compile(shardc.export(jax.jit(exchange), arrays, sys.argv[1]))) as model:
    np.testing.assert_array_equal(model(*values)["result0"], wanted.reshape(-1, 4))
np.testing.assert_array_equal(shardc.jit(exchange)(*arrays), wanted.reshape(-1, 4))
