# Lookups and updates of a few rows of a sharded dimension, at fixed and run-time positions.
# RUN: %python %s %t

import json
import subprocess
import sys

import numpy as np
from differential.cases import Suite, normal

suite = Suite({"x": 2, "y": 2})
ROWS, WIDTH = 203, 6
BITS = {"f32": "i32", "bf16": "i16", "f16": "i16"}


def start(name, type):
    case = suite.case(name, type)
    data = np.tile([-0.0, 0.0, np.inf, -1.5, -0.0, 0], (ROWS, 1))
    data[:, -1] = normal(ROWS)
    # An engine may give any NaN for a 16-bit one.
    data[:, 2] = np.nan if type == "f32" else np.inf
    return case, case.input(data, type, '[{"x", "y"}, {}]')


def keep_bits(case, value, sharding):
    value = case.op("constraint", value, sharded=sharding)
    case.keep(case.op("bitcast", value, type=BITS[value.type]), sharding)


for type in BITS:
    for policy, positions in [("clamp", [7, 300]), ("zero", [150, -1]), (None, [202, 0])]:
        case, x = start("gather", type)
        at, options = case.input(positions, "i32"), {"shape": (2, WIDTH), "out_of_range": policy}
        keep_bits(case, case.op("gather", x, at, equation="ab,i->ib", **options), "[{}, {}]")
        keep_bits(case, case.op("embedding", x, at, **options), "[{}, {}]")

    case, x = start("copy_row", type)
    row = case.op("gather", x, case.input(170, "i32"), shape=(WIDTH,), equation="ab,->b")
    x = case.op("scatter", x, row, case.input(3, "i32"), kind="set", equation="ab,->b")
    keep_bits(case, x, '[{"x", "y"}, {}]')
suite.run()

command = ["shardc", "explain", "--json", f"{sys.argv[1]}/model.mlir", *suite.setup.flags]
for plan in json.loads(subprocess.check_output(command))["functions"]:
    assert plan["bytes_sent"] <= 2 * 4 * WIDTH * 4, plan  # an all-reduce of four rows
