# Gathers and scatters whose indices form a few runs are replaced, and keep their values.
# RUN: %python %s %t

import re
import subprocess
import sys

import numpy as np
from differential.cases import Suite, normal

suite = Suite({"x": 2, "y": 3})
GRID = '[{"x"}, {"y"}]'
RUNS = {
    "window": range(2, 11),
    "strided": range(1, 12, 2),
    "backward": range(10, 0, -3),
    "periodic": [11, *range(12), 0],
    "reflected": [2, 1, *range(12), 10, 9],
    "repeated_edges": [0, 0, *range(12), 11, 11],
}


def constant(case, indices):
    return case.op("constant", type="i32", shape=np.shape(indices), value=np.int32(indices))


def add_cases(name, rows, columns, policy=None):
    for kind in ("gather", "set", "sum"):
        case = suite.case(name, kind)
        x, indices = case.input(normal(12, 12), sharding=GRID), [rows(case), columns(case)]
        terms = ["r" * len(indices[0].shape), "c" * len(indices[1].shape)]
        options = {
            "equation": f"ab,{','.join(terms)}->{terms[1]}{terms[0]}",
            "out_of_range": policy,
        }
        shape = indices[1].shape + indices[0].shape
        if kind == "gather":
            case.op("gather", x, *indices, shape=shape, **options)
        else:
            case.op("scatter", x, case.input(normal(*shape)), *indices, kind=kind, **options)


def shifted(case):
    """(arange(12) + 5) % 12"""
    count = case.op("iota", type="i32", shape=(12,), dim=0)
    return case.op("rem", case.op("add", count, constant(case, 5)), constant(case, 12))


for name, run in RUNS.items():
    add_cases(name, lambda case, run=run: constant(case, [*run]), shifted)
add_cases("clamped", lambda case: constant(case, [*range(-2, 14)]), shifted, "clamp")
add_cases("stays_irregular", lambda case: constant(case, [3, 1, 4, 1, 5, 9, 2, 6, 5, 0]), shifted)
add_cases("stays_small", lambda case: constant(case, 3), shifted)
suite.run()

command = ["shardc-opt", f"{sys.argv[1]}/model.mlir", "--spmd-simplify", "--spmd-recognize"]
for function in subprocess.check_output(command, text=True).split("func.func @")[1:]:
    stays = function.startswith("stays") and not function.startswith("stays_small_gather")
    assert bool(re.search("spmd.(gather|scatter)", function)) == stays, function
