# XLA lacks this collective on CPUs, so NumPy gives its meaning.
# REQUIRES: jax
# RUN: %python %s %t
import sys

import jax
import numpy as np
import shardc
from by_hand import along_x, normal

rows, output = normal(4, 9, 3), normal(4, 10, 3)
sizes = np.random.default_rng(0).integers(0, 3, (4, 4), np.int32)  # by sender and receiver
starts, places = sizes.cumsum(1, np.int32) - sizes, sizes.cumsum(0, np.int32) - sizes + 1
wanted = output.copy()
for (sender, receiver), size in np.ndenumerate(sizes):
    start, place = starts[sender, receiver], places[sender, receiver]
    wanted[receiver, place : place + size] = rows[sender, start : start + size]


@along_x
def exchange(*arguments):
    return jax.lax.ragged_all_to_all(*(x[0] for x in arguments), axis_name="x")[None]


arguments = rows, output, starts, sizes, places, sizes.T.copy()
np.testing.assert_array_equal(shardc.jit(exchange)(*arguments), wanted)
used = jax.jit(exchange, keep_unused=True)
model = shardc.load(shardc.compile(shardc.export(used, arguments, sys.argv[1])))
np.testing.assert_array_equal(model(*arguments)["result0"], wanted)
