# Ops that make, move, look up or write elements, with every attribute.
# RUN: %python %s %t

import numpy as np
from differential.cases import Suite, integers, normal
from differential.program import stored
from differential.reference import COMBINERS

suite = Suite()

for type in ["f32", "bf16", "i64", "i1"]:
    case = suite.case("move", type)
    x, y, scalar = (case.input(integers(-2, 3, *s), type) for s in [(3, 4, 6), (3, 1, 6), ()])
    case.op("broadcast", y, shape=(2, 3, 5, 6))
    case.op("reshape", x, shape=(9, 1, 8))
    case.op("transpose", x, dims=[2, 0, 1])
    case.op("reverse", x, dims=[0, -1])
    case.op("slice", x, start=[1, -3, 1], step=[1, 1, 2], shape=(2, 2, 3))
    case.op("slice", x, start=[0, 4, 0], shape=(3, 0, 6))
    case.op("concatenate", y, x, case.input(np.zeros((3, 0, 6)), type), y, dim=-2)
    case.op("pad", x, scalar, low=[1, -1, 0], high=[0, 2, -3], shape=(4, 5, 3))
    case.op("pad", x, scalar, low=[-1, 0, 2], high=[-2, 1, 0], interior=[2, 0, 1], shape=(4, 5, 13))
    case.op("constant", type=type, value=stored(integers(-2, 3, 2, 3), type))
    case.op("barrier", case.op("stop_gradient", x), y)

case = suite.case("sources")
for type, dim in [("f32", 0), ("bf16", 1), ("i8", -1), ("ui64", -2)]:
    case.op("iota", type=type, shape=(3, 200), dim=dim)
for seed, stream in [(0, 0), (0, 1), (-5, 7)]:
    case.op("random", case.input(seed, "i64"), type="f32", shape=(5, 7), stream=stream)

# An equation, its index tensors' shapes, and the shape that it gathers from a 5x4x3 tensor.
LOOKUPS = [
    ("vab,ij->ijab", [(2, 6)], (2, 6, 4, 3)),
    ("abv,abk->abk", [(5, 4, 7)], (5, 4, 7)),
    ("vaw,k,ak->ka", [(9,), (4, 9)], (9, 4)),
    ("avb,->ba", [()], (3, 5)),
]
for equation, index_shapes, shape in LOOKUPS:
    for policy, index_type in [(None, "ui8"), ("zero", "i32"), ("clamp", "i64"), ("fill", "i8")]:
        case = suite.case("lookup", equation, policy)
        low, high = (-2, 7) if policy else (0, 3)
        indices = [case.input(integers(low, high, *s), index_type) for s in index_shapes]
        x, updates = case.input(normal(5, 4, 3)), case.input(normal(*shape))
        case.op("gather", x, *indices, equation=equation, shape=shape, out_of_range=policy)
        kinds = {None: ["set", "sum"], "zero": ["set", "product"], "clamp": ["set", "max"]}
        for kind in kinds.get(policy, COMBINERS):
            options = {
                "kind": kind,
                "out_of_range": "drop" if policy in ("zero", "fill") else policy,
            }
            case.op("scatter", x, updates, *indices, equation=equation, **options)

for index in [-1, 5, 2**32]:
    case = suite.case("gather_fails")
    operands = case.input(normal(5)), case.input([0, index], "i64")
    case.op("gather", *operands, equation="v,k->k", shape=(2,))
    case = suite.case("scatter_fails")
    operands = case.input(normal(5)), case.input(normal(2)), case.input([0, index], "i64")
    case.op("scatter", *operands, kind="set", equation="v,k->k", out_of_range="error")
suite.run()
