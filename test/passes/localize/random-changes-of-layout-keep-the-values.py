# The layouts have sub-axes, factors, nested uneven splits, empty shards and pending sums. All
# padding holds garbage.
# RUN: %python %s 150

import math
import random
import sys

import numpy as np
from differential import lockstep
from differential.harness import Setup, run_tool

MESHES = [{"x": 4, "y": 2}, {"x": 6}, {"x": 2, "y": 2, "z": 2}, {"x": 12, "y": 3}, {"x": 8, "y": 8}]
# Each shape, with the ways to write each dimension as factors.
SHAPES = [
    [[[24], [3, 8], [2, 12]], [[8], [2, 4]], [[4]]],
    [[[10], [2, 5], [5, 2]], [[7]], [[1]]],
    [[[36], [3, 4, 3], [6, 6]], [[3]]],
    [[[16]], [[8]], [[24]]],
    [[[101]], [[50]]],
]
rng = random.Random(0)


def braces(axes):
    return "{" + ", ".join(axes) + "}"


def random_pieces(mesh):
    for name, size in mesh.items():
        major = rng.choice([n for n in range(1, size) if size % n == 0])
        yield from [f'"{name}":(1){major}'] * (major > 1)
        yield f'"{name}":({major}){size // major}'


def random_sharding(mesh, shape, pending_share):
    dims = [[(size, []) for size in rng.choice(ways)] for ways in shape]
    axes, unused = list(random_pieces(mesh)), []
    for axis in rng.sample(axes, len(axes)):
        (rng.choice(rng.choice(dims))[1] if rng.random() < 0.75 else unused).append(axis)
    texts = ("*".join(f"{size}{braces(axes)}" for size, axes in dim) for dim in dims)
    pending = f", sum{braces(unused)}" * (rng.random() < pending_share)
    return f"{{spmd.sharding = #spmd.sharding<[{', '.join(texts)}]{pending}>}}"


def random_function(mesh, number):
    shape = rng.choice(SHAPES)
    sizes = [math.prod(ways[0]) for ways in shape]
    type = f"tensor<{'x'.join(map(str, sizes))}xi64>"
    source, target = random_sharding(mesh, shape, 0.4), random_sharding(mesh, shape, 0.2)
    text = f"func.func @f{number}(%x: {type} {source}) -> ({type} {target})"
    return f"{text} {{ return %x : {type} }}\n", np.arange(math.prod(sizes)).reshape(sizes)


for mesh in MESHES:
    for rounds in (8, 1):
        cases = [random_function(mesh, number) for number in range(int(sys.argv[1]))]
        axes = ", ".join(f'"{name}"={size}' for name, size in mesh.items())
        module = f"spmd.mesh <[{axes}]>\n" + "".join(text for text, _ in cases)
        command = [*Setup(mesh, thresholds={"permute_rounds": rounds}).environment(), "shardc-opt"]
        localized = run_tool("localizing", *command, "--spmd-localize", input=module).stdout
        for (text, whole), function in zip(cases, localized.split("func.func")[1:], strict=True):
            assert np.array_equal(lockstep.run(function, mesh, whole), whole), (mesh, rounds, text)
