# Casts between all types saturate, wrap, or round to nearest even; bitcasts keep the bits.
# RUN: %python %s %t

import numpy as np
from differential.cases import Suite, edge_values
from differential.program import FLOATS, TYPES, stored

halfway = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11, 65519, 65520, 2**-25, 3 * 2**-25]
bounds = [
    sign * 2.0**bits + d
    for bits in (7, 8, 15, 16, 31, 32, 63, 64)
    for sign in (1, -1)
    for d in (-1, 0, 1)
]

suite = Suite()
for source in TYPES:
    values = edge_values(source)
    if source in FLOATS:
        values = np.concatenate([values, stored(halfway + bounds, source)])
    case = suite.case("from", source, ulps=0)
    x = case.input(values, source)
    for target in TYPES:
        case.op("cast", x, type=target)
        if "i1" not in (source, target) and np.dtype(TYPES[target]).itemsize == values.itemsize:
            case.op("bitcast", x, type=target)
suite.run()
