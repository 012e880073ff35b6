# At zero an RMS norm is odd and steep: equal steps to both sides would agree on a wrong slope.
# RUN: %python %s

from differential.cases import Case
from differential.interpret import interpret
from differential.program import Op, Value

case = Case("case")
x, slope = case.input([0.0]), Value("f32", (1,))
y = case.op("layer_norm", x, epsilon=1e-5, rms=True)
case.ops.append(Op("gradient", [case.op("reduce", y, kind="sum", dims=[0]), x], [slope]))
[estimate] = interpret(case).read([slope])
assert abs(estimate.data[0] - 1e-5**-0.5) <= estimate.error < 1, estimate
