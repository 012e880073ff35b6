# With a wrong reference op planted, the property test fails, and shrinks the program to that op.
# RUN: %python %s %t | FileCheck %s

import sys
from pathlib import Path

from differential import reference
from differential.cases import Suite, along, normal
from differential.harness import check
from differential.shrink import shrink

suite = Suite({"x": 2})
case = suite.case("planted")
x = case.op("neg", case.input(normal(3, 5), sharding=along(2, x=1)))
case.op("reduce", case.op("tanh", x), kind="max", dims=[1])

tanh = reference.OPS["tanh"]
reference.OPS["tanh"] = lambda call, x: tanh(call, x) * 1.0001
[failure] = check([case], suite.setup, sys.argv[1])
failure = shrink(failure, suite.setup, Path(sys.argv[1]))

# CHECK: wrong values on one rank ['tanh']
print(failure.kind, [op.name for op in failure.program.ops])

# CHECK: wrong values on the mesh
suite.setup.also_one_rank = False
[failure] = check([case], suite.setup, sys.argv[1])
print(failure.kind)
