"""Makers of manual regions, and of what only stands inside them."""

from contextlib import contextmanager

from .makers import maker, stand_in, with_size
from .program import TYPES, RankNumber, Value, factors, product
from .ranks import Axes, Axis, Boundaries, Boundary
from .shardings import braces, random_axes, spelled


@contextmanager
def changed(g, **fields):
    old = {name: getattr(g, name) for name in fields}
    vars(g).update(fields)
    try:
        yield
    finally:
        vars(g).update(old)


def divided(size, ranks):
    """None unless the ranks divide the size."""
    constant = product([word for word in factors(size) if isinstance(word, int)])
    names = [word for word in factors(size) if isinstance(word, str)]
    return None if constant % ranks else product([*names, constant // ranks])


def pieces(g, axis):
    majors = [major for major in range(2, axis.size) if axis.size % major == 0]
    if not majors or g.chance(0.7):
        return [axis]
    major = g.choice(majors)
    return [axis._replace(size=major), axis._replace(size=axis.size // major, major=major)]


def random_group(g, axes):
    choices = g.shuffled([piece for axis in axes for piece in pieces(g, axis)])
    g.require(choices)
    return Axes(choices[: g.choice([1, 1, 2, 3])])


def boundary(g, dims, free, pending=()):
    """Annotates the `free` axes at random, after the manual ones."""
    texts = [list(axes) for axes in dims]
    for axis in random_axes(g.rng, free):
        if texts and g.chance(0.3):
            g.choice(texts).append(axis)
    result = Boundary(spelled([braces(axes + ["?"] * g.chance(0.6)) for axes in texts], pending))
    result.dims, result.pending = list(map(Axes, dims)), Axes(pending)
    return result


def enter_shards(g, x, axes, free):
    dims, shape = [[] for _ in x.shape], list(x.shape)
    for axis in g.shuffled(axes):
        fitting = [dim for dim, size in enumerate(shape) if size and divided(size, axis.size)]
        if fitting and g.chance(0.85):
            dim = g.choice(fitting)
            dims[dim].append(axis)
            shape[dim] = divided(shape[dim], axis.size)
    return boundary(g, dims, free), Value(x.type, tuple(shape))


def leave_shards(g, y, axes):
    """Each manual axis shards the result, leaves it pending, or is reduced over."""
    dims, pending, reduced = [[] for _ in y.shape], [], []
    for axis in g.shuffled(axes):
        ways = [reduced] + [pending] * (y.type != "i1") + dims * 2 * (0 not in y.shape)
        g.choice(ways).append(axis)
    if reduced:
        y = g.op("group_all_reduce", [y], axes=Axes(reduced), kind=reduction_kind(g, y))
    shape = [product([size, Axes(axes).ranks]) for size, axes in zip(y.shape, dims, strict=True)]
    return y, boundary(g, dims, g.mesh, pending), Value(y.type, tuple(shape))


def reduction_kind(g, x):
    return g.choice(["max", "min"] + ["sum", "sum", "sum", "sum", "product"] * (x.type != "i1"))


def collective(g):
    axes, x = random_group(g, g.talking_axes), g.pick()
    name = g.choice(
        ["all_reduce", "permute"] + ["all_gather", "reduce_scatter", "all_to_all"] * bool(x.shape)
    )
    attrs, shape = {"axes": axes}, x.shape
    if name in ("reduce_scatter", "all_to_all"):
        split = attrs["dim" if name == "reduce_scatter" else "split_dim"] = g.rng.randrange(
            len(shape)
        )
        if divided(shape[split], axes.ranks) is None:
            wider = with_size(shape, split, product([shape[split], axes.ranks]))
            x = g.op("group_all_gather", [x], shape=wider, axes=axes, dim=split)
        shape = with_size(x.shape, split, divided(x.shape[split], axes.ranks))
    if name in ("all_gather", "all_to_all"):
        dim = attrs["dim"] = g.rng.randrange(len(shape))
        shape = with_size(shape, dim, product([shape[dim], axes.ranks]))
    if "reduce" in name:
        attrs["kind"] = reduction_kind(g, x)
    if name == "permute":
        attrs["sources"] = [-1 if g.chance(0.2) else i for i in g.shuffled(range(axes.ranks))]
    inputs = [x] + [g.operand(x.type, x.shape)] * g.chance(0.2)
    g.emit(f"group_{name}", inputs, *(Value(x.type, shape) for _ in inputs), **attrs)


def rank_number(g, axes):
    number = g.emit("rank", [], Value("i64", ()), axes=axes)
    return g.emit("cast", [number], RankNumber("i32", ()))


def scaled_by_rank(g):
    x = g.pick(set(TYPES) - {"i1"})
    number = g.op("cast", [rank_number(g, random_group(g, g.manual_axes))], type=x.type)
    g.op("add", [x, number])


def control_flow_by_rank(g):
    """Its collectives keep off the axes along which the ranks disagree."""
    g.require(g.depth < 3)
    axes, x = random_group(g, g.manual_axes), g.pick()
    number, disputed = rank_number(g, axes), {axis.name for axis in axes}
    with changed(g, talking_axes=[axis for axis in g.talking_axes if axis.name not in disputed]):
        if g.chance(0.6):
            branches = []
            for _ in range(g.choice([2, 2, 3])):
                with g.block() as branch:
                    g.grow(g.choice([0, 1, 2]))
                    branch.yields = [stand_in(g, x)]
                branches.append(branch)
            g.emit("case", [number], Value(x.type, x.shape), regions=branches)
            return
        carried = [g.constant("i32", 0), x]
        with g.block(carried) as test:
            test.yields = [g.op("compare", [test.arguments[0], number], type="i1", predicate="lt")]
        with g.block(carried) as body:
            g.grow(g.choice([1, 2]))
            body.yields = [g.op("add", [body.arguments[0], g.constant("i32", 1)]), stand_in(g, x)]
        g.emit("while", carried, *(Value(v.type, v.shape) for v in carried), regions=[test, body])


@maker(4)
def manual_region(g):
    g.require(g.depth < 2 and g.mesh)
    names = g.subset(g.mesh, 0.6) or [g.choice(list(g.mesh))]
    axes = Axes(Axis(name, g.mesh[name], g.mesh[name]) for name in names)
    free = {name: size for name, size in g.mesh.items() if name not in names}
    inputs = [g.pick() for _ in range(g.choice([1, 1, 2]))]
    entries, shards = zip(*(enter_shards(g, x, axes, free) for x in inputs), strict=True)
    for x, shard in zip(inputs, shards, strict=True):  # the first rank's
        whole = g.estimator.values[x]
        corner = tuple(map(slice, g.concrete(shard.shape)))
        g.estimator.values[shard] = whole._replace(data=whole.data[(*corner, ...)])
    weight = sum(g.makers.values()) / 4
    makers = g.makers | {
        collective: 2 * weight,
        scaled_by_rank: weight / 3,
        control_flow_by_rank: weight / 2,
    }
    inside = {"manual_axes": [*g.manual_axes, *axes], "talking_axes": [*g.talking_axes, *axes]}
    with changed(g, mesh=free, makers=makers, **inside), g.block(shards) as body:
        g.grow(g.choice([1, 2, 3, 5]))
        exits = [leave_shards(g, g.pick(), axes) for _ in range(g.choice([1, 1, 2]))]
        body.yields, shardings, results = map(list, zip(*exits, strict=True))
    attrs = {"axes": axes, "from": Boundaries(entries)}
    g.emit("manual", inputs, *results, regions=[body], shardings=shardings, **attrs)
