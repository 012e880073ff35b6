# Between any two layouts the values arrive, and no rank holds a full copy unless an end is one.
# RUN: %python %s %t

import re
import sys
from pathlib import Path

from differential.cases import Suite, integers
from differential.harness import run_tool
from differential.shardings import all_shardings

X, Y, Z = '"x"', '"y"', '"z"'
FACTORED = ['[2*6{"x"}, {}]', '[3{"x":(2)2}*4{"x":(1)2}, {}]', '[{}, 2{"x":(1)2}*3]', '[{"x"}, {}]']
SETTINGS = [
    ({"x": 2, "y": 2}, (4, 8), all_shardings([X, Y], 2, pending=True)),
    ({"x": 2, "y": 3}, (7, 2), all_shardings([X, Y], 2, pending=True)),  # uneven and empty shards
    ({"x": 4}, (12, 6), all_shardings(['"x":(1)2', '"x":(2)2'], 2) + FACTORED),
    ({"x": 2, "y": 2, "z": 2}, (5, 8), all_shardings([X, Y, Z], 2)),
]


def is_full_copy(sharding):
    return '"' not in sharding.partition("]")[0]


def source_value(case, shape, sharding):
    dims, _, pending = sharding.partition(", sum")
    if not pending:
        return case.input(integers(0, 10**6, *shape), "i32", sharding)
    parts = case.input(integers(0, 10**6, 6, *shape), "i32", f"[{pending}, {dims[1:]}")
    return case.op("reduce", parts, kind="sum", dims=[0], sharded=sharding)


for mesh, shape, shardings in SETTINGS:
    suite = Suite(mesh)
    pairs = [(source, target) for source in shardings for target in shardings]
    for source, target in pairs:
        case = suite.case("pair")
        value = source_value(case, shape, source)
        case.results.clear()
        case.keep(value, target)
    suite.run()

    model = Path(sys.argv[1], "model.mlir")
    plan = run_tool(
        "planning", "shardc-opt", model, "--spmd-propagate", "--spmd-insert-collectives"
    )
    for (source, target), text in zip(pairs, plan.stdout.split("func.func")[1:], strict=True):
        if not is_full_copy(source) and not is_full_copy(target):
            assert not any(map(is_full_copy, re.findall("sharded <(.*?)>", text))), text
