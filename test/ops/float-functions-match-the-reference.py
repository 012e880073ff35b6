# Every elementwise op on floats, element by element, over edge values and a sweep of sizes.
# RUN: %python %s %t

import numpy as np
from differential.cases import Suite, edge_values, normal
from differential.makers import BINARY, UNARY
from differential.program import FLOATS, stored
from differential.reference import PREDICATES

EXACT = ["neg", "abs", "sign", "floor", "ceil", "round", "max", "min", "rem"]
sweep = np.geomspace(1e-6, 1e4, 400)
sweep = np.concatenate([sweep, -sweep, 4 * normal(200)])

suite = Suite()
for type in FLOATS:
    edges, ulps = edge_values(type).astype(float), 4 if type in ("f32", "f64") else 1
    for name in (name for name, types in UNARY.items() if type in types):
        case = suite.case(name, type, ulps=0 if name in EXACT else ulps)
        case.op(name, case.input(np.concatenate([edges, sweep]), type))
    pairs = np.concatenate([edges, 3 * normal(20)])
    for name in (name for name, types in BINARY.items() if type in types):
        case = suite.case(name, type, ulps=0 if name in EXACT else ulps)
        case.op(name, case.input(pairs[:, None], type), case.input(pairs, type))

    case = suite.case("compare", type, ulps=0)
    x, y = case.input(edges[:, None], type), case.input(edges, type)
    for predicate in PREDICATES:
        case.op("where", case.op("compare", x, y, type="i1", predicate=predicate), x, y, type=type)

    case = suite.case("lerp", type)
    case.op("lerp", *(case.input(normal(*shape), type) for shape in [(5, 1), (7,), (5, 7)]))

    # The sum cancels all but the last bits of the product.
    case, x = suite.case("fma", type, ulps=0), stored(1 + normal(20) / 8, type)
    case.op("fma", case.input(x, type), case.input(x, type), case.input(-(x * x), type))
# Where an f32 can hold the true result, these give it, so that rounding down finds the exponent.
case = suite.case("exact powers", "f32", ulps=0)
for base, exponents in {2: np.arange(-149, 128), 10: np.arange(11), 3: np.arange(16)}.items():
    case.op("pow", case.input(float(base), "f32"), case.input(exponents.astype(float), "f32"))
    if base != 3:
        case.op(f"log{base}", case.input(float(base) ** exponents, "f32"))
roots = np.arange(1.0, 256)
case.op("cbrt", case.input(roots**3, "f32"))
case.op("pow", case.input(roots**2, "f32"), case.input(1.5, "f32"))
suite.run()
