# Scans along a sharded dimension, on uneven and empty shards and on two axes at once.
# RUN: %python %s %t

import itertools
import json
import subprocess
import sys

import numpy as np
from differential.cases import Suite, integers, normal

suite = Suite({"x": 2, "y": 3})
KINDS = ["sum", "product", "max", "min"]


def add_case(kind, data, type, sharding, dim, reverse):
    case = suite.case(kind, type, *np.shape(data), reverse)
    x = case.input(data, type, sharding)
    case.keep(case.op("scan", x, kind=kind, dim=dim, reverse=reverse), sharding)


for kind, reverse in itertools.product(KINDS, [False, True]):
    add_case(kind, normal(3, 50), "f32", '[{}, {"y", "x"}]', 1, reverse)
    add_case(kind, integers(-3, 4, 25, 2), "i32", '[{"y"}, {"x"}]', 0, reverse)
for reverse in (False, True):
    add_case("sum", normal(2, 61, 3), "bf16", '[{}, {"x", "y"}, {}]', 1, reverse)
    add_case("sum", normal(60), "f16", '[{"y"}]', 0, reverse)
    add_case("max", integers(0, 40, 3, 48) == 0, "i1", '[{}, {"y"}]', 1, reverse)
    add_case("sum", normal(4), "f32", '[{"y"}]', 0, reverse)  # the last rank has nothing
    add_case("max", np.where(np.arange(30) == 14, np.nan, normal(30)), "f32", '[{"y"}]', 0, reverse)
suite.run()

command = ["shardc", "explain", "--json", f"{sys.argv[1]}/model.mlir", *suite.setup.flags]
for plan in json.loads(subprocess.check_output(command))["functions"]:
    assert [c["kind"] for c in plan["collectives"]] == ["all_gather"], plan
    assert plan["bytes_sent"] <= 6 * 5 * 4, plan  # six rows' totals, to five other ranks
