"""Grouped matrix products, and the histograms that count their groups."""

from typing import Any

from ...spmd.builder import Builder
from ...spmd.graph import Value
from ...spmd.types import FLOATS, Size, Type
from ..sizes import Unsupported
from .call import Call, fixed, translates


def _groups(b: Builder, ends: Value, rows: Size) -> Value:
    """A row's group is the number of groups that have ended before it."""
    places = b.op("iota", [], Type(ends.dtype, (rows, 1)), dim=0)
    return b.reduce("sum", b.cast(b.compare("ge", places, ends), "i32"), [1])


def _by_rows(b: Builder, x: Value, weights: Value, ends: Value, dtype: str) -> Value:
    type = Type(dtype, (x.shape[0], weights.shape[2]))
    return b.op("grouped_matmul", [x, weights, _groups(b, ends, x.shape[0])], type, sorted=True)


@translates("shardc.grouped_mm")
def grouped_mm(call: Call, x: Value, y: Value, offs: Value | None = None, *_types: Any) -> Value:
    """`offs` cuts the rows of a matrix `x`, the columns of a matrix `y`, or what both share."""
    b = call.b
    if not offs:
        return b.einsum(["gmk", "gkn"], "gmn", [x, y], call.dtype)
    if y.rank == 3:
        return _by_rows(b, x, y, offs, call.dtype)
    if x.rank == 3:
        return b.move(_by_rows(b, b.move(y, 0, 1), b.move(x, 1, 2), offs, call.dtype), 0, 1)
    operands = [b.move(x, 0, 1), y, _groups(b, offs, y.shape[0])]
    return b.op("grouped_outer", operands, call.type, sorted=True)


def _bins(call: Call, x: Value, count: int, low: float, high: float) -> Value:
    """Each element's bin, which is out of range if the element is."""
    b, whole = call.b, x.op.operands[0] if x.op.name == "cast" and x.dtype == "f32" else x
    if whole.dtype in ("i32", "i64") and (low, high) == (0, count - 1) and 1 < count <= 1 << 12:
        return whole  # Each integer has a bin of its own.
    x = b.widen(x) if x.dtype in FLOATS else b.cast(x, "f64")
    least, most = b.scalar(low, x.dtype), b.scalar(high, x.dtype)
    if low == high:
        least, most = (b.reduce(kind, x, range(x.rank)) for kind in ("min", "max"))
        margin = b.cast(b.compare("eq", least, most), x.dtype)
        least, most = least - margin, most + margin
    bins = b.apply("min", b.cast((x - least) * count / (most - least), "i64"), count - 1)
    is_inside = b.apply("and", b.compare("ge", x, least), b.compare("le", x, most))
    return b.where(is_inside, bins, -1)


@translates("histc")
def histc(call: Call, x: Value, bins: int = 100, min: float = 0, max: float = 0) -> Value:
    b = call.b
    places = b.with_a_dimension(_bins(call, x, fixed(bins, "a number of bins"), min, max))
    term = "abcdefghijkl"[: places.rank]
    counts, ones = b.full(0, Type("i32", (bins,))), b.full(1, Type("i32", places.shape))
    options = {"kind": "sum", "equation": f"z,{term}->{term}", "out_of_range": "drop"}
    return b.op("scatter", [counts, ones, places], counts.type, **options)


def _are_positions_below(x: Value, count: int) -> bool:
    """Whether the integers come from a top-k or an argmax of at most `count` elements."""
    while x.op.name in ("reshape", "transpose", "slice", "gather") or (
        x.op.name == "cast" and x.dtype in ("i32", "i64")
    ):
        x = x.op.operands[0]
    if x.op.name not in ("argsort", "argmax"):
        return False
    size = x.op.operands[0].shape[x.op.attributes.get("dim", -1)]
    return isinstance(size, int) and size <= count


@translates("shardc.bincount")
def bincount(call: Call, x: Value, weights: Value | None, length: int) -> Value:
    b = call.b
    if call.is_hosted and not _are_positions_below(x, length):
        raise Unsupported("elements that may reach minlength")  # A scatter would drop them there.
    terms = b.cast(weights, call.dtype) if weights else b.full(1, Type("i32", x.shape))
    places = x if x.dtype in ("i32", "i64") else b.cast(x, "i32")
    zeros = b.full(0, Type(terms.dtype, (length,)))
    return b.op("scatter", [zeros, terms, places], zeros.type, kind="sum", equation="z,a->a")
