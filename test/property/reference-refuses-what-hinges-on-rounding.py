# Each program has one answer for its first input, and none for its second.
# RUN: %python %s

from differential.cases import Case
from differential.interpret import interpret
from differential.program import Op, Value
from differential.reference import Undefined


def remainder_of_underflow(case, x):
    case.op("rem", case.input([0.0, 0.0]), case.op("softmax", x, dim=0))


def slope_of_cube_root(case, x):
    loss = case.op(
        "reduce", case.op("mul", case.op("cbrt", x), case.input(0.5)), kind="sum", dims=[0]
    )
    case.ops.append(Op("gradient", [loss, x], [Value(x.type, x.shape)]))


def product(case, x):
    case.op("reduce", x, kind="product", dims=[0])


def is_defined(build, data):
    case = Case("case", strict=True)
    build(case, case.input(data))
    try:
        interpret(case)
    except Undefined:
        return False
    return True


for build, harmless, harmful in [
    (remainder_of_underflow, [0, 1], [0, 110]),
    (slope_of_cube_root, [1, 2], [0, 2]),
    (product, [9] * 30 + [0], [9] * 50 + [0]),
]:
    assert is_defined(build, harmless) and not is_defined(build, harmful), build.__name__
