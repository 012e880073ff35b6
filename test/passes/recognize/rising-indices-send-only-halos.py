# Lookups that resize or unfold by any ratio, and their gradients, move only a few rows.
# RUN: %python %s %t
# RUN: env DIFFERENTIAL_ENGINE=xla %python %s %t
# RUN: env DIFFERENTIAL_ENGINE=pytorch %python %s %t

import json
import subprocess
import sys

import numpy as np
from differential.cases import Suite, along, integers
from differential.program import stored

suite = Suite({"x": 3, "y": 2})
ROWS, WIDTH, MOST_ROWS = 200, 101, 12


def constant(case, data):
    return case.op("constant", type="i32", shape=np.shape(data), value=np.int32(data))


def resized(old, new):
    return np.arange(new) * old // new


def windows(case):
    """The sum of a column and a row, which the compiler has to work out."""
    starts = case.op("iota", type="i32", shape=(1, ROWS - 2), dim=1)
    return [case.op("add", constant(case, [[0], [1], [2]]), starts)]


def both_dimensions(case):
    """Each index is broadcast along the other's dimension."""
    rows, columns = resized(ROWS, 173)[:, None], resized(WIDTH, 139)
    return [case.op("broadcast", constant(case, at), shape=(173, 139)) for at in (rows, columns)]


taps = (resized(ROWS, 113)[:, None] + np.arange(-2, 3)).clip(0, ROWS - 1)
LOOKUPS = {  # the equation, the indices, the output's shape, and its dimension of rows
    "larger": ("ab,r->rb", lambda case: [constant(case, resized(ROWS, 347))], (347, WIDTH), 0),
    "taps": ("ab,rt->rtb", lambda case: [constant(case, taps)], (113, 5, WIDTH), 0),
    "windows": ("ab,tr->trb", windows, (3, ROWS - 2, WIDTH), 1),
    "both": ("ab,rc,rc->rc", both_dimensions, (173, 139), 0),
}
for name, (equation, make_indices, shape, dim) in LOOKUPS.items():
    for type, axes in ("f32", ["x"]), ("bf16", ["x", "y"]):
        of_input = along(2, **dict.fromkeys(axes, 0))
        of_output = along(len(shape), **dict.fromkeys(axes, dim))
        case = suite.case(name, "gather", type)
        x = case.input(integers(-9, 9, ROWS, WIDTH), type, of_input)
        y = case.op("gather", x, *make_indices(case), shape=shape, equation=equation)
        case.results = []
        case.keep(y, of_output)

        case = suite.case(name, "sum", type)
        zero = case.op("constant", type=type, value=stored(0, type))
        zeros = case.op("broadcast", zero, shape=(ROWS, WIDTH))
        updates = case.input(integers(-9, 9, *shape), type, of_output)
        y = case.op("scatter", zeros, updates, *make_indices(case), kind="sum", equation=equation)
        case.results = []
        case.keep(y, of_input)
suite.run()

if suite.setup.engine == "native":
    command = ["shardc", "explain", "--json", f"{sys.argv[1]}/model.mlir", *suite.setup.flags]
    for plan in json.loads(subprocess.check_output(command))["functions"]:
        row_bytes = WIDTH * (2 if "bf16" in plan["function"] else 4)
        assert plan["bytes_sent"] <= MOST_ROWS * row_bytes, plan
