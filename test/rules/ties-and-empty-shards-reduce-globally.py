# An empty shard adds nothing to a reduction, and a tie across ranks goes to the first index.
# RUN: %python %s %t

import numpy as np
from differential.cases import Suite, along, normal

suite = Suite({"x": 4})
by_column = along(2, x=1)  # the ranks hold 2, 2, 1 and 0 of 5 columns
nan, inf = np.nan, np.inf
rows = [[-3, -1, -2, -1, -1], [4, 2, 2, 4, 2], [1, 2, nan, 9, nan], [-inf] * 5, [inf] * 5]

for type, data in [("f32", rows), ("bf16", rows), ("i32", rows[:2]), ("ui8", rows[:2])]:
    case = suite.case("reduce", type, ulps=1)
    x = case.input(data, type, by_column)
    for kind in ["sum", "product", "max", "min", *["mean"] * ("f" in type)]:
        case.op("reduce", x, kind=kind, dims=[1])
    for smallest in (False, True):
        case.op("argmax", x, type="i32", dim=1, smallest=smallest)

case = suite.case("variance")
case.op(
    "layer_norm",
    case.input(100 + normal(64, 5), sharding=by_column),
    epsilon=1e-5,
    sharded=by_column,
)

for start in (-2, 3, 7):
    case = suite.case("clamped_update")
    cache, at = (
        case.input(normal(3, 5), sharding=by_column),
        case.input(start + np.arange(2), "i32"),
    )
    options = {"kind": "set", "equation": "dt,s->ds", "out_of_range": "clamp", "sharded": by_column}
    case.op("scatter", cache, case.input(normal(3, 2)), at, **options)
suite.run()
