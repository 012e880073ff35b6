# Layers of two grouped matmuls and a weights' gradient, with rows and groups cut in every way.
# RUN: %python %s %t

import itertools
import json
import subprocess
import sys

import differential.experts  # noqa: F401 (registers the reference)
import numpy as np
from differential.cases import Suite, integers, normal

suite = Suite({"x": 2, "y": 3})


def add_layer(name, groups, count, rows, experts, width="", type="f32", sizes=(5, 40)):
    case, (d, f) = suite.case(name), sizes
    x = case.input(normal(len(groups), d), type, f"[{{{rows}}}, {{}}]")
    groups = case.input(groups, "i32", f"[{{{rows}}}]")
    up = case.input(normal(count, f, d) / d, type, f"[{{{experts}}}, {{{width}}}, {{}}]")
    down = case.input(normal(count, f, d) / f, type, f"[{{{experts}}}, {{{width}}}, {{}}]")
    case.arguments[-1].frozen = True
    hidden = case.op("cos", case.op("grouped_matmul", x, up, groups, transposed=True))
    case.keep(case.op("grouped_matmul", hidden, down, groups), f"[{{{rows}}}, {{}}]")
    outer = case.op("grouped_outer", hidden, x, groups, shape=down.shape)
    case.keep(outer, f"[{{{experts}}}, {{{width}}}, {{}}]")
    case.results = [result for result in case.results if result.sharding]


X, Y, XY, YX = '"x"', '"y"', '"x", "y"', '"y", "x"'
for rows, experts in itertools.product(["", Y, XY], ["", Y, YX]):
    add_layer(
        "travels" if (rows, experts) in ((Y, Y), (XY, YX)) else "any",
        integers(-1, 9, 23),
        8,
        rows,
        experts,
    )
add_layer("travels_to_one_expert", np.full(24, 5), 7, XY, XY)
add_layer("travels_from_few_ranks", integers(0, 2, 2), 4, Y, Y)
add_layer("any_of_no_width", integers(0, 6, 30), 6, Y, Y, sizes=(5, 0))
add_layer("any_in_no_group", np.full(6, 9), 2, "", Y)
for type in ("bf16", "f16"):
    add_layer("travels_beside_a_cut_width", integers(0, 6, 30), 6, Y, Y, X, type)
add_layer("any_in_large_blocks", integers(0, 5, 900) // 4, 3, "", "", sizes=(70, 75))
suite.run()

command = ["shardc", "explain", "--json", f"{sys.argv[1]}/model.mlir", *suite.setup.flags]
for plan in json.loads(subprocess.check_output(command))["functions"]:
    exchanges = [c["kind"] for c in plan["collectives"]].count("ragged_all_to_all")
    # The indices and the rows go out, and the last product's rows return.
    assert exchanges == 3 or plan["function"].startswith("any"), plan
