# The ranks' parts overflow or underflow f16, and the whole product does neither.
# RUN: %python %s %t

from differential.cases import Suite, along

suite = Suite({"x": 2})
rows = [[512, 512, 0, 1], [512, 512, 2**-9, 2**-9], [2**-13, 2**-13, 128, 256]]
for sharded in (None, "[{}]"):
    case = suite.case("product", ulps=0)
    x = case.input(rows, "f16", along(2, x=1))
    case.op("reduce", x, kind="product", dims=[1], sharded=sharded)

case = suite.case("parts_that_are_asked_for", ulps=0)
x = case.input([2, 3, 4, 5], "f16", along(1, x=0))
parts = case.op("reduce", x, kind="product", dims=[0], sharded='[], product{"x"}')
case.op("constraint", parts, sharded="[]")
suite.run()
