# Ops that read along sharded dimensions give the reference's values, and send just their halos.
# RUN: %python %s %t

import json
import subprocess
import sys

from differential.cases import Suite, normal

suite = Suite({"x": 2, "y": 3})
ROWS, GRID, NESTED = '[{"y"}, {}]', '[{"x"}, {"y"}]', '[{"y", "x"}, {}]'
expected = {}  # the elements that the busiest rank sends, and the launches


def taken(case, x, start, shape, step=None):
    return case.op("slice", x, start=start, step=step, shape=shape)


def rolled(case, x, dim, distance):
    size, pieces = x.shape[dim], []
    for first, count in [(size - distance, distance), (0, size - distance)]:
        start, shape = [0, 0], list(x.shape)
        start[dim], shape[dim] = first, count
        pieces.append(taken(case, x, start, shape))
    return case.op("concatenate", *pieces, dim=dim)


def padded(case, x, low, high, gap=0):
    shape = (low + x.shape[0] + (x.shape[0] - 1) * gap + high, x.shape[1])
    edges = {"low": [low, 0], "high": [high, 0], "interior": [gap, 0]}
    return case.op("pad", x, case.input(normal()), shape=shape, **edges)


def added(case, first, *rest):
    return case.op("add", first, added(case, *rest)) if rest else first


def check(shape, sharding, elements, launches=1):
    def add_case(function):
        case = suite.case(function.__name__)
        result = function(case, case.input(normal(*shape), sharding=sharding))
        case.results = []
        case.keep(result, sharding)
        expected[case.name] = 4 * elements, launches

    return add_case


@check((60, 1), ROWS, 0, 0)
def aligned_slices(case, x):
    pairs = added(case, *(taken(case, x, [i, 0], (30, 1), [2, 1]) for i in (0, 1)))
    return taken(case, pairs, [0, 0], (29, 1))


@check((60, 1), ROWS, 0, 0)
def aligned_interior_padding(case, x):
    return padded(case, x, 1, 0, gap=1)


@check((59, 1), NESTED, 1)
def uneven_roll(case, x):
    return rolled(case, x, 0, 1)


@check((60, 1), NESTED, 10)
def roll_past_whole_shards(case, x):
    return rolled(case, x, 0, 25)


@check((600, 1), ROWS, 11)
def overlapping_halos(case, x):
    wide = padded(case, x, 11, 0)
    return added(case, *(taken(case, wide, [i, 0], x.shape) for i in range(12)))


@check((40, 60), GRID, 4 * 20)
def four_halos_in_one_launch(case, x):
    shifts = [(0, 1), (0, 39), (1, 1), (1, 59)]
    return added(case, *(rolled(case, x, *shift) for shift in shifts))


@check((40, 60), GRID, 20 + 20 + 1, 2)
def corner(case, x):
    return rolled(case, rolled(case, x, 0, 1), 1, 1)


@check((40, 60), '[{"x"}, {}]', 20 * 60)
def reversal(case, x):
    return case.op("reverse", x, dims=[0, 1])


@check((60, 1), ROWS, 4)
def short_prefix(case, x):
    return taken(case, x, [0, 0], (6, 1))


# These two have the same kernel but for their tables.
for row in (3, 4):

    @check((60, 1), ROWS, 0, 0)
    def one_row(case, x, row=row):
        return taken(case, x, [row, 0], (1, 1))


suite.run()

command = ["shardc", "explain", "--json", f"{sys.argv[1]}/model.mlir", *suite.setup.flags]
plans = json.loads(subprocess.check_output(command))["functions"]
assert {p["function"]: (p["bytes_sent"], len(p["collectives"])) for p in plans} == expected, [
    (p["function"], p["bytes_sent"], len(p["collectives"]), expected[p["function"]]) for p in plans
]
