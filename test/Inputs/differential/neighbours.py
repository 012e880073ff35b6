"""A model whose ops read along sharded dimensions: shifts, rolls, margins, strides and stencils."""

from .makers import total, with_size
from .models import MODELS, differentiate
from .program import FLOATS, Value
from .shardings import braces, random_axes, spelled


def sliced(g, x, dim, start, count, step=1):
    starts, steps = [0] * len(x.shape), [1] * len(x.shape)
    starts[dim], steps[dim] = start, step
    return g.op("slice", [x], shape=with_size(x.shape, dim, count), start=starts, step=steps)


def joined(g, pieces, dim):
    shape = with_size(pieces[0].shape, dim, sum(piece.shape[dim] for piece in pieces))
    return g.op("concatenate", pieces, shape=shape, dim=dim)


def distance(g, size):
    """Mostly to a near neighbour, but also past whole shards."""
    g.require(size > 1)
    return g.choice([1, 1, size - 1, g.rng.randrange(1, size)])


def some_dims(g, x):
    fixed = [dim for dim, size in enumerate(x.shape) if isinstance(size, int)]
    return g.subset(fixed, 0.6) or [g.choice(fixed)]


def roll(g, x):
    for dim in some_dims(g, x):
        size = x.shape[dim]
        cut = distance(g, size)
        x = joined(g, [sliced(g, x, dim, cut, size - cut), sliced(g, x, dim, 0, cut)], dim)
    return x


def reverse(g, x):
    return g.op("reverse", [x], dims=some_dims(g, x))


def strided(g, x):
    start, step, shape = [0] * len(x.shape), [1] * len(x.shape), list(x.shape)
    for dim in some_dims(g, x):
        start[dim], step[dim] = g.choice([0, distance(g, shape[dim])]), g.choice([1, 1, 2, 3, 5])
        most = len(range(start[dim], shape[dim], step[dim]))
        shape[dim] = g.choice([most, most, g.rng.randint(1, most)])
    return g.op("slice", [x], shape=shape, start=start, step=step)


def pad(g, x, dims, edges):
    (low, high, gaps), shape = ([0] * len(x.shape) for _ in range(3)), list(x.shape)
    for dim in dims:
        low[dim], high[dim], gaps[dim] = edges()
        shape[dim] += low[dim] + high[dim] + (shape[dim] - 1) * gaps[dim]
        g.require(shape[dim] > 0)
    return g.op("pad", [x, g.operand(x.type, ())], shape=shape, low=low, high=high, interior=gaps)


def spread(g, x):
    def edges():
        return g.rng.randint(-4, 9), g.rng.randint(-4, 9), g.choice([0, 0, 1, 2])

    return pad(g, x, some_dims(g, x), edges)


def extended(g, x):
    dim = g.choice(some_dims(g, x))
    shapes = [with_size(x.shape, dim, g.size(fixed=True)) for _ in range(g.choice([1, 1, 2]))]
    more = [
        g.op("broadcast", [g.operand(x.type, ())], shape=shape)
        if g.chance(0.3)
        else g.operand(x.type, shape)
        for shape in shapes
    ]
    return joined(g, g.shuffled([x, *more]), dim)


def with_margins(g, x, dims, width):
    """As NumPy's pad does it, with a constant, by wrapping around or by reflecting."""
    mode = g.choice(["constant", "wrap", "reflect"])
    if mode == "constant":
        return pad(g, x, dims, lambda: (width, width, 0))
    for dim in dims:
        g.require(x.shape[dim] >= width)
        first, last = (sliced(g, x, dim, start, width) for start in (0, x.shape[dim] - width))
        if mode == "reflect":
            last, first = (g.op("reverse", [edge], dims=[dim]) for edge in (first, last))
        x = joined(g, [last, x, first], dim)
    return x


def stencil(g, x):
    """Its taps' halos overlap, and reach into the corners."""
    dims, width = some_dims(g, x), g.choice([1, 1, 2, 6])
    wide = with_margins(g, x, dims, width)
    for _ in range(g.choice([1, 2, 4, 11])):
        start = [g.rng.randint(0, 2 * width) * (dim in dims) for dim in range(len(x.shape))]
        tap = g.op("slice", [wide], shape=x.shape, start=start)
        x = g.op("xor" if x.type == "i1" else "add", [x, tap])
    return x


def resized(g, x):
    """Looks up known indices that rise about evenly."""
    dim = g.choice(some_dims(g, x))
    old = x.shape[dim]
    new = g.rng.randint(old // 2 + 1, 2 * old + 1)
    indices = [min(place * old // new + g.choice([0, 0, 1]), old - 1) for place in range(new)]
    letters = "abcdefgh"[: len(x.shape)]
    equation = f"{letters},z->{letters.replace(letters[dim], 'z')}"
    operands = [x, g.constant("i32", indices)]
    return g.op("gather", operands, shape=with_size(x.shape, dim, new), equation=equation)


def regrouped(g, x):
    """Reverses each group of elements. Uneven shards of the groups end at other places."""
    dim = g.choice(some_dims(g, x))
    size = x.shape[dim]
    widths = [width for width in range(2, size) if size % width == 0]
    g.require(widths)
    width = g.choice(widths)
    groups = g.op("reshape", [x], shape=(*x.shape[:dim], size // width, width, *x.shape[dim + 1 :]))
    return g.op("reshape", [g.op("reverse", [groups], dims=[dim + 1])], shape=x.shape)


def shifted_at_any_size(g, x):
    """Along a variable size: "n1" is "n" + 1."""
    g.require({"n", "n1"} & {*x.shape})
    dim = next(dim for dim, size in enumerate(x.shape) if size in ("n", "n1"))
    size, others = x.shape[dim], [other for other in some_dims(g, x) if g.chance(0.3)]
    way = g.choice(["pad", "pad", "resize", "resize", "resize", "row"])
    if way == "row":
        return sliced(g, x, dim, g.choice([0, -1]), 1)
    if way == "pad":
        (low, high), shape = ([0] * len(x.shape) for _ in range(2)), list(x.shape)
        shape[dim], low[dim] = g.choice(["n", "n1"]), g.rng.randint(-3, 3)
        high[dim] = (shape[dim] == "n1") - (size == "n1") - low[dim]
        for other in others:
            low[other], high[other] = 1, -1
        return g.op("pad", [x, g.operand(x.type, ())], shape=shape, low=low, high=high)
    if size == "n1":
        return sliced(g, x, dim, g.choice([0, 1]), "n")
    margin = (
        sliced(g, x, dim, -1, 1) if g.chance(0.5) else g.operand(x.type, with_size(x.shape, dim, 1))
    )
    return g.op(
        "concatenate", g.shuffled([x, margin]), shape=with_size(x.shape, dim, "n1"), dim=dim
    )


def looped(g, x):
    g.require(g.depth == 0)
    inputs = [g.constant("i32", 0), x]
    with g.block(inputs) as condition:
        operands = [condition.arguments[0], g.constant("i32", 2)]
        condition.yields = [g.op("compare", operands, "i1", predicate="lt")]
    with g.block(inputs) as body:
        count, value = body.arguments
        value = g.choice([roll, stencil, reverse])(g, value)
        body.yields = [g.op("add", [count, g.constant("i32", 1)]), value]
    results = (Value(value.type, value.shape) for value in inputs)
    return g.emit("while", inputs, *results, regions=[condition, body])[1]


def neighbours(g):
    """The input and the result have the same axes on the same dimensions, so halos are cheapest."""
    rank, type = g.choice([1, 2, 2, 3]), g.type([*FLOATS, "i8", "i64", "i1"])
    shape = [g.choice([2, 3, 5, 7, 8, 12, 16, 24, 25][: 12 - 2 * rank]) for _ in range(rank)]
    if rank > 1 and g.chance(g.variable_share):
        shape[g.rng.randrange(rank)] = "n"
    dims, pending = [[] for _ in shape], []
    for axis in random_axes(g.rng, g.mesh):
        (pending if type != "i1" and g.chance(0.1) else g.choice(dims)).append(axis)
    x = y = g.fresh(type, shape, g.data(type, shape))
    sharding = spelled([braces(axes) for axes in dims], pending)
    share, g.annotated_share = g.annotated_share, 0
    try:
        for _ in range(g.choice([1, 1, 2, 3])):
            y = g.op("constraint", [y])
            g.ops[-1].shardings = [sharding]
            moves = [
                roll,
                reverse,
                strided,
                spread,
                extended,
                stencil,
                looped,
                resized,
                resized,
                regrouped,
            ]
            y = g.choice(moves + [shifted_at_any_size] * 7 * bool({"n", "n1"} & {*y.shape}))(g, y)
        y = g.op("constraint", [y])
        g.ops[-1].shardings = [sharding]
    finally:
        g.annotated_share = share
    if type in FLOATS and all(op.name != "while" for op in g.ops) and g.chance(0.5):
        weighted = g.op("mul", [y, g.fresh(type, y.shape, g.data(type, y.shape))])
        differentiate(g, total(g, weighted, "f64" if type == "f64" else "f32"), [x])


MODELS += [neighbours] * 4
