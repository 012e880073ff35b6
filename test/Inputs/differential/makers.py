"""Each maker adds one op to a random program, with whatever its operands need."""

import math

import numpy as np

from .program import FLOATS, FP8, INTEGERS, TYPES, Value, factors, is_fixed, product, wide
from .reference import COMBINERS, PREDICATES

MAKERS = {}  # and how often each is drawn
NUMBERS = FLOATS | INTEGERS
MAX_SCORES = 10**7  # of an attention, which the reference holds all at once
BITS = INTEGERS | {"i1": TYPES["i1"]}


def maker(weight):
    def register(function):
        MAKERS[function] = weight
        return function

    return register


def by_name(*groups):
    return {name: types for names, types in groups for name in names.split()}


UNARY = by_name(
    ("neg abs sign", NUMBERS),
    ("exp expm1 log log1p log2 log10 sqrt rsqrt cbrt", FLOATS),
    ("tanh sigmoid erf sin cos tan floor ceil round", FLOATS),
    ("popcount clz", INTEGERS),
    ("not", BITS),
)
BINARY = by_name(
    ("add sub mul div rem pow", NUMBERS),
    ("atan2", FLOATS),
    ("max min", TYPES),
    ("and or xor", BITS),
    ("shift_left shift_right shift_right_signed", INTEGERS),
)

# The special functions, each with an interval on which it is smooth.
SPECIAL = by_name(
    ("atan sinh cosh asinh erfc erfcx", (-1.5, 2)),
    ("asin acos atanh erfinv", (-0.9, 0.9)),
    ("ndtri", (0.02, 0.98)),
    ("acosh lgamma digamma i0e i1e", (2.5, 12)),
)


def any_dim(g, x):
    return g.rng.randrange(-len(x.shape), len(x.shape))


def with_size(shape, dim, size):
    shape = list(shape)
    shape[dim] = size
    return tuple(shape)


def without(shape, dims, keep=False):
    dims = {dim % len(shape) for dim in dims}
    return tuple(1 if d in dims else size for d, size in enumerate(shape) if keep or d not in dims)


def named(x, letters="abcdef"):
    """A term for `x`, and its letters' sizes."""
    term = letters[: len(x.shape)]
    return term, dict(zip(term, x.shape, strict=True))


def shape_of(term, sizes):
    return tuple(sizes[letter] for letter in term)


# ---- Elementwise


def broadcast_shape(*values):
    rank = max(len(value.shape) for value in values)
    columns = zip(*((1,) * (rank - len(v.shape)) + v.shape for v in values), strict=True)
    return tuple(next((size for size in column if size != 1), 1) for column in columns)


def partner(g, x, type=None):
    """An operand that broadcasts with `x`."""
    shape = x.shape
    if g.chance(0.4):
        shape = [1 if g.chance(0.3) else size for size in shape][g.rng.randint(0, len(shape)) :]
    return g.operand(type or x.type, shape)


def positive(g, x):
    if x.type not in FLOATS or (g.estimator.values[x].data > 0.1).all():
        return x
    return g.op("add", [g.op("mul", [x, x]), g.constant(x.type, 0.5)])


@maker(8)
def unary(g):
    name = g.choice(list(UNARY))
    x = g.pick(UNARY[name])
    g.op(name, [positive(g, x) if name.startswith(("log", "sqrt", "rsqrt")) else x])


@maker(1.5)
def special(g):
    x, name = g.pick(FLOATS), g.choice([*SPECIAL, "zeta", "polygamma"])
    low, high = SPECIAL.get(name, (0.8, 4))
    x = g.op(
        "lerp",
        [g.constant(x.type, low), g.constant(x.type, high), g.op("sigmoid", [x])],
        shape=x.shape,
    )
    order = [] if name in SPECIAL else [g.constant(x.type, g.choice([2, 3]))]
    g.op(name, [*order, x], shape=x.shape)


@maker(16)
def binary(g):
    name = g.choice(["add", "sub", "mul", "div"] if g.chance(0.6) else list(BINARY))
    x = g.pick(BINARY[name])
    y = partner(g, x)
    if 1 in x.shape or g.chance(0.1):  # `x` is broadcast too
        y = g.operand(x.type, [g.size(), *(g.size() if size == 1 else size for size in x.shape)])
    x, y = g.shuffled([x, y])
    operands = [positive(g, x) if name == "pow" else x, positive(g, y) if name == "div" else y]
    g.op(name, operands, shape=broadcast_shape(x, y))


@maker(2)
def compare(g):
    x = g.pick()
    return g.op("compare", [x, partner(g, x)], type="i1", predicate=g.choice(PREDICATES))


@maker(3)
def where(g):
    x = g.pick()
    operands = [partner(g, x, "i1"), *g.shuffled([x, partner(g, x)])]
    g.op("where", operands, x.type, x.shape)


@maker(1)
def ternary(g):
    x = g.pick(FLOATS)
    g.op(g.choice(["lerp", "fma"]), [x, partner(g, x), partner(g, x)])


@maker(4)
def cast(g):
    g.op("cast", [g.pick()], type=g.choice(list(FLOATS if g.chance(0.6) else TYPES)))


@maker(0.5)
def bitcast(g):
    x = g.pick(NUMBERS)
    width = np.dtype(TYPES[x.type]).itemsize
    g.op("bitcast", [x], g.choice([t for t in INTEGERS if np.dtype(TYPES[t]).itemsize == width]))


# ---- Sources


@maker(2)
def source(g):
    x = g.pick(NUMBERS, min_rank=1)
    match g.choice(["iota", "iota", "random", "size_value"]):
        case "iota":
            y = g.emit("iota", [], Value(x.type, x.shape), dim=any_dim(g, x))
        case "random":
            y = g.op("random", [g.operand("i64", ())], "f32", x.shape, stream=g.choice(range(9)))
        case "size_value":
            g.require(g.variable_share)
            y = g.emit("size_value", [], Value("i64", ()), name=g.choice(["n", "m", "n1"]))
    g.op(g.choice(["add", "mul"]), [x, g.op("cast", [y], x.type)])


# ---- Contractions and reductions


@maker(10)
def einsum(g):
    operands = [g.pick(NUMBERS if g.chance(0.15) else FLOATS)]
    type = operands[0].type
    term, sizes = named(operands[0])
    terms = [term]
    for new in ["gh", "ij"][: g.choice([0, 1, 1, 1, 1, 1, 1, 2])]:
        other = g.choice([v for v in g.pool if v.type == type] or operands)
        if g.chance(0.4) and len(other.shape) <= 3:  # an earlier value, by sizes that agree
            term = ""
            for size, spare in zip(other.shape, new + new[0].upper(), strict=False):
                fitting = [c for c in sizes if sizes[c] == size and c not in term]
                term += g.choice(fitting) if fitting else spare
                sizes[term[-1]] = size
        else:
            term = g.subset(sizes, 0.6)[:3] + list(new[: g.choice([0, 1, 1, 1, 2])])
            sizes |= {letter: g.size() for letter in term if letter not in sizes}
            term = "".join(g.shuffled(term))
            other = g.operand(type, shape_of(term, sizes))
        terms.append(term)
        operands.append(other)
    kept = [c for c in sizes if g.chance(0.9 if "".join(terms).count(c) == 1 else 0.3)]
    output = "".join(g.shuffled(kept) if g.chance(0.5) else kept)
    operands, terms = zip(*g.shuffled(list(zip(operands, terms, strict=True))), strict=True)
    type = wide(type) if type in FLOATS | FP8 and g.chance(0.3) else type
    g.op("einsum", operands, type, shape_of(output, sizes), equation=f"{','.join(terms)}->{output}")


def combiner(g, x, *extra):
    return g.choice(["max", "min"] if x.type == "i1" else ["sum", "sum", *COMBINERS, *extra])


@maker(8)
def reduce(g):
    x = g.pick(min_rank=1)
    kind = combiner(g, x, *["mean", "mean"] * (x.type in FLOATS))
    dims = g.shuffled(g.subset(range(len(x.shape)))) or [any_dim(g, x)]
    g.op("reduce", [x], shape=without(x.shape, dims, g.chance(0.4)), kind=kind, dims=dims)


@maker(2)
def argmax(g):
    x = g.pick(min_rank=1)
    dim = any_dim(g, x)
    shape = without(x.shape, [dim], g.chance(0.4))
    g.op("argmax", [x], g.choice(["i32", "i64"]), shape, dim=dim, smallest=g.chance(0.4))


@maker(2)
def scan(g):
    x = g.pick(min_rank=1)
    g.op("scan", [x], kind=combiner(g, x), dim=any_dim(g, x), reverse=g.chance(0.4))


@maker(1.5)
def argsort(g):
    x = g.pick(min_rank=1)
    shape = x.shape
    if is_fixed(shape[-1:]) and g.chance(0.5):
        shape = with_size(shape, -1, g.rng.randint(min(1, shape[-1]), shape[-1]))
    order = g.op("argsort", [x], "i32", shape, descending=g.chance(0.5))
    if g.chance(0.5):
        rows = "abcde"[: len(shape) - 1]
        g.op("gather", [x, order], shape=shape, equation=f"{rows}v,{rows}k->{rows}k")


@maker(1)
def searchsorted(g):
    rows = g.op("scan", [g.pick(NUMBERS, min_rank=1)], kind="max", dim=-1)
    values = g.operand(rows.type, rows.shape[:-1] + g.shape()[:2])
    g.op(
        "searchsorted", [rows, values], g.choice(["i32", "i64"]), values.shape, right=g.chance(0.5)
    )


@maker(0.7)
def grid_sample(g):
    x = g.pick(FLOATS, min_rank=3)
    g.require(all(g.concrete(x.shape[2:])))
    points = g.shape()[:2]
    grid = g.fresh(x.type, (x.shape[0], *points, len(x.shape) - 2))
    modes = ["linear", "linear", "nearest", *["cubic"] * (len(x.shape) < 5)]
    options = {"mode": g.choice(modes), "padding": g.choice(["zeros", "border", "reflection"])}
    shape = (*x.shape[:2], *points)
    g.op("grid_sample", [x, grid], shape=shape, align_corners=g.chance(0.5), **options)


@maker(0.3)
def ctc_loss(g):
    g.require(g.depth == 0)
    samples = g.size()
    x = g.operand(g.type(FLOATS), (4, samples, 3))
    lengths = [g.data_rng.integers(*span, g.concrete([samples])) for span in [(3, 5), (0, 3)]]
    lengths = [g.fresh("i64", (samples,), data) for data in lengths]
    g.op("ctc_loss", [x, g.indices((samples, 2), 2), *lengths], shape=(samples,), blank=2)


# ---- Movement


@maker(3)
def broadcast(g):
    x = g.pick()
    shape = [g.size() if size == 1 and g.chance(0.7) else size for size in x.shape]
    g.op("broadcast", [x], shape=[g.size()] * g.chance(0.6) + shape)


def primes(number):
    divisor = next((k for k in range(2, number) if number % k == 0), None)
    return [divisor, *primes(number // divisor)] if divisor else [number]


@maker(8)
def reshape(g):
    x = g.pick()
    pieces = []
    for size in x.shape:
        pieces += g.shuffled(
            [p for f in factors(size) for p in (primes(f) if is_fixed([f]) else [f])]
        )
    groups = [[]]
    for piece in g.shuffled(pieces) if g.chance(0.2) else pieces:
        groups[-1].append(piece)
        groups += [[] for _ in range(g.choice([0, 0, 0, 0, 1, 1, 1, 2]))]
    g.op("reshape", [x], shape=[product(group) for group in groups if group or g.chance(0.4)])


@maker(4)
def transpose(g):
    x = g.pick(min_rank=2)
    dims = g.shuffled(range(len(x.shape)))
    g.op("transpose", [x], shape=[x.shape[dim] for dim in dims], dims=dims)


@maker(1)
def reverse(g):
    x = g.pick(min_rank=1)
    g.op("reverse", [x], dims=g.subset(range(len(x.shape))))


def window(g, size):
    """The start, step and count of a slice."""
    if size == 0 or g.chance(0.4):
        return 0, 1, size
    if isinstance(size, str):
        ends = [(0, 1, 1), (-1, 1, 1)] * (size in ("n", "n1"))
        return g.choice([(0, 1, size), *ends, *[(0, 1, "n"), (1, 1, "n")] * (size == "n1")])
    if g.chance(0.5):  # one of several equal pieces
        count = size // g.choice(primes(size))
        return g.choice(range(0, size, count)), 1, count
    start, step = g.rng.randrange(size), g.choice([1, 1, 1, 2, 3])
    return start - size * g.chance(0.2), step, g.rng.randint(1, len(range(start, size, step)))


@maker(6)
def slice_(g):
    x = g.pick(min_rank=1)
    start, step, shape = map(list, zip(*(window(g, size) for size in x.shape), strict=True))
    g.op("slice", [x], shape=shape, start=start, step=step if max(step) > 1 else None)


@maker(4)
def concatenate(g):
    x = g.pick(min_rank=1)
    dim = any_dim(g, x)
    size = x.shape[dim]
    if isinstance(size, str):
        more, total = ([1], "n1") if size == "n" and g.chance(0.6) else ([size], product([size, 2]))
    else:
        more = [
            size if g.chance(0.6) else g.size(fixed=True) for _ in range(g.choice([0, 1, 1, 2]))
        ]
        total = size + sum(more)
    operands = g.shuffled([x, *(g.operand(x.type, with_size(x.shape, dim, k)) for k in more)])
    g.op("concatenate", operands, shape=with_size(x.shape, dim, total), dim=dim)


def padding(g, size):
    """The low, high and interior padding, and the size that they give."""
    if size == "n" and g.chance(0.5):
        return *g.shuffled([0, 1]), 0, "n1"
    if isinstance(size, str) or g.chance(0.5):
        return 0, 0, 0, size
    low, high, gap = g.rng.randint(-2, 3), g.rng.randint(-2, 3), g.choice([0, 0, 0, 1, 2])
    total = low + size + max(size - 1, 0) * gap + high
    g.require(total >= 0)
    return low, high, gap, total


@maker(3)
def pad(g):
    x = g.pick(min_rank=1)
    low, high, gaps, shape = map(list, zip(*(padding(g, size) for size in x.shape), strict=True))
    operands = [x, g.operand(x.type, ())]
    g.op("pad", operands, shape=shape, low=low, high=high, interior=gaps if any(gaps) else None)


@maker(5)
def identity(g):
    name = g.choice(["constraint"] * 4 + ["barrier"] + ["stop_gradient"] * (g.depth == 0))
    operands = [g.pick() for _ in range(1 + (name == "barrier" and g.chance(0.5)))]
    g.emit(name, operands, *(Value(x.type, x.shape) for x in operands))


# ---- Lookups


def lookup(g, x, out_of_range):
    """A gather's equation, index tensors and result shape."""
    term, sizes = named(x)
    looked_up = g.subset(term, 0.3) or [g.choice(term)]
    sizes |= {letter: g.size() for letter in "gh"[: g.choice([0, 1, 1, 1, 2])]}
    output = g.shuffled([letter for letter in sizes if letter not in looked_up])
    terms = [
        "".join(g.shuffled([c for c in output if g.chance(0.9 if c in "gh" or i else 0.3)]))
        for i in range(len(looked_up))
    ]
    output = "".join(letter for letter in output if letter in term + "".join(terms))
    indices = [
        g.indices(shape_of(index_term, sizes), sizes[letter], out_of_range, INTEGERS)
        for letter, index_term in zip(looked_up, terms, strict=True)
    ]
    return f"{term},{','.join(terms)}->{output}", indices, shape_of(output, sizes)


def range_policy(g, bounds, *choices):
    """Nothing can be clamped into a dimension that may be empty."""
    may_be_empty = any(word in (0, "m") for size in bounds for word in factors(size))
    return g.choice([None, "error", *choices, *["clamp"] * (not may_be_empty)])


@maker(4)
def gather(g):
    x = g.pick(min_rank=1)
    policy = range_policy(g, x.shape, "zero", *["fill"] * (x.type in FLOATS))
    equation, indices, shape = lookup(g, x, policy)
    g.op("gather", [x, *indices], shape=shape, equation=equation, out_of_range=policy)


@maker(4)
def scatter(g):
    x = g.pick(min_rank=1)
    policy, kind = range_policy(g, x.shape, "drop"), combiner(g, x) if g.chance(0.7) else "set"
    equation, indices, shape = lookup(g, x, policy)
    operands = [x, g.operand(x.type, shape), *indices]
    g.op("scatter", operands, kind=kind, equation=equation, out_of_range=policy)


@maker(3)
def known_runs(g):
    """A gather or scatter by constant indices that form a few evenly spaced runs."""
    x = g.pick(min_rank=1)
    term, sizes = named(x)
    output, terms, indices = term, [], []
    for letter, own in zip(sorted(g.subset(term, 0.4) or [g.choice(term)]), "gh", strict=False):
        size, places = sizes[letter], []
        g.require(is_fixed([size]) and size > 0)
        for _ in range(g.choice([1, 1, 2, 3])):
            first, step = g.rng.randrange(size), g.choice([1, 1, 1, 2, 0, -1, -2])
            places += [at for i in range(size) if 0 <= (at := first + i * step) < size]
        sizes[own], output = len(places), output.replace(letter, own)
        terms.append(own)
        indices.append(g.constant("i32", places))
    output = "".join(g.shuffled(output))
    equation, shape = f"{term},{','.join(terms)}->{output}", shape_of(output, sizes)
    if g.chance(0.4):
        g.op("gather", [x, *indices], shape=shape, equation=equation)
    else:
        kind = "set" if x.type == "i1" else g.choice(["set", "sum"])
        g.op("scatter", [x, g.operand(x.type, shape), *indices], kind=kind, equation=equation)


def table_options(g, rows, *policies):
    pads = is_fixed([rows]) and rows > 0 and g.depth == 0 and g.chance(0.3)
    padding_idx = g.rng.randrange(rows) if pads else None
    return {"out_of_range": range_policy(g, [rows], *policies), "padding_idx": padding_idx}


@maker(4)
def embedding(g):
    table = g.pick(FLOATS, min_rank=2)
    if len(table.shape) > 2:
        table = g.fresh(table.type, table.shape[:2])
    options = table_options(g, table.shape[0], "zero", "fill")
    indices = g.indices(g.shape()[:2], table.shape[0], options["out_of_range"])
    g.op("embedding", [table, indices], shape=indices.shape + table.shape[1:], **options)


@maker(2)
def embedding_backward(g):
    grad, rows = g.pick(FLOATS, min_rank=1), g.size()
    options = table_options(g, rows, "drop")
    indices = g.indices(grad.shape[:-1], rows, options["out_of_range"])
    table = g.op("embedding_backward", [grad, indices], shape=(rows, grad.shape[-1]), **options)
    if g.chance(0.4):
        g.op("add", g.shuffled([table, g.operand(table.type, table.shape)]))


# ---- Network ops


def masked_logits(g, x):
    if g.chance(0.85):
        return x
    operands = [g.fresh("i1", x.shape), x, g.constant(x.type, -np.inf)]
    return g.op("where", operands, x.type, x.shape)


@maker(6)
def softmax(g):
    x, name = g.pick(FLOATS), g.choice(["softmax", "log_softmax"])
    dim = any_dim(g, x) if x.shape else g.choice([0, -1])
    y = g.op(name, [masked_logits(g, x) if name == "softmax" else x], dim=dim)
    if g.chance(0.4):
        g.op(f"{name}_backward", [y, g.operand(x.type, x.shape)], dim=dim)


@maker(4)
def layer_norm(g):
    x = g.pick(FLOATS, min_rank=1)
    affine = [g.operand(x.type, x.shape[-1:]) for _ in range(g.choice([0, 1, 2]))]
    g.op("layer_norm", [x, *affine], epsilon=g.choice([1e-5, 0.125]), rms=g.chance(0.4))


@maker(4)
def cross_entropy(g):
    logits = g.pick(FLOATS, min_rank=1)
    *rows, classes = logits.shape
    options = {
        "reduction": g.choice(["none", "sum", "mean"]),
        "ignore_index": g.choice([None, None, 0, 1, -1]),
        "label_smoothing": g.choice([None, None, None, 0.0, 0.125]),
        "out_of_range": range_policy(g, [classes], "zero", "fill"),
    }
    inputs = [logits, g.indices(rows, classes, options["out_of_range"])]
    weights = []
    if g.chance(0.3):
        weights = [
            g.fresh(wide(logits.type), [classes], g.data_rng.uniform(0.5, 2, g.concrete([classes])))
        ]
    shape = tuple(rows) if options["reduction"] == "none" else ()
    results = (
        Value(g.choice([wide(logits.type), logits.type]), shape),
        Value(wide(logits.type), tuple(rows)),
    )
    loss, lse = g.emit("cross_entropy", inputs + weights, *results, **options)
    if g.chance(0.4):
        grad = g.operand(loss.type, shape)
        g.op("cross_entropy_backward", [*inputs, lse, grad, *weights], **options)


@maker(4)
def attention(g):
    q = g.pick(FLOATS, min_rank=2)
    g.require(is_fixed(q.shape[-1:]))
    term, sizes = named(q, "abcfg"[: len(q.shape) - 1] + "d")
    rows = term[:-1]
    position = g.choice(rows)
    sizes |= {"t": g.choice([g.size(), sizes[position]]), "e": g.choice([g.size(True), sizes["d"]])}
    g.require_at_most(MAX_SCORES, shape_of(rows + "t", sizes))
    shared = [*g.subset(rows.replace(position, ""), 0.7), "t"]
    order = g.shuffled if g.chance(0.5) else list
    terms = [term, "".join(order(shared)) + "d", "".join(order(shared)) + "e"]
    operands = [q, *(g.operand(q.type, shape_of(term, sizes)) for term in terms[1:])]
    if g.chance(0.4):
        terms.append("".join(order(g.subset(rows + "t", 0.7))))
        operands.append(g.operand(g.choice(["i1", q.type]), shape_of(terms[-1], sizes)))
    causal = position + "t" if g.chance(0.5) else None
    if causal and g.chance(0.5):
        operands.append(g.fresh("i64", (), g.rng.randint(-2, 4)))
    out = "".join(order(rows))
    options = {"equation": f"{','.join(terms)}->{out}e", "scale": 0.375, "causal": causal}
    if g.chance(0.3):
        hiding = "causal_bias" if causal and len(terms) == 3 and g.chance(0.5) else "fill"
        options[hiding] = g.choice([-1.5, -256.0])
    results = Value(q.type, shape_of(out + "e", sizes)), Value(wide(q.type), shape_of(out, sizes))
    output, lse = g.emit("attention", operands, *results, **options)
    if g.chance(0.35):
        saved = [output, lse, g.operand(q.type, output.shape)]
        grads = (Value(x.type, x.shape) for x in operands[:3])
        g.emit("attention_backward", operands + saved, *grads, **options)


# ---- Control flow and gradients


def total(g, x, type):
    x = g.op("cast", [x], type) if x.type != type else x
    kind = "mean" if type in FLOATS and g.chance(0.7) else "max" if type == "i1" else "sum"
    return g.op("reduce", [x], shape=(), kind=kind, dims=list(range(len(x.shape))))


def stand_in(g, x):
    """A value of x's type that depends on recent ops."""
    fitting = [v for v in g.pool if (v.type, v.shape) == (x.type, x.shape)]
    if fitting and g.chance(0.6):
        return fitting[-1] if g.chance(0.7) else g.choice(fitting)
    return g.op("xor" if x.type == "i1" else "add", [x, total(g, [x, *g.pool][-1], x.type)])


@maker(3)
def while_(g):
    g.require(g.depth < 2)
    carried = [g.pick() for _ in range(g.choice([1, 1, 2]))]
    trips = g.choice([0, 1, 2, 2, 3])
    limit = g.constant("i32", trips) if g.chance(0.6) else g.fresh("i32", (), trips)
    inputs = [g.constant("i32", 0), *carried]
    with g.block(inputs) as condition:
        condition.yields = [g.op("compare", [condition.arguments[0], limit], "i1", predicate="lt")]
    with g.block(inputs) as body:
        count, *values = body.arguments
        g.grow(g.choice([1, 1, 2]))
        values = [stand_in(g, value) for value in values]
        body.yields = [g.op("add", [count, g.constant("i32", 1)]), *values]
    g.emit("while", inputs, *(Value(x.type, x.shape) for x in inputs), regions=[condition, body])
    g.pool.pop()  # the counter would be the likeliest operand of the next op


@maker(2)
def case(g):
    g.require(g.depth < 2)
    models, branches = [g.pick() for _ in range(g.choice([1, 1, 2]))], []
    for _ in range(g.choice([1, 2, 2, 3])):
        with g.block() as branch:
            g.grow(g.choice([0, 1, 1, 2]))
            branch.yields = [stand_in(g, value) for value in models]
        branches.append(branch)
    index = g.fresh("i32", (), g.rng.randint(-1, len(branches)))
    g.emit("case", [index], *(Value(x.type, x.shape) for x in models), regions=branches)


@maker(2)
def fp8(g):
    """A few ops on an 8-bit float, whose values stay clear of its largest."""
    type, first = g.choice(list(FP8)), len(g.ops)
    x = g.op("cast", [g.pick(FLOATS)], type) if g.chance(0.5) else g.new_value(type, g.shape())
    try:
        for _ in range(g.choice([1, 1, 2, 3])):
            g.subject = x
            g.choice(
                [transpose, reverse, gather, scatter, reduce, argmax, where, binary, einsum, einsum]
            )(g)
            x = next((y for y in g.ops[-1].results if y.type == type), x)
    finally:
        g.subject = None
    made = [y for op in g.ops[first:] for y in op.results if y.type == type]
    g.require(all((np.abs(g.estimator.values[y].data) < 100).all() for y in made))
    if g.chance(0.6):
        g.op("cast", [x], g.choice(["f32", "bf16"]))
    g.pool[:] = [value for value in g.pool if value.type not in FP8]


def gradient(g):
    y = g.pick(FLOATS)
    if g.chance(0.8):  # a plain sum gives many ops a gradient of zero
        y = g.op("mul", [y, g.fresh(y.type, y.shape, g.data(y.type, y.shape))])
    loss = total(g, y, wide(y.type))
    # Finite differences take two evaluations per element.
    small = [v for v in g.pool if v.type in FLOATS and math.prod(g.concrete(v.shape)) <= 100]
    depths = {value: len(g.estimator.path(value, loss)) for value in small}
    weights = [0.01 + max(depths[value] - 2, 0) for value in small]
    g.require(any(depth > 2 for depth in depths.values()))
    inputs = g.rng.choices(small, weights, k=g.choice([1, 1, 2]))
    g.emit("gradient", [loss, *inputs], *(Value(x.type, x.shape) for x in inputs))
