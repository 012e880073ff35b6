# Runs on XLA, with garbage in all padding. Of four ranks, 10 elements give the last a short shard,
# and 5 give it an empty one.
# RUN: %python %s %t

import re
import sys
from pathlib import Path

import numpy as np
from differential.cases import Suite, along, integers, normal
from differential.harness import run_tool

suite = Suite({"x": 4})
suite.setup.engine, suite.setup.also_one_rank = "xla", False
# The ranks then share out the merging of all but the smallest statistics.
suite.setup.thresholds = {"host_launch_bytes": 40}
COLUMNS = along(2, x=1)
# Rows this long are not worth moving, so the ranks combine statistics.
LONG = '[{}, 5{"x"}*32]'

for name in ("softmax", "log_softmax"):
    case = suite.case(name)
    x, grad = (case.input(3 * normal(3, 160), sharding=LONG) for _ in range(2))
    y = case.op(name, x, dim=1, sharded=LONG)
    case.op(f"{name}_backward", y, grad, dim=1, sharded=LONG)
    case.keep(y)

case = suite.case("extremes", ulps=8)
rows = np.tile([1.0, -3, 7, 7, -3], (6, 1))
rows[1, 4], rows[2, 3], rows[3, :4], rows[4], rows[5] = np.inf, np.nan, -np.inf, -np.inf, np.inf
x = case.input(rows.repeat(32, axis=1), sharding=LONG)
for flag in (False, True):
    case.op("softmax", x, dim=1, keeps_infinity=flag, sharded=LONG)
    case.op("argmax", x, dim=1, smallest=flag, type="i32")
    case.op("reduce", x, kind="min" if flag else "max", dims=[1])

case = suite.case("variance_far_from_zero")
x = case.input(1000 + normal(3, 160), sharding=LONG)
case.op("layer_norm", x, epsilon=1e-5, sharded=LONG)

case = suite.case("random")
case.op("random", case.input(7, "i64"), stream=1, type="f32", shape=(3, 10), sharded=COLUMNS)

for policy in ("zero", "clamp"):
    case = suite.case("embedding", policy)
    indices = case.input(integers(-2, 13, 30), "i32")
    table = case.input(normal(10, 3), sharding=along(2, x=0))
    case.op("embedding", table, indices, out_of_range=policy, sharded='[{}, {}], sum{"x"}')
    options = {"padding_idx": 4, "shape": (10, 3), "sharded": along(2, x=0)}
    options["out_of_range"] = "drop" if policy == "zero" else policy
    case.op("embedding_backward", case.input(normal(30, 3)), indices, **options)

for classes, smoothing, type in [(5, None, "f32"), (201, None, "bf16"), (201, 0.3, "f32")]:
    case = suite.case("cross_entropy", type)
    logits = case.input(2 * normal(6, classes), type, COLUMNS)
    inputs = logits, case.input([0, classes - 1, 3, -1, classes, 2], "i64")
    weights = case.input(1 + normal(classes) ** 2)
    options = {"reduction": "none", "ignore_index": 3, "out_of_range": "zero"}
    options["label_smoothing"] = smoothing
    loss, lse = case.op("cross_entropy", *inputs, weights, **options)
    grad = case.input(normal(6), type)
    case.op("cross_entropy_backward", *inputs, lse, grad, weights, sharded=COLUMNS, **options)
    case.keep(loss)

ROWS, WHOLE = along(2, x=0), along(2)
for queries, keys, sharded, extra in [
    (101, 30, "queries", {}),
    (3, 40, "keys", {}),
    (3, 37, "keys", {}),
    (2, 5, "keys", {"fill": -1.5}),
]:
    case = suite.case("attention", sharded)
    of_queries, of_keys = (ROWS, WHOLE) if sharded == "queries" else (WHOLE, ROWS)
    inputs = [case.input(normal(queries, 16), sharding=of_queries)]
    inputs += [case.input(normal(keys, width), sharding=of_keys) for width in (16, 2)]
    inputs += [case.input(keys // 2 if sharded == "keys" else -1, "i64")]
    options = {"equation": "sd,td,te->se", "scale": 0.3, "causal": "st", **extra}
    output, lse = case.op("attention", *inputs, **options)
    grad = case.input(normal(queries, 2), sharding=of_queries)
    case.op("attention_backward", *inputs, output, lse, grad, **options)
    case.keep(output, of_queries)

# All queries share this bias, as under ALiBi. So the padded ones have scores whose exp is infinite.
case = suite.case("attention", "large_bias")
inputs = [case.input(normal(101, 16), sharding=ROWS)]
inputs += [case.input(normal(12, width), sharding=WHOLE) for width in (16, 2)]
inputs += [case.input(100 + normal(12))]
options = {"equation": "sd,td,te,t->se", "scale": 0.3}
output, lse = case.op("attention", *inputs, **options)
grad = case.input(normal(101, 2), sharding=ROWS)
case.op("attention_backward", *inputs, output, lse, grad, **options)
suite.run()

model = Path(sys.argv[1], "model.mlir")
plan = run_tool("planning", "shardc-opt", model, "--spmd-partition", *suite.setup.flags).stdout
for combiner in ("softmax", "loss", "moments", "argmax", "max", "min"):
    assert f', {combiner}{{"x"}}' in plan, f"no case leaves {combiner} pending"
# The planner gathers queries that are few, and those cases would then show nothing.
sharded_queries = re.findall(r'spmd.attention_backward .* -> .*\[101\{"x"\}, 16\]', plan)
assert len(sharded_queries) == 2, sharded_queries
