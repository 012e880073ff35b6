# Kernels that run a row's interior without tests: margins of every width around a vector's, rows
# that vectors do not tile, reductions over shifted reads, and threads that start within a row.
# RUN: %python %s %t

from differential.cases import Suite, normal

suite = Suite({"x": 3})
ROWS = '[{"x"}, {}]'


def padded(case, x, low, high):
    shape = tuple(map(sum, zip(low, x.shape, high, strict=True)))
    return case.op("pad", x, case.input(7), shape=shape, low=low, high=high)


def window(case, x, start, shape, step=None):
    return case.op("slice", x, shape=shape, start=start, step=step)


def rolled(case, x, shift, dim):
    cut = x.shape[dim] - shift
    pieces = []
    for start, size in [(cut, shift), (0, cut)]:
        shape = tuple(size if d == dim else n for d, n in enumerate(x.shape))
        pieces.append(window(case, x, [start * (d == dim) for d in range(2)], shape))
    return case.op("concatenate", *pieces, dim=dim)


for width in (512, 517):
    for low, high in [(1, 1), (16, 17), (0, 33), (-5, 15)]:
        case = suite.case("pad", width, low, high)
        padded(
            case, case.input(normal(100, width - low - high), sharding=ROWS), [1, low], [2, high]
        )

    case = suite.case("rolls", width)
    x = case.input(normal(100, width), sharding=ROWS)
    across = case.op("add", rolled(case, x, 1, 1), rolled(case, x, width - 19, 1))
    case.op("add", across, rolled(case, x, 1, 0))

    case = suite.case("reversed_and_strided", width)
    x = padded(case, case.input(normal(100, 2 * width - 5)), [0, 2], [0, 3])
    case.op("reverse", window(case, x, [0, 1], (100, width), [1, 2]), dims=[1])

    for dim in (0, 1):
        case = suite.case("sum", width, dim)
        x = padded(case, case.input(normal(100, width - 4), sharding=ROWS), [1, 3], [1, 1])
        case.op("reduce", x, kind="sum", dims=[dim], shape=(x.shape[1 - dim],))
suite.run()
