# searchsorted, grid_sample, ctc_loss and nextafter, on uneven and empty shards of each dimension.
# RUN: %python %s %t

import numpy as np
from differential.cases import Suite, along, edge_values, integers, normal
from differential.program import FLOATS

suite = Suite({"x": 3})

for type in ("f32", "bf16", "i8", "ui64"):
    case, edges = suite.case("edges", type, ulps=0), edge_values(type)
    row = edges[np.argsort(edges.astype(float) if type in FLOATS else edges)].repeat(2)
    for right in (False, True):
        operands = case.input(row, type), case.input(edges, type, along(1, x=0))
        case.op("searchsorted", *operands, type="i32", right=right)
for length, dim in (0, 0), (1, 0), (8, 1), (13, 1):
    case = suite.case("rows")
    rows = case.input(np.sort(integers(0, 9, 2, length)), "i32", along(2, x=dim))
    case.op("searchsorted", rows, case.input(integers(-1, 10, 2, 4, 3), "i32"), type="i64")

for dim, mode in enumerate(["nearest", "linear", "cubic"]):
    for padding in ("zeros", "border", "reflection"):
        case = suite.case(mode, padding)
        image = case.input(normal(2, 4, 5, 1 + dim), sharding=along(4, x=dim))
        grid = case.input(2 * normal(2, 7, 2))
        for aligns in (False, True):
            case.op("grid_sample", image, grid, mode=mode, padding=padding, align_corners=aligns)
case = suite.case("volume")
operands = normal(1, 2, 3, 4, 5), normal(1, 5, 3) / 2
case.op("grid_sample", *(case.input(x, "bf16") for x in operands), mode="linear", padding="zeros")

# A repeat needs a blank between, so the second sample has no path. The last has too many labels.
targets = [[1, 1], [1, 1], [2, -100], [0, 0], [0, 0], [1, 2], [1, 2]]
frames, labels = [4, 2, 3, 4, 0, 4, 4], [2, 2, 1, 0, 0, 2, 3]
for dim in range(3):
    case = suite.case("ctc")
    x = case.input(normal(4, 7, 3), sharding=along(3, x=dim))
    case.op("ctc_loss", x, *(case.input(v, "i64") for v in (targets, frames, labels)), blank=0)

for type in ("f32", "bf16", "f16", "f64"):
    case, edges = suite.case("nextafter", type, ulps=0), edge_values(type)
    case.op("nextafter", case.input(edges[:, None], type), case.input(edges, type))
suite.run()
