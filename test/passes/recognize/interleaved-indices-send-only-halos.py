# The lookups that enlarge an image, and their gradients, move at most a row between ranks.
# RUN: %python %s %t

import json
import subprocess
import sys

import numpy as np
from differential.cases import Suite, normal

suite = Suite({"x": 3})
ROWS, SIZE, WIDTH = '[{"x"}, {}]', 48, 16


def constant(case, data, type="i32"):
    return case.op("constant", type=type, shape=np.shape(data), value=np.asarray(data))


def nearest(case):
    """floor((arange(3 * SIZE) + 0.5) / 3), as jax.image.resize computes it."""
    places = case.op("iota", type="f32", shape=(3 * SIZE,), dim=0)
    centres = case.op("add", places, constant(case, np.float32(0.5), "f32"))
    scaled = case.op("div", centres, constant(case, np.float32(3), "f32"))
    return case.op("cast", case.op("floor", scaled), type="i32")


INDICES = {
    "nearest": nearest,
    "bilinear": lambda case: constant(case, np.int32((np.arange(2 * SIZE) - 1) // 2).clip(0)),
    "swapped_pairs": lambda case: constant(case, np.int32(np.arange(SIZE) ^ 1)),
}
for name, make_indices in INDICES.items():
    for kind in ("gather", "sum"):
        case = suite.case(name, kind)
        x, indices = case.input(normal(SIZE, WIDTH), sharding=ROWS), make_indices(case)
        shape = (*indices.shape, WIDTH)
        if kind == "gather":
            y = case.op("gather", x, indices, shape=shape, equation="ab,r->rb")
        else:
            updates = case.input(normal(*shape), sharding=ROWS)
            y = case.op("scatter", x, updates, indices, kind=kind, equation="ab,r->rb")
        case.results = []
        case.keep(y, ROWS)
suite.run()

command = ["shardc", "explain", "--json", f"{sys.argv[1]}/model.mlir", *suite.setup.flags]
for plan in json.loads(subprocess.check_output(command))["functions"]:
    assert plan["bytes_sent"] <= 4 * WIDTH * plan["function"].startswith("bilinear"), plan
