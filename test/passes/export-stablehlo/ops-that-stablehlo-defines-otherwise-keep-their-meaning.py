# REQUIRES: jax
# RUN: %python %s %t

import numpy as np
from differential.cases import Suite, integers, normal

suite = Suite()
suite.setup.engine = "xla"

case = suite.case("logarithms_are_exact_at_powers", ulps=0)
case.op("log2", case.input(2.0 ** np.arange(-126, 128)))
case.op("log10", case.input(10.0 ** np.arange(11)))
case.op("log2", case.input(2.0 ** np.arange(-1022, 1024), "f64"))
case.op("log10", case.input(10.0 ** np.arange(23), "f64"))

for type, step in [("f32", 2.0**-15), ("f64", 2.0**-30)]:
    case = suite.case("fma_keeps_the_products_last_bits", type, ulps=0)
    case.op("fma", *(case.input([x], type) for x in (1 + step, 1 - step, -1)))

case = suite.case("f16_functions_round_once", ulps=1)
for name in ("sigmoid", "expm1"):
    case.op(name, case.input(np.linspace(-15, 2, 500), "f16"))

case = suite.case("nan_wins", ulps=0)
for name in ("max", "min"):
    case.op(name, case.input([np.nan, 1, 2]), case.input([1, np.nan, np.inf]))

# XLA takes x / x to be 1.
for type in ("i32", "ui8"):
    case = suite.case("zero_over_zero_has_all_bits_set", type)
    x = case.input([0, 3], type)
    case.op("div", x, x)

# StableHLO leaves the order of updates open.
case = suite.case("the_last_update_stays")
for mode in ("drop", "clamp"):
    at = [case.input(integers(-1, 4, *shape), "i32") for shape in [(2, 9), (9,)]]
    x, updates = case.input(normal(2, 3, 3, 5)), case.input(normal(5, 9, 2))
    case.op("scatter", x, updates, *at, kind="set", equation="bxyd,bt,t->dtb", out_of_range=mode)

# In bf16, 256 + 1 is 256.
case = suite.case("sums_have_32_bits", ulps=0)
ones = case.input(np.ones((512, 2)), "bf16")
case.op("reduce", ones, kind="sum", dims=[0])
case.op("scan", ones, kind="sum", dim=0)
for rows in (3, 600):
    at = case.input(np.arange(512) // 448 * 2, "i32")
    case.op("embedding_backward", ones, at, shape=(rows, 2))

# Beyond 100 elements MLIR prints a constant in hexadecimal, where its versions pack i1 differently.
case = suite.case("large_mask")
mask = case.op("constant", type="i1", shape=(301,), value=normal(301) > 0)
case.op("where", mask, case.input(normal(301)), case.input(normal(301)), type="f32")

suite.run()
