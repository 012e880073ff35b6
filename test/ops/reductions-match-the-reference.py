# Reductions, scans, argmax, argsort and einsum, with ties, NaN, infinities and empty dimensions.
# RUN: %python %s %t

import numpy as np
from differential.cases import Suite, edge_values, integers, normal
from differential.program import FLOATS
from differential.reference import COMBINERS

nan, inf = np.nan, np.inf
special = [[1, nan, 3, nan], [-inf, -inf, -inf, -inf], [0.0, -0.0, -1, 0.0], [2, inf, 2, inf]]
suite = Suite()

for type in ["f32", "bf16", "i8", "ui32", "i64", "i1"]:
    data = normal(3, 5, 19) if type in FLOATS else integers(-2, 4, 3, 5, 19)
    for kind in ["max", "min"] if type == "i1" else [*COMBINERS, *["mean"] * (type in FLOATS)]:
        case = suite.case(kind, type)
        x = case.input(data, type)
        case.op("reduce", x, kind=kind, dims=[-1])
        case.op("reduce", x, kind=kind, dims=[1, 0], shape=(1, 1, 19))
        case.op("reduce", case.input(np.zeros((2, 0)), type), kind=kind, dims=[1])
        if kind != "mean":
            case.op("scan", x, kind=kind, dim=1, reverse=kind in ("sum", "min"))

for kind in COMBINERS:
    case = suite.case("special", kind, ulps=0)
    x = case.input(special)
    case.op("reduce", x, kind=kind, dims=[1])
    case.op("scan", x, kind=kind, dim=-1)

case = suite.case("halves_add_up_in_f32", ulps=0)
ones = case.input(np.ones(1000), "bf16")
case.op("reduce", ones, kind="sum", dims=[0])
case.op("einsum", ones, ones, equation="k,k->")

for type in ["f32", "f16", "i8", "i64", "ui64", "i1"]:
    edges = edge_values(type)
    case = suite.case("order", type)
    x = case.input(edges[integers(0, len(edges), 9, 40)], type)
    for flag in (False, True):
        case.op("argmax", x, type="i32", dim=0, smallest=flag)
        case.op("argmax", x, type="i64", dim=-1, smallest=flag, shape=(9, 1))
        case.op("argsort", x, type="i32", descending=flag, shape=(9, 40))
        case.op("argsort", x, type="i32", descending=flag, shape=(9, 3))
case = suite.case("order_special")
for flag in (False, True):
    case.op("argmax", case.input(special), type="i32", dim=1, smallest=flag)

sizes = {"b": 2, "m": 5, "k": 7, "n": 3, "j": 4, "u": 1, "z": 0}
equations = [
    "mk,kn->mn",
    "km,nk->nm",
    "bmk,bkn->bmn",
    "mbk,knb->nbm",
    "mkj,jkn->mn",
    "m,n->mn",
    "k,k->",
    "mk,k->m",
    "mk,mk->mk",
    "bmk,n->mn",
    "mk->km",
    "mk->m",
    ",mk->mk",
    "mk,kj,jn->mn",
    "mk,mk,k->m",
    "muk,kn->umn",
    "mz,zn->mn",
    "zk,kn->zn",
]
for type, result in [("f32", "f32"), ("bf16", "bf16"), ("f16", "f32"), ("i32", "i32")]:
    for equation in equations:
        case = suite.case("einsum", type, equation)
        shapes = ([sizes[letter] for letter in term] for term in equation.split("->")[0].split(","))
        operands = (case.input(3 * normal(*shape), type) for shape in shapes)
        case.op("einsum", *operands, type=result, equation=equation)
suite.run()
