"""Makers of the op sequences that the compiler folds, recognises or fuses.

Each step sometimes departs from the pattern, to catch rewrites that match too much.
"""

import numpy as np

from .makers import MAX_SCORES, any_dim, broadcast_shape, maker, partner, primes, with_size, without
from .program import FLOATS, Value, is_fixed, product, wide


def usually(g, usual, *others):
    return usual if g.chance(0.93) else g.choice(others)


def apply(g, name, x, y):
    y = y if isinstance(y, Value) else g.constant(x.type, y)
    x = usually(g, x, *(v for v in [x, *g.pool] if (v.type, v.shape) == (x.type, x.shape)))
    operands = g.shuffled([x, y]) if name in ("add", "mul") else usually(g, [x, y], [y, x])
    return g.op(name, operands, shape=broadcast_shape(x, y))


def row_reduce(g, kind, x, dim):
    kind, dim = usually(g, kind, "sum", "max", "mean"), usually(g, dim, any_dim(g, x))
    kept = without(x.shape, [dim], keep=True)
    shape = g.choice([kept, without(x.shape, [dim])])
    y = g.op("reduce", [x], shape=shape, kind=kind, dims=[dim])
    # Where sizes allow it, the reduced dimension may come back in the wrong place.
    y = g.op("reshape", [y], shape=usually(g, kept, (1, *without(x.shape, [dim]))))
    g.require(all(size in (1, whole) for size, whole in zip(y.shape, x.shape, strict=True)))
    return g.op("broadcast", [y], shape=x.shape) if g.chance(0.3) else y


def spelled_out_softmax(g, x, dim, log):
    if g.chance(0.4):
        return g.op("log_softmax" if log else "softmax", [x], dim=dim)
    top = row_reduce(g, "max", x, dim)
    shifted = apply(g, "sub", x, g.op("stop_gradient", [top]) if g.depth == 0 else top)
    powers = g.op("exp", [shifted])
    total = row_reduce(g, "sum", powers, dim)
    return apply(g, "sub", shifted, g.op("log", [total])) if log else apply(g, "div", powers, total)


@maker(3)
def stencil(g):
    """Arithmetic on shifted slices that take most of a tensor, padded back to its size."""
    x = g.pick(FLOATS, min_rank=1)
    cuts = [g.choice([0, 1, 1, 2]) if is_fixed([size]) and size > 3 else 0 for size in x.shape]
    shape = tuple(size - cut if cut else size for size, cut in zip(x.shape, cuts, strict=True))

    def shifted():
        return g.op("slice", [x], shape=shape, start=[g.rng.randint(0, cut) for cut in cuts])

    y = apply(g, "sub", shifted(), shifted())
    y = apply(g, "mul", y, g.choice([shifted(), g.operand(x.type, shape[-1:]), 0.5]))
    low = [g.rng.randint(0, cut) for cut in cuts]
    high = [cut - before for cut, before in zip(cuts, low, strict=True)]
    g.op("pad", [y, g.operand(x.type, ())], shape=x.shape, low=low, high=high)


@maker(2)
def last_stage(g):
    """One row of a batched matmul, as a pipeline's loss and its gradient use it."""
    type, stages, rows, width = g.type(FLOATS), g.choice([2, 3, 4]), g.size(), g.size(fixed=True)
    operands = [g.operand(type, (stages, rows, width)), g.operand(type, (stages, width, width))]
    held = g.op("einsum", operands, shape=(stages, rows, width), equation="sbd,sde->sbe")
    row = g.op("slice", [held], shape=(1, rows, width), start=[g.rng.randrange(stages), 0, 0])
    row = g.op("reshape", [row], shape=g.choice([row.shape, row.shape[1:]]))
    y = apply(g, "mul", row, g.choice([row, g.operand(type, (rows, width))]))
    dims = g.subset(range(len(y.shape)), 0.6) or [0]
    g.op("reduce", [y], shape=without(y.shape, dims), kind="sum", dims=sorted(dims))
    y, low = g.op("reshape", [y], shape=(1, rows, width)), g.rng.randrange(stages)
    edges = {"low": [low, 0, 0], "high": [stages - 1 - low, 0, 0]}
    g.op("pad", [y, g.operand(type, ())], shape=held.shape, **edges)
    rest = g.op("slice", [held], shape=(stages - 1, rows, width), start=[1, 0, 0])
    g.op("concatenate", [rest, y], shape=held.shape, dim=0)


@maker(2)
def softmax(g):
    x, log = g.pick(FLOATS, min_rank=1), g.chance(0.5)
    dim = any_dim(g, x)
    y = spelled_out_softmax(g, x, dim, log)
    if g.chance(0.4):
        grad = g.operand(x.type, x.shape)
        total = row_reduce(g, "sum", grad if log else apply(g, "mul", y, grad), dim)
        if log:
            apply(g, "sub", grad, apply(g, "mul", g.op("exp", [y]), total))
        else:
            apply(g, "mul", y, apply(g, "sub", grad, total))


@maker(2)
def norm(g):
    x = g.pick(FLOATS, min_rank=1)
    dim = usually(g, -1, any_dim(g, x))

    def mean(y):
        if is_fixed(x.shape) and g.chance(0.5):
            return apply(g, "div", row_reduce(g, "sum", y, dim), usually(g, x.shape[dim], 3))
        return row_reduce(g, "mean", y, dim)

    centred = apply(g, "sub", x, mean(x)) if g.chance(0.5) else x
    squares = apply(g, *g.choice([("mul", centred, centred), ("pow", centred, 2)]))
    variance = apply(g, "add", mean(squares), 0.125)
    root, scaling = usually(g, g.choice([("rsqrt", "mul"), ("sqrt", "div")]), ("sqrt", "mul"))
    y = apply(g, scaling, usually(g, centred, x), g.op(root, [variance]))
    for name in g.subset(["mul", "add"], 0.7):
        y = apply(g, name, y, usually(g, g.operand(x.type, x.shape[-1:]), partner(g, x)))


def iota(g, shape, dim):
    shape = g.choice([shape, with_size([1] * len(shape), dim, shape[dim])])
    return g.emit("iota", [], Value("i32", tuple(shape)), dim=dim)


def comparison(g, predicate, x, y):
    return g.op("compare", [x, y], "i1", broadcast_shape(x, y), predicate=predicate)


@maker(2)
def loss(g):
    logits = g.pick(FLOATS, min_rank=2)
    *rows, classes = logits.shape
    logs = spelled_out_softmax(g, logits, usually(g, -1, 0), log=True)
    policy = g.choice([None, "zero"])
    targets = g.indices([*rows, 1], classes, policy, ["i32"])
    if g.chance(0.5):
        term = "abcd"[: len(rows)]
        options = {"equation": f"{term}v,{term}k->{term}k", "out_of_range": policy}
        picked = g.op("gather", [logs, targets], shape=targets.shape, **options)
    else:
        hits = comparison(
            g, usually(g, "eq", "le"), iota(g, logits.shape, usually(g, -1, 0)), targets
        )
        picked = row_reduce(g, "sum", apply(g, "mul", logs, g.op("cast", [hits], logs.type)), -1)
    total = g.op("reduce", [picked], shape=(), kind="mean", dims=list(range(len(logits.shape))))
    g.op("neg", [total])


def masked_scores(g, scores):
    if g.chance(0.5):
        query, key = (iota(g, scores.shape[-2:], usually(g, dim, 1 - dim)) for dim in (0, 1))
        query = apply(g, "add", query, g.rng.randint(-1, 2)) if g.chance(0.3) else query
        mask = comparison(g, usually(g, "ge", "gt", "le", "ne"), query, key)
    else:
        mask = partner(g, scores, "i1")
    operands = [mask, scores, g.constant(scores.type, g.choice([-np.inf, -np.inf, -2e4, -2]))]
    return g.op("where", operands, scores.type, scores.shape)


def repeated_heads(g, type, heads, length, width):
    groups = g.choice([1, *primes(heads)]) if is_fixed([heads]) and heads else 1
    if groups == 1:
        return g.operand(type, (heads, length, width))
    shared = usually(g, (heads // groups, 1), (1, groups))
    x = g.operand(type, (*shared, length, width))
    x = g.op("broadcast", [x], shape=(heads // groups, groups, length, width))
    return g.op("reshape", [x], shape=(heads, length, width))


@maker(3)
def attention(g):
    q = g.pick(FLOATS, min_rank=3)
    *batch, heads, queries, depth = q.shape
    b, keys, width = "bc"[: len(batch)], g.choice([queries, g.size()]), g.choice([depth, g.size()])
    k, v = (repeated_heads(g, q.type, heads, keys, size) for size in (depth, width))
    if g.chance(0.3):
        g.require(is_fixed([depth, width]))
        g.require_at_most(MAX_SCORES, (*q.shape[:-1], keys))
        results = Value(q.type, (*q.shape[:-1], width)), Value(wide(q.type), q.shape[:-1])
        options = {"equation": f"{b}hsd,htd,hte->{b}hse", "causal": g.choice([None, "st"])}
        g.emit("attention", [q, k, v], *results, scale=0.5, **options)
        return
    scores = g.op("einsum", [q, k], shape=(*q.shape[:-1], keys), equation=f"{b}hsd,htd->{b}hst")
    for step in g.shuffled(g.subset(["mul", "div", "add", "mask", "mask"])):
        if step == "mask" and np.isfinite(g.estimator.values[scores].data).all():
            scores = masked_scores(g, scores)
        elif step != "mask":
            scores = apply(
                g, step, scores, partner(g, scores) if step == "add" else g.choice([2, 0.5, -2])
            )
    weights = spelled_out_softmax(g, scores, usually(g, -1, -2), log=False)
    g.op("einsum", [weights, v], shape=(*q.shape[:-1], width), equation=f"{b}hst,hte->{b}hse")


@maker(4)
def linear(g):
    x = g.pick(FLOATS, min_rank=2)
    *rows, depth = x.shape
    width = g.choice([depth, g.size()])
    flat = g.op("reshape", [x], shape=(product(rows), depth))
    weight = g.operand(x.type, (width, depth))
    weight = g.op("transpose", [weight], shape=(depth, width), dims=[1, 0])
    y = g.op("einsum", [flat, weight], shape=(flat.shape[0], width), equation="mk,kn->mn")
    if g.chance(0.7):
        y = apply(g, "add", y, usually(g, g.operand(x.type, [width]), partner(g, y)))
    y = g.op("reshape", [y], shape=(*rows, width))
    if g.chance(0.5):
        apply(g, "add", y, g.operand(y.type, y.shape))


@maker(3)
def pieces(g):
    """Takes a dimension apart, and joins the pieces again by concatenation or by padded sums."""
    x = g.pick(FLOATS, min_rank=1)
    dim, zeros = any_dim(g, x), [0] * len(x.shape)
    size = x.shape[dim]
    g.require(is_fixed([size]) and size > 1)
    count = size // g.choice(primes(size))
    starts = range(0, size, count)
    g.require(len(starts) <= 4)

    def only(value):
        return list(with_size(zeros, dim, value))

    shape = with_size(x.shape, dim, count)
    parts = [g.op("slice", [x], shape=shape, start=only(usually(g, at, 0))) for at in starts]
    parts = [g.op("neg", [part]) if g.chance(0.3) else part for part in parts]
    parts = parts if g.chance(0.5) else g.shuffled(parts)
    if g.chance(0.5):
        g.op("concatenate", parts, shape=x.shape, dim=dim)
        return
    total = None
    for part, at in g.shuffled(list(zip(parts, starts, strict=True))):
        low, fill = usually(g, at, 0, 1), g.constant(x.type, usually(g, 0, 1))
        y = g.op("pad", [part, fill], shape=x.shape, low=only(low), high=only(size - count - low))
        total = apply(g, "add", total, y) if total else y


@maker(2)
def cache_update(g):
    cache = g.pick(FLOATS, min_rank=1)
    dim, count, term = any_dim(g, cache), g.size(), "abcde"[: len(cache.shape)]
    g.require(is_fixed(cache.shape) and cache.shape[dim] > 0)
    start = g.fresh("i32", (), g.rng.randint(-1, cache.shape[dim]))
    positions = apply(g, usually(g, "add", "sub", "mul"), iota(g, [count], 0), start)
    updates = g.operand(cache.type, with_size(cache.shape, dim, count))
    options = {"kind": usually(g, "set", "sum"), "out_of_range": g.choice([None, "drop", "clamp"])}
    equation = f"{term},s->{term.replace(term[dim], 's')}"
    g.op("scatter", [cache, updates, positions], equation=equation, **options)
