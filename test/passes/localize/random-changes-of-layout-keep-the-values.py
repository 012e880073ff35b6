# Runs on XLA, with garbage in all padding. The layouts have sub-axes, factors, nested uneven splits,
# empty shards and pending sums.
# RUN: %python %s %t 15

import math
import random
import sys

from differential.cases import Suite, integers

# Each mesh, with the ways to cut each of its axes into pieces.
MESHES = [
    ({"x": 4, "y": 2}, [[['"x"'], ['"x":(1)2', '"x":(2)2']], [['"y"']]]),
    ({"x": 2, "y": 3}, [[['"x"']], [['"y"']]]),
    ({"x": 6}, [[['"x"'], ['"x":(1)2', '"x":(2)3'], ['"x":(1)3', '"x":(3)2']]]),
    ({"x": 2, "y": 2, "z": 2}, [[['"x"']], [['"y"']], [['"z"']]]),
]
# Each shape, with the ways to write each dimension as factors.
SHAPES = [
    [[[24], [3, 8], [2, 12]], [[8], [2, 4]], [[4]]],
    [[[10], [2, 5], [5, 2]], [[7]], [[1]]],
    [[[36], [3, 4, 3], [6, 6]], [[3]]],
]
rng = random.Random(0)


def braces(axes):
    return "{" + ", ".join(axes) + "}"


def random_layout(cuts, shape):
    """The dimensions' shardings, and the axes that they leave unused."""
    dims = [[(size, []) for size in rng.choice(ways)] for ways in shape]
    axes, unused = [piece for ways in cuts for piece in rng.choice(ways)], []
    for axis in rng.sample(axes, len(axes)):
        (rng.choice(rng.choice(dims))[1] if rng.random() < 0.75 else unused).append(axis)
    texts = ("*".join(f"{size}{braces(axes)}" for size, axes in dim) for dim in dims)
    return ", ".join(texts), unused


for (mesh, cuts), rounds in zip(MESHES, [8, 0, 1, 8], strict=True):
    suite = Suite(mesh)
    suite.setup.engine, suite.setup.also_one_rank = "xla", False
    suite.setup.thresholds = {"permute_rounds": rounds}
    for _ in range(int(sys.argv[2])):
        case, shape = suite.case("change"), rng.choice(SHAPES)
        sizes = [math.prod(ways[0]) for ways in shape]
        source, unused = random_layout(cuts, shape)
        if unused and rng.random() < 0.5:
            terms = case.input(integers(0, 999, 6, *sizes), "i32", f"[{braces(unused)}, {source}]")
            pending = f"[{source}], sum{braces(unused)}"
            value = case.op("reduce", terms, kind="sum", dims=[0], sharded=pending)
        else:
            value = case.input(integers(0, 10**6, *sizes), "i32", f"[{source}]")
        target, unused = random_layout(cuts, shape)
        case.results.clear()
        case.keep(value, f"[{target}]" + (f", sum{braces(unused[:1])}" * (rng.random() < 0.2)))
    suite.run()
