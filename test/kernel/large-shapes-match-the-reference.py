# What only large tensors get: tiles, reductions in two steps, trees of pieces, borrowed results.
# RUN: %python %s %t

import numpy as np
from differential.cases import Suite, along, integers, normal

suite = Suite({"x": 2})

for shape, dims in [
    ((256, 160), [1, 0]),
    ((3, 96, 5, 40), [3, 0, 2, 1]),
    ((64, 3, 258), [2, 1, 0]),
]:
    case = suite.case("tiles", ulps=0)
    x = case.input(normal(*shape), sharding=along(len(shape), x=-1))
    turned = case.op("transpose", x, dims=dims)
    case.op("max", turned, case.input(normal(*turned.shape)))

for shape, dims in [
    ((2, 70000), [1]),
    ((67, 1001), [0, 1]),
    ((1200, 20), [0]),
    ((40, 3, 30, 17), [0, 2]),
    ((1031, 2), [0]),
]:
    for kind, type in [("sum", "f32"), ("sum", "i32"), ("max", "bf16")]:
        case = suite.case("two_steps", kind, type)
        x = case.input(integers(-99, 99, *shape), type, along(len(shape), x=dims[0]))
        case.op("reduce", x, kind=kind, dims=dims)

for dim in (0, 1):
    case = suite.case("many_pieces", ulps=0)
    shapes = [np.roll([i % 4, 21], dim) for i in range(70)]
    case.op("concatenate", *(case.input(normal(*shape)) for shape in shapes), dim=dim)

case = suite.case("many_sharded_pieces", ulps=0)
pieces = [case.input(normal(3, 6), sharding=along(2, x=1)) for _ in range(19)]
case.op("concatenate", *pieces, dim=1, sharded='[{}, 19*6{"x"}]')

case = suite.case("borrowed_results")
x, w = case.input(normal(64, 64)), case.input(normal(64, 64) / 8)
for _ in range(3):
    for _ in range(2):
        x = case.op("tanh", case.op("einsum", x, w, equation="mk,kn->mn"))
    case.op("einsum", x, x, equation="mk,nk->mn")

case = suite.case("run_of_positions", ulps=0)
cache = case.input(normal(2, 40, 19), sharding=along(3, x=1))
steps = case.op("iota", type="i32", shape=(9,), dim=0)
for start in (-3, 17, 35):
    positions = case.op("add", steps, case.input(start, "i32"))
    rows = case.input(normal(2, 9, 19))
    case.op(
        "scatter", cache, rows, positions, kind="set", equation="htd,s->hsd", out_of_range="drop"
    )
suite.run()
