# Softmax, log-softmax and their backward ops, for each pair of softmax and sharded dimension.
# RUN: %python %s %t

import itertools

import numpy as np
from differential.cases import Suite, along, normal

suite = Suite({"x": 4})


def add_case(name, data, dim, sharding, grad_sharding):
    case = suite.case(name, *np.shape(data), "dim", dim)
    y = case.op(name, case.input(data, sharding=sharding), dim=dim, sharded=sharding)
    case.keep(y, sharding)
    # The gradient of a sum gives zeros, which hide most faults.
    of_sum = case.op("broadcast", case.input(1), shape=y.shape)
    for grad in (of_sum, case.input(normal(*y.shape), sharding=grad_sharding)):
        case.op(f"{name}_backward", y, grad, dim=dim, sharded=sharding)


for name in ("softmax", "log_softmax"):
    for dim, cut in itertools.product([0, 1, 2, -1], repeat=2):
        add_case(name, normal(8, 12, 16), dim, along(3, x=cut), along(3, x=cut))
    for shape, dims in [((20, 30), [0, 1]), ((2, 4, 6, 10), [0, 1, -4]), ((9,), [0])]:
        for dim in dims:
            add_case(name, normal(*shape), dim, along(len(shape), x=dim), along(len(shape), x=-1))
    add_case(name, normal(), 0, "[]", "[]")
    add_case(name, 5 * normal(8, 4096), -1, along(2, x=1), along(2, x=0))

    # The ranks hold 2, 2, 1 and 0 columns, and some see nothing but -inf in a row.
    masked = np.where([[1, 1, 0, 0, 0], [0, 0, 0, 0, 1], [1, 0, 1, 1, 0]], normal(3, 5), -np.inf)
    add_case(name, masked, 1, along(2, x=1), along(2, x=1))
suite.run()
