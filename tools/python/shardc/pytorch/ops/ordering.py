"""Sorting, the statistics that follow from it, and searches in sorted rows."""

import math
from typing import Any

from ...spmd.builder import LETTERS, Builder
from ...spmd.graph import Value
from ...spmd.types import Size, Type, largest, replaced, smallest
from .call import Argument, Call, translates


def argsort(b: Builder, rows: Value, descending: bool = False, count: Size | None = None) -> Value:
    """The first `count` of the indices that sort the last dimension."""
    length = rows.shape[-1]
    count = length if count is None else count
    # The op gives only as many of the first indices as even the shortest row has.
    shape = replaced(rows.shape, -1, count if largest(count) <= smallest(length) else length)
    return b.slice(b.op("argsort", [rows], Type("i32", shape), descending=descending), -1, 0, count)


def search(b: Builder, rows: Value, values: Value, right: bool) -> Value:
    return b.op("searchsorted", [rows, values], Type("i64", values.shape), right=right)


def _picked(b: Builder, rows: Value, index: Value) -> Value:
    """Take-along-axis, in the last dimension."""
    batch = LETTERS[: rows.rank - 1]
    return b.gather(rows, [index], [batch + "Y", batch + "Z"], batch + "Z")


def _rows(b: Builder, x: Value, dim: int) -> Value:
    return b.move(b.with_a_dimension(x), dim, -1)


@translates("sort sort.stable")
def sort(
    call: Call, x: Value, dim: int = -1, descending: bool = False, **_options: Any
) -> list[Value]:
    b = call.b
    if not x.rank:
        return [x, b.scalar(0, "i64")]
    rows = b.move(x, dim, -1)
    order = argsort(b, rows, descending, call.shape[dim])
    return [b.move(_picked(b, rows, order), -1, dim), b.move(order, -1, dim)]


@translates("topk")
def topk(
    call: Call, x: Value, _count: Any, dim: int = -1, descending: bool = True, _sorted: bool = True
) -> list[Value]:
    return sort(call, x, dim, descending)


def _ranked(b: Builder, rows: Value, rank: Value) -> list[Value]:
    """The element of each row that sorting puts at `rank`, and its index."""
    index = _picked(b, argsort(b, rows), b.broadcast(rank, replaced(rows.shape, -1, 1)))
    return [_picked(b, rows, index), index]


@translates("kthvalue")
def kth_value(call: Call, x: Value, k: Argument, dim: int = -1, _keep: bool = False) -> list[Value]:
    return _ranked(call.b, _rows(call.b, x, dim), call.tensor(k, "i64") - 1)


@translates("median.dim nanmedian.dim")
def median(call: Call, x: Value, dim: int, _keep: bool = False) -> list[Value]:
    """NaNs sort after the numbers. Unless they are ignored, the first of them is the median."""
    b, rows = call.b, _rows(call.b, x, dim)
    numbers = b.reduce("sum", b.cast(b.compare("eq", rows, rows), "i64"), [-1], keep=True)
    rank = b.apply("max", numbers - 1, 0) / 2
    if call.name == "median":
        rank = b.where(b.compare("lt", numbers, b.size_value(rows.shape[-1])), numbers, rank)
    return _ranked(b, rows, rank)


@translates("median nanmedian", traced_gradient=True)
def median_of_all(call: Call, x: Value) -> Value:
    if 0 in x.shape:
        return call.b.scalar(math.nan, call.wide)
    return median(call, call.flattened(x, 0), 0)[0]


@translates("mode")
def mode(call: Call, x: Value, dim: int = -1, _keep: bool = False) -> list[Value]:
    """The end of the first of the longest runs in the sorted row."""
    b, rows = call.b, _rows(call.b, x, dim)
    ordered = _picked(b, rows, argsort(b, rows))
    repeats = b.iota(rows.shape[-1]) - search(b, ordered, ordered, right=False)
    column = Type("i64", replaced(rows.shape, -1, 1))
    return _ranked(b, rows, b.op("argmax", [repeats], column, dim=-1))


@translates("searchsorted.Tensor searchsorted.Scalar")
def searchsorted(
    call: Call,
    rows: Argument,
    values: Argument,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
    **_options: Any,
) -> Value:
    rows, values = (call.tensor(x, call.promoted_dtype()) for x in (rows, values))
    rows = _picked(call.b, rows, sorter) if sorter else rows
    return search(call.b, rows, values, right or side == "right")


@translates("bucketize.Tensor bucketize.Scalar")
def bucketize(call: Call, values: Argument, boundaries: Value, **options: Any) -> Value:
    return searchsorted(call, boundaries, values, **options)
