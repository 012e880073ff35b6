"""Reductions and scans."""

import math
from collections.abc import Sequence
from typing import Any

from ...spmd.builder import LETTERS
from ...spmd.graph import Value
from ...spmd.types import FLOATS, Type, largest, replaced
from .call import Call, translates

KINDS = {"amax": "max", "amin": "min", "prod": "product", "any": "max", "all": "min"}

Dims = Sequence[int] | int | None


def _dims(x: Value, dims: Dims) -> Sequence[int]:
    return [dims] if isinstance(dims, int) else dims or range(x.rank)


@translates("sum sum.dim_IntList mean mean.dim prod prod.dim_int amax amin max min")
@translates("any any.dim any.dims all all.dim all.dims")
def reduce(call: Call, x: Value, dims: Dims = None, keep: bool = False) -> Value:
    logical = call.name in ("any", "all")
    x = call.tensor(x, "i1" if logical else None)
    if logical and dims == []:  # For the other reductions, no dimension means all.
        return x
    return call.b.reduce(KINDS.get(call.name, call.name), x, _dims(x, dims), keep)


@translates("argmax argmin")
def argmax(call: Call, x: Value, dim: int | None = None, _keep: bool = False) -> Value:
    if dim is None or not x.rank:
        x, dim = call.flattened(x, 0), 0
    type = Type("i64", replaced(x.shape, dim))
    return call.b.op("argmax", [x], type, dim=dim % x.rank, smallest="min" in call.name)


def first_extreme(call: Call, x: Value, dim: int) -> Value:
    """The first of equal extremes gets all of the gradient, which a reduction would share."""
    term = LETTERS[: x.rank]
    rows = term.replace(term[dim], "")
    return call.b.gather(x, [argmax(call, x, dim)], [term, rows], rows)


@translates("max.dim min.dim")
def extreme(call: Call, x: Value, dim: int, _keep: bool = False) -> list[Value]:
    has_gradient = call.trains and x.rank and x.dtype in FLOATS
    return [(first_extreme if has_gradient else reduce)(call, x, dim), argmax(call, x, dim)]


@translates("var.correction var_mean.correction")
def variance(
    call: Call, x: Value, dims: Dims = None, correction: float | None = None, **_options: Any
) -> list[Value]:
    b, dims, x = call.b, _dims(x, dims), call.b.widen(x)
    mean = b.reduce("mean", x, dims, keep=True)
    count = call.tensor(math.prod(call.example(0).shape[dim] for dim in dims), call.wide)
    degrees = b.apply("max", count - (1 if correction is None else correction), 0)
    return [b.reduce("sum", (x - mean) * (x - mean), dims) / degrees, mean][: len(call.types)]


@translates("std.correction std_mean.correction", traced_gradient=True)
def deviation(call: Call, *arguments: Any, **options: Any) -> list[Value]:
    square, *mean = variance(call, *arguments, **options)
    return [call.b.apply("sqrt", square), *mean]


@translates("linalg_vector_norm", traced_gradient=True)
def norm(call: Call, x: Value, order: float = 2, dims: Dims = None, _keep: bool = False) -> Value:
    b, dims, x = call.b, _dims(x, dims), call.tensor(x, call.wide)
    if order == 2:
        return b.apply("sqrt", b.reduce("sum", x * x, dims))
    if order == 0:
        return b.reduce("sum", b.cast(b.compare("ne", x, 0), call.wide), dims)
    if math.isinf(order):
        return b.reduce("max" if order > 0 else "min", b.apply("abs", x), dims)
    return b.apply(
        "pow", b.reduce("sum", b.apply("pow", b.apply("abs", x), order), dims), 1 / order
    )


@translates("cumsum cumprod")
def scan(call: Call, x: Value, dim: int) -> Value:
    kind = "sum" if call.name == "cumsum" else "product"
    x = call.b.with_a_dimension(call.tensor(x))
    return call.b.op("scan", [x], x.type, kind=kind, dim=dim % x.rank)


@translates("cummax cummin")
def running_extreme(call: Call, x: Value, dim: int) -> list[Value]:
    """The index is that of the latest element which equalled the extreme, or was NaN."""
    b, x = call.b, call.b.with_a_dimension(x)
    dim %= x.rank
    values = b.op("scan", [x], x.type, kind=call.name.removeprefix("cum"), dim=dim)
    leads = b.apply("or", b.compare("eq", x, values), b.compare("ne", x, x))
    places = b.reshape(b.iota(x.shape[dim]), replaced((1,) * x.rank, dim, x.shape[dim]))
    places = b.where(leads, places, 0)
    return [values, b.op("scan", [places], places.type, kind="max", dim=dim)]


@translates("logcumsumexp", traced_gradient=True)
def running_log_sum_exp(call: Call, x: Value, dim: int) -> Value:
    """Each round doubles the run of elements that a result covers, so no sum can underflow."""
    b, x = call.b, call.b.move(call.b.with_a_dimension(call.b.widen(x)), dim, -1)
    places = b.iota(x.shape[-1])
    for power in range((largest(x.shape[-1]) - 1).bit_length()):
        earlier = b.take(x, -1, b.apply("max", places - (1 << power), 0))
        high, low = b.apply("max", x, earlier), b.apply("min", x, earlier)
        gap = b.where(b.compare("eq", high, low), 0, low - high)
        total = high + b.apply("log1p", b.apply("exp", gap))
        x = b.where(b.compare("ge", places, 1 << power), total, x)
    return b.move(x, -1, dim)
