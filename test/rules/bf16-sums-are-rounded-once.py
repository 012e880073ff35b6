# 256 + 1 + 1 + 1 + 1 is 260 if the parts add up in f32, but 256 if each hop rounds to bf16.
# RUN: %python %s %t

import numpy as np
from differential.cases import Suite, along

suite = Suite({"x": 5})
for count in (5, 40000):  # transports may treat large tensors differently
    for finished in ("[{}]", '[{"x"}]'):
        case = suite.case("sum", count, ulps=0)
        parts = np.stack([np.roll([256, 1, 1, 1, 1], i) for i in range(5)] * (count // 5), 1)
        x = case.input(parts, "bf16", along(2, x=0))
        total = case.op("reduce", x, kind="sum", dims=[0], sharded='[{}], sum{"x"}')
        case.op("constraint", total, sharded=finished)
suite.run()
