"""Shardings as text: random ones, and all that a small mesh allows."""

import itertools

from .program import joined


def axis_text(name, piece=""):
    return f'"{name}"{piece}'


def braces(axes):
    return f"{{{joined(axes)}}}"


def spelled(dims, pending=(), reduction="sum"):
    return f"[{joined(dims)}]" + (f", {reduction}{braces(pending)}" if pending else "")


def random_axes(rng, mesh):
    """The mesh's axes in any order, some of them split into two sub-axes."""
    axes = []
    for name, size in mesh.items():
        majors = [major for major in range(2, size) if size % major == 0]
        if majors and rng.random() < 0.3:
            major = rng.choice(majors)
            axes += [axis_text(name, f":(1){major}"), axis_text(name, f":({major}){size // major}")]
        else:
            axes.append(axis_text(name))
    return rng.sample(axes, len(axes))


def random_dimension(rng, size, axes):
    majors = [k for k in range(2, size) if size % k == 0] if isinstance(size, int) else []
    if axes and majors and rng.random() < 0.15:
        major, split = rng.choice(majors), rng.randrange(len(axes))
        return f"{major}{braces(axes[:split])}*{size // major}{braces(axes[split:])}"
    return braces(axes + ["?"] * (rng.random() < 0.15))


def random_dimensions(rng, mesh, shape):
    """Each dimension's text, and the axes that are left."""
    dims, unused = [[] for _ in shape], []
    for axis in random_axes(rng, mesh):
        (rng.choice(dims) if dims and rng.random() < 0.7 else unused).append(axis)
    return [random_dimension(rng, *pair) for pair in zip(shape, dims, strict=True)], unused


def random_sharding(rng, mesh, value, pending):
    dims, unused = random_dimensions(rng, mesh, value.shape)
    axes = [axis for axis in unused if pending and rng.random() < 0.35]
    reductions = ["max", "min"] + ["sum"] * 6 * (value.type != "i1")
    return spelled(dims, axes, rng.choice(reductions) if axes else "")


def all_shardings(axes, rank, pending=False):
    """Every way to leave each axis unused, pending, or anywhere among a dimension's axes."""
    texts = []
    for order in itertools.permutations(axes):
        for places in itertools.product(range(-1 - pending, rank), repeat=len(axes)):
            placed = list(zip(order, places, strict=True))
            dims = [braces(axis for axis, at in placed if at == dim) for dim in range(rank)]
            texts.append(spelled(dims, sorted(axis for axis, at in placed if at == -2)))
    return list(dict.fromkeys(texts))
