"""Reductions of the elements that share an index, and of bags of embeddings."""

import math
from typing import Any

import torch

from ...spmd.builder import LETTERS, Builder
from ...spmd.graph import Value
from ...spmd.types import ELEMENT_TYPES, FLOATS, Type, replaced
from ..sizes import Unsupported
from .call import Argument, Call, translates
from .indexing import Lookup, along, scatter_elements
from .ordering import search

KINDS = {"sum": "sum", "mean": "sum", "prod": "product", "amax": "max", "amin": "min"}
BAG_MODES = ("sum", "mean", "max")


def _identity(kind: str, dtype: str) -> float:
    if dtype == "i1" or kind in ("sum", "product"):
        return kind in ("product", "min")
    if dtype in FLOATS:
        return math.inf if kind == "min" else -math.inf
    limits = torch.iinfo(getattr(torch, ELEMENT_TYPES[dtype]))
    return limits.max if kind == "min" else limits.min


def _counts(b: Builder, lookup: Lookup, type: Type) -> Value:
    """How many updates land on each element of a tensor of this type."""
    zeros = b.full(0, Type("i64", type.shape))
    return lookup.scatter(b, "sum", zeros, b.full(1, Type("i64", lookup.shape(zeros))))


def _reduced(
    b: Builder,
    lookup: Lookup,
    x: Value,
    updates: Value,
    counts: Value,
    how: str,
    include_self: bool,
) -> Value:
    kind, dtype, x = KINDS[how], x.dtype, b.widen(x)
    start = x if include_self else b.full(_identity(kind, x.dtype), x.type)
    y = lookup.scatter(b, kind, start, b.widen(updates))
    if how == "mean":
        terms = b.cast(b.apply("max", counts + include_self, 1), x.dtype)
        y = y / terms if dtype in FLOATS else b.floor_divide(y, terms)
    return b.cast(y if include_self else b.where(b.compare("gt", counts, 0), y, x), dtype)


@translates("scatter_reduce.two", traced_gradient=True)
def scatter_reduce(
    call: Call,
    x: Value,
    dim: int,
    index: Value,
    source: Argument,
    how: str,
    include_self: Any = True,
) -> Value:
    def write(lookup: Lookup, part: Value, updates: Value) -> Value:
        counts = _counts(call.b, lookup, part.type)
        return _reduced(call.b, lookup, part, updates, counts, how, include_self)

    return scatter_elements(call, x, dim, index, source, write)


@translates("scatter.reduce scatter.value_reduce")
def scatter_and_combine(call: Call, *arguments: Any, reduce: str) -> Value:
    x, dim, index, source = arguments
    return scatter_reduce(call, x, dim, index, source, "sum" if reduce == "add" else "prod")


@translates("index_reduce", traced_gradient=True)
def index_reduce(
    call: Call, x: Value, dim: int, index: Value, source: Value, how: str, include_self: Any = True
) -> Value:
    b = call.b
    x, index, source = map(b.with_a_dimension, (x, index, source))
    counts = _counts(b, Lookup([index], ["a", "z"], "z"), Type("i64", (x.shape[dim],)))
    counts = b.reshape(counts, replaced((1,) * x.rank, dim, x.shape[dim]))
    return _reduced(
        b, along(x, dim, index, elementwise=False), x, source, counts, how, include_self
    )


@translates("segment_reduce")
def segment_reduce(
    call: Call,
    x: Value,
    how: str,
    lengths: Value | None = None,
    offsets: Value | None = None,
    axis: int = 0,
    initial: float | None = None,
    **_options: Any,
) -> Value:
    b, x, axis, kind = call.b, call.b.widen(x), axis % x.rank, KINDS.get(how, how)
    bounds = call.tensor(offsets or lengths, "i64")
    bounds = bounds if offsets else b.op("scan", [bounds], bounds.type, kind="sum", dim=-1)
    places = b.broadcast(b.iota(x.shape[axis]), x.shape[: axis + 1])
    owners = search(b, bounds, places, right=True) - bool(offsets)
    term = LETTERS[: x.rank]
    output = term.replace(term[axis], "z")
    lookup = Lookup([owners], [term, output[: axis + 1]], output, drops=True)
    start = _identity(kind, x.dtype) if initial is None else initial
    y = lookup.scatter(b, kind, b.full(start, Type(x.dtype, call.shape)), x)
    if how != "mean":
        return y
    counts = b.cast(_counts(b, lookup, y.type), y.dtype)
    return y / (counts if initial is None else b.apply("max", counts, 1))


@translates("embedding_bag embedding_bag.padding_idx")
def embedding_bag(
    call: Call,
    table: Value,
    indices: Value,
    offsets: Value,
    scale_by_frequency: bool = False,
    mode: int = 0,
    _sparse: bool = False,
    weights: Value | None = None,
    _has_last_offset: bool = False,
    padding_idx: int | None = None,
) -> list[Value | None]:
    """The other results serve only PyTorch's backward op."""
    if scale_by_frequency and call.trains:
        raise Unsupported("scale_grad_by_freq")
    b, (count,), (bags, width) = call.b, indices.shape, call.shape
    owners = search(b, b.cast(offsets, "i64"), b.iota(count), right=True) - 1
    if padding_idx is not None:
        padding = call.tensor(padding_idx % call.example(0).shape[0], indices.dtype)
        owners = b.where(b.compare("eq", indices, padding), -1, owners)
    rows = b.widen(b.take(table, 0, indices))
    rows = rows * b.reshape(b.widen(weights), (count, 1)) if weights else rows
    lookup = Lookup([owners], ["bd", "n"], "nd", drops=True)
    sizes = _counts(b, lookup, Type("i64", (bags, 1))) if mode else b.scalar(1, "i64")
    zeros = b.full(0, Type(rows.dtype, call.shape))
    if BAG_MODES[mode] != "max":
        y = lookup.scatter(b, "sum", zeros, rows) / b.cast(b.apply("max", sizes, 1), rows.dtype)
        return [y, None, None, None]
    y = _reduced(b, lookup, zeros, rows, sizes, "amax", include_self=False)
    if call.trains:  # The first of equal maxima gets all of the gradient.
        end = b.size_value(count)
        loses = b.compare("lt", rows, lookup.gather(b, y))
        places = b.where(loses, end, b.reshape(b.iota(count), (count, 1)))
        first = lookup.scatter(b, "min", b.broadcast(end, (bags, width)), places)
        y = Lookup([first], ["nd", "bd"], "bd", drops=True).gather(b, rows)
    return [y, None, None, None]
