# Arguments from the smallest f64 to the largest, and those on which simple methods lose digits.
# RUN: %python %s %t

import numpy as np
from differential.cases import Suite, normal

sizes = np.concatenate([2 ** np.linspace(-1074, 1023.9, 3000), np.linspace(0, 746, 3000)])
sweep = np.concatenate([sizes, -sizes, 2 * normal(3000), 1 + normal(500) * 1e-9])
angles = np.arange(1, 500) * np.pi / 2

suite = Suite()
for name in ["exp", "expm1", "tanh", "sigmoid", "log", "log2", "log10", "log1p", "cbrt", "erf"]:
    case = suite.case(name, "f64", ulps=4)
    case.op(name, case.input(sweep, "f64"))
for name in ["sin", "cos", "tan"]:
    case = suite.case(name, "f64", ulps=4)
    case.op(name, case.input(np.concatenate([sweep, angles]), "f64"))
for name, ulps in {"rem": 0, "atan2": 4}.items():
    case = suite.case(name, "f64", ulps=ulps)
    case.op(name, case.input(sweep[::71, None], "f64"), case.input(sweep[::67], "f64"))

case, bases = suite.case("large_powers", "f64", ulps=2), np.exp(normal(3000))
case.op("pow", case.input(bases, "f64"), case.input(700 / np.log(bases), "f64"))
case = suite.case("exact_powers", "f64", ulps=0)
for base, exponents in {2: np.arange(-1074, 1024), 10: np.arange(23), 3: np.arange(34)}.items():
    case.op("pow", case.input(float(base), "f64"), case.input(exponents.astype(float), "f64"))
    if base != 3:
        case.op(f"log{base}", case.input(float(base) ** exponents, "f64"))

# Long enough for several blocks of rows and of the depth.
case = suite.case("matmul", "f64")
x, w, bias = (case.input(normal(*shape), "f64") for shape in [(131, 300), (37, 300), (37,)])
case.op("add", case.op("einsum", x, w, equation="td,nd->tn"), bias)
suite.run()
