"""Grouped products: their reference, and makers of single ones and of whole layers of experts."""

import numpy as np

from .makers import maker
from .program import FLOATS, Value, product, wide
from .reference import op


@op
def grouped_matmul(call, rows, weights, groups, transposed=False):
    result = np.zeros((len(rows), weights.shape[1 if transposed else 2]))
    for group, matrix in enumerate(weights):
        result[groups == group] = rows[groups == group] @ (matrix.T if transposed else matrix)
    return result


@op
def grouped_outer(call, lhs, rhs, groups):
    result = np.zeros(call.shape)
    for group in range(len(result)):
        result[group] = lhs[groups == group].T @ rhs[groups == group]
    return result


def on_first_dimension(g, value, axes):
    """Rows and groups that share axes make the rows travel."""
    if not axes:
        return value
    dims = ["{" + ", ".join(f'"{axis}"' for axis in axes) + "}"] + ["{?}"] * (len(value.shape) - 1)
    constrained = g.op("constraint", [value])
    g.ops[-1].shardings = [f"[{', '.join(dims)}]"]
    return constrained


def some_axes(g):
    return g.shuffled(g.subset([axis for axis, size in g.mesh.items() if size > 1], 0.7))


def multiply(g, x, groups, count, axes, type=None):
    columns, transposed = g.size(fixed=True), g.chance(0.5)
    shape = (count, columns, x.shape[1]) if transposed else (count, x.shape[1], columns)
    weights = on_first_dimension(g, g.operand(x.type, shape), axes)
    options = {"transposed": transposed or None}
    return g.op("grouped_matmul", [x, weights, groups], type, (x.shape[0], columns), **options)


@maker(2)
def grouped_products(g):
    count, x = g.size(fixed=True), g.operand(g.type(FLOATS), (g.size(), g.size()))
    x, axes = on_first_dimension(g, x, some_axes(g)), some_axes(g)
    groups = g.indices(x.shape[:1], count, "zero")
    type = g.choice([x.type, wide(x.type)])
    y = multiply(g, x, groups, count, axes, type if g.chance(0.2) else None)
    if g.chance(0.6):
        y = multiply(
            g, g.op(g.choice(["tanh", "cos"]), [y]), groups, count, g.choice([axes, axes, []])
        )
    if g.chance(0.5) and y.type == x.type:
        outer = g.op("grouped_outer", [x, y, groups], type, (count, x.shape[1], y.shape[1]))
        on_first_dimension(g, outer, axes)


@maker(2)
def sorted_experts(g):
    """Tokens are sorted by expert, multiplied in runs, and put back, as libraries spell it."""
    tokens, count, type = g.size(), g.size(fixed=True), g.type(FLOATS)
    k = g.rng.randint(1, max(1, min(count, 3)))
    g.require(count >= k)
    rows, axes = product([tokens, k]), some_axes(g)
    x = on_first_dimension(g, g.operand(type, (tokens, g.size(fixed=True))), some_axes(g))
    chosen = g.op("argsort", [g.fresh("i32", (tokens, count))], "i32", (tokens, k))
    experts = g.op("reshape", [chosen], shape=(rows,))
    # A sort in the other direction is no longer the one that the runs assume.
    order = g.op("argsort", [experts], descending=g.chance(0.1) or None)
    bins = g.emit("iota", [], Value("i32", (count,)), dim=0)
    column = g.op("reshape", [experts], shape=(rows, 1))
    hits = g.op("compare", [column, bins], "i1", (rows, count), predicate="eq")
    sizes = g.op("reduce", [g.op("cast", [hits], "i32")], shape=(count,), kind="sum", dims=[0])
    ends = g.op("scan", [sizes], kind="sum", dim=0)
    places = g.emit("iota", [], Value("i32", (rows, 1)), dim=0)
    ended = g.op(
        "compare", [places, ends], "i1", (rows, count), predicate=g.choice(["ge"] * 9 + ["gt"])
    )
    groups = g.op("reduce", [g.op("cast", [ended], "i32")], shape=(rows,), kind="sum", dims=[1])
    sources = g.op("div", [order, g.constant("i32", k)])
    y = g.op("gather", [x, sources], shape=(rows, x.shape[1]), equation="td,r->rd")
    y = multiply(g, y, groups, count, axes)
    if g.chance(0.5):
        chosen = g.op("gather", [experts, order], equation="p,r->r")
        bias = g.op("embedding", [g.operand(type, (count, y.shape[1])), chosen], shape=y.shape)
        y = g.op("add", [y, bias])
    y = multiply(g, g.op("tanh", [y]), groups, count, axes)
    if g.chance(0.5):
        g.op("gather", [y, g.op("argsort", [order])], equation="pd,r->rd")
    else:
        total = g.operand(type, (tokens, y.shape[1]))
        g.op("scatter", [total, y, sources], kind="sum", equation="td,r->rd")
