"""The meaning of the pooling ops and of `normalize`, and their makers."""

import itertools
import math

import numpy as np

from .convolution import strided_size
from .makers import NUMBERS, any_dim, maker, without
from .program import FLOATS, TYPES, Value, wide
from .reference import COMBINERS, is_float, neutral, op


def offsets_of(image, pooled, window, strides, low, dilation):
    """For each offset: which windows have an element there, and where those elements lie."""
    for steps in itertools.product(*map(range, window)):
        places = [
            np.arange(count) * stride - edge + step * gap
            for count, stride, edge, step, gap in zip(
                pooled, strides, low, steps, dilation, strict=True
            )
        ]
        exist = [(at >= 0) & (at < size) for at, size in zip(places, image, strict=True)]
        yield np.ix_(*exist), np.ix_(*(at[e] for at, e in zip(places, exist, strict=True)))


@op
def pool(call, x, kind, **windows):
    result = np.full(call.shape, neutral(kind, x), x.dtype)
    for having, places in offsets_of(x.shape, call.shape, **windows):
        result[having] = COMBINERS[kind](result[having], x[places])
    return result


@op
def pool_argmax(call, x, smallest=False, by_comparison=False, **windows):
    worst = np.full(call.shape, neutral("min" if smallest else "max", x), x.dtype)
    leader, best = worst, np.full(call.shape, -1)
    for offset, (having, places) in enumerate(offsets_of(x.shape, call.shape, **windows)):
        new, competes = worst.copy(), np.full(call.shape, by_comparison)
        new[having], competes[having] = x[places], True
        if by_comparison:
            leads = ~(leader <= new if smallest else leader >= new)
        else:
            leads = (new < leader if smallest else new > leader) | (is_float(x) and np.isnan(new))
        leads = competes & (leads | (best < 0))
        leader, best = np.where(leads, new, leader), np.where(leads, offset, best)
    return np.maximum(best, 0).astype(TYPES[call.type])


@op
def unpool(call, x, offsets=None, **windows):
    result = np.zeros(call.shape, x.dtype)
    for offset, (having, places) in enumerate(offsets_of(call.shape, x.shape, **windows)):
        result[places] += (
            x[having] if offsets is None else np.where(offsets == offset, x, 0)[having]
        )
    return result


@op
def normalize(call, x, gain=1, bias=0, *, dims, epsilon):
    count = np.float64(math.prod(x.shape[dim] for dim in dims))
    if not count:
        return x, *[np.full(without(x.shape, dims, True), np.nan)] * 2
    mean = x.sum(tuple(dims), keepdims=True) / count
    variance = ((x - mean) ** 2).sum(tuple(dims), keepdims=True) / count
    return (x - mean) / np.sqrt(variance + epsilon) * gain + bias, mean, variance


def random_windows(g, shape, is_image):
    """The attributes, and the shape of the other tensor."""
    rows, chosen = [], g.subset(range(len(shape)), 0.4) or [g.rng.randrange(len(shape))]
    for dim, size in enumerate(shape):
        if dim not in chosen:
            rows.append((1, 1, 0, 1, size))
            continue
        window, stride = g.choice([1, 2, 2, 3, 3, 5]), g.choice([1, 1, 2, 2, 3])
        gap, low = (
            g.choice([1, 1, 1, 2]),
            g.choice([0, 0, window // 2, window // 2, window - 1, -1]),
        )
        spare = 2 * low - (window - 1) * gap - 1
        if isinstance(size, str):
            other = strided_size(g, size, stride)[0] if is_image else "n" if size != "m" else "m"
            rows.append((window, stride, low, gap, other))
        elif is_image:
            rows.append((window, stride, low, gap, (size + spare) // stride + 1 + g.chance(0.2)))
        else:
            rows.append(
                (window, stride, low, gap, (size - 1) * stride - spare + g.rng.randrange(stride))
            )
    *lists, other = map(list, zip(*rows, strict=True))
    g.require(
        all(isinstance(size, str) or size >= 0 for size in other) and math.prod(lists[0]) <= 50
    )
    return dict(zip(["window", "strides", "low", "dilation"], lists, strict=True)), tuple(other)


@maker(4)
def pooling(g):
    x = g.pick(min_rank=1)
    windows, shape = random_windows(g, x.shape, True)
    if g.chance(0.8):
        kind = g.choice(["max", "min", *["sum", "sum"] * (x.type != "i1")])
        g.op("pool", [x], shape=shape, kind=kind, **windows)
        return
    options = {"smallest": g.chance(0.3), "by_comparison": g.chance(0.5)}
    offsets = g.op("pool_argmax", [x], g.choice(["ui8", "i32"]), shape, **options, **windows)
    if g.chance(0.7):
        g.op(
            "unpool", [g.operand(g.choice(list(NUMBERS)), shape), offsets], shape=x.shape, **windows
        )


@maker(2)
def unpooling(g):
    x = g.pick(NUMBERS, min_rank=1)
    windows, shape = random_windows(g, x.shape, False)
    offsets = [g.indices(x.shape, math.prod(windows["window"]), "zero")] * g.chance(0.4)
    g.op("unpool", [x, *offsets], shape=shape, **windows)


@maker(3)
def normalizing(g):
    x = g.pick(FLOATS, min_rank=1)
    dims = g.subset(range(len(x.shape))) or [any_dim(g, x)]
    g.require(all(x.shape[dim] != 0 and "m" not in str(x.shape[dim]) for dim in dims))
    shape = [1 if g.chance(0.5) else size for size in x.shape][g.choice([0, 0, 1]) :]
    type = g.choice([x.type, wide(x.type)])
    affine = [g.operand(type, shape) for _ in range(g.choice([0, 1, 2, 2]))]
    statistics = [Value(wide(x.type), without(x.shape, dims, True)) for _ in range(2)]
    g.emit("normalize", [x, *affine], Value(x.type, x.shape), *statistics, dims=dims, epsilon=0.125)
