"""Reads and writes by index."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...spmd.builder import LETTERS, Builder, equation, letter_sizes
from ...spmd.graph import Value
from ...spmd.types import FLOATS, Shape, Size, Type, broadcast_shapes, replaced
from ..sizes import Unsupported, expression
from .call import Argument, Call, fixed, translates
from .elementwise import multiply
from .shape import slice_positions


@translates("embedding")
def embedding(
    call: Call,
    table: Value,
    indices: Value,
    padding_idx: int = -1,
    scale_by_frequency: bool = False,
    _sparse: bool = False,
) -> Value:
    if scale_by_frequency and call.trains:
        raise Unsupported("scale_grad_by_freq")
    if table.dtype not in FLOATS:
        return call.b.take(table, 0, indices)
    padding = padding_idx if padding_idx >= 0 else None
    return call.b.op("embedding", [table, indices], call.type, padding_idx=padding)


@dataclass
class Lookup:
    """A gather's equation: `terms` name the indexed tensor's dimensions, then the indices'."""

    indices: list[Value]
    terms: list[str]
    output: str
    drops: bool = False  # whether an index that is out of range is passed over, and no error

    def gather(self, b: Builder, x: Value) -> Value:
        text, policy = equation(self.terms, self.output), "zero" if self.drops else None
        type = Type(x.dtype, self.shape(x))
        return b.op("gather", [x, *self.indices], type, equation=text, out_of_range=policy)

    def scatter(self, b: Builder, kind: str, x: Value, updates: Value) -> Value:
        text, policy = equation(self.terms, self.output), "drop" if self.drops else None
        kind = {"sum": "max", "product": "min"}.get(kind, kind) if x.dtype == "i1" else kind
        operands = [x, updates, *self.indices]
        return b.op("scatter", operands, x.type, kind=kind, equation=text, out_of_range=policy)

    def shape(self, x: Value) -> Shape:
        sizes = letter_sizes(self.terms, [x, *self.indices])
        return tuple(sizes[letter] for letter in self.output)


def _wrapped(call: Call, index: Value, size: Size) -> Value:
    if index.dtype in ("i1", "ui8"):
        raise Unsupported("a boolean index, whose result's size depends on the data")
    length = call.b.cast(call.sizes.value(call.b, size), index.dtype)
    return call.b.where(call.b.compare("lt", index, 0), index + length, index)


def _advanced(call: Call, x: Value, indices: Sequence[Value | None]) -> tuple[Lookup, Shape]:
    """NumPy's advanced indexing, and its result's shape. The lookup's lacks the indices' 1s."""
    given = {dim: index for dim, index in enumerate(indices) if index}
    shape = broadcast_shapes(*(index.shape for index in given.values()))
    term, fresh = LETTERS[: x.rank], LETTERS[x.rank :][: len(shape)]
    lookup = Lookup([], [term], "")
    for dim, index in given.items():
        index = _wrapped(call, index, call.example(0).shape[dim])
        index, index_term = call.b.squeeze(index, fresh[len(shape) - index.rank :])
        lookup.indices.append(index)
        lookup.terms.append(index_term)
    at = min(given) if max(given) - min(given) < len(given) else 0
    rest = [(term[dim], size) for dim, size in enumerate(x.shape) if dim not in given]
    dims = [*rest[:at], *zip(fresh, shape, strict=True), *rest[at:]]
    lookup.output = "".join(c for c, size in dims if size != 1 or c not in fresh)
    return lookup, tuple(size for _, size in dims)


@translates("index.Tensor _unsafe_index.Tensor")
def index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    if x.rank == 2 and x.dtype in FLOATS and len(indices) == 1 and indices[0]:
        return embedding(call, x, _wrapped(call, indices[0], call.example(0).shape[0]))
    return _advanced(call, x, indices)[0].gather(call.b, x)


def _spread(b: Builder, mask: Value, values: Value, dim: int) -> Value:
    """Puts the mask's dimensions in place of `dim`. Its kth true element gets the kth value."""
    counts = b.cast(mask, "i64")
    ranks = counts * 0
    for last in reversed(range(mask.rank)):
        ranks += b.op("scan", [counts], counts.type, kind="sum", dim=last) - counts
        counts = b.reduce("sum", counts, [last], keep=True)
    return b.take(values, dim, b.where(mask, ranks, 0))


@translates("masked_scatter")
def masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> Value:
    """A mask that was expanded over the last dimensions, as for image tokens, picks whole rows."""
    b, total, shape = call.b, call.example(2).numel(), call.node.meta["val"].shape
    if 0 in source.shape or 0 in call.shape:
        return b.broadcast(x, call.shape)
    mask, rank = mask.op.operands[0] if mask.op.name == "broadcast" else mask, len(shape)
    mask = b.reshape(mask, (1,) * (rank - mask.rank) + mask.shape)
    while (
        rank and mask.shape[rank - 1] == 1 and expression(total % math.prod(shape[rank - 1 :])) == 0
    ):
        rank -= 1
    count = call.sizes.size(total // math.prod(shape[rank:]))
    picks = b.broadcast(b.reshape(mask, mask.shape[:rank]), call.shape[:rank])
    return b.where(mask, _spread(b, picks, b.reshape(source, (count, *call.shape[rank:])), 0), x)


def _put_by_mask(b: Builder, x: Value, dim: int, mask: Value, values: Value, adds: bool) -> Value:
    """`x[..., mask] = values`. The values say how many elements the mask picks."""
    rank = x.rank - mask.rank + 1
    values = b.reshape(values, ((1,) * rank + values.shape)[-rank:])
    if values.shape[dim] == 0:
        return x
    if values.shape[dim] == 1:
        values = b.reshape(values, replaced(values.shape, dim, *[1] * mask.rank))
    else:
        values = _spread(b, mask, values, dim)
    if adds:
        values = b.apply("or" if x.dtype == "i1" else "add", x, values)
    return b.where(b.reshape(mask, mask.shape + (1,) * (rank - 1 - dim)), values, x)


@translates("index_put", traced_gradient=True)
def index_put(
    call: Call, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value:
    b, values = call.b, call.tensor(values)
    (dim, first), *others = ((dim, index) for dim, index in enumerate(indices) if index)
    if first.dtype == "i1" and not others:
        return _put_by_mask(b, x, dim, first, values, accumulate)
    lookup, shape = _advanced(call, x, indices)
    values = b.reshape(values, values.shape[max(0, values.rank - len(shape)) :])
    updates = b.reshape(b.broadcast(values, shape), lookup.shape(x))
    return lookup.scatter(b, "sum" if accumulate else "set", x, updates)


def along(x: Value, dim: int, index: Value, elementwise: bool) -> Lookup:
    """An index for one dimension: a vector, or one entry per element of the result."""
    term = LETTERS[: x.rank]
    output = term.replace(term[dim], "z")
    return Lookup([index], [term, output if elementwise else "z"], output)


@translates("index_select")
def index_select(call: Call, x: Value, dim: int, index: Value) -> Value:
    return call.b.take(call.b.with_a_dimension(x), dim, index)


def _diagonal(b: Builder, rank: int, length: Size, offset: int, first: int, second: int) -> Lookup:
    offset = fixed(offset, "an offset")
    term, places = LETTERS[:rank], b.iota(length)
    rest = term.replace(term[first], "").replace(term[second], "")
    starts = {first % rank: max(-offset, 0), second % rank: max(offset, 0)}
    return Lookup([places + starts[dim] for dim in sorted(starts)], [term, "z", "z"], rest + "z")


@translates("diagonal")
def diagonal(call: Call, x: Value, offset: int = 0, first: int = 0, second: int = 1) -> Value:
    return _diagonal(call.b, x.rank, call.shape[-1], offset, first, second).gather(call.b, x)


@translates("diagonal_scatter")
def diagonal_scatter(
    call: Call, x: Value, source: Value, offset: int = 0, first: int = 0, second: int = 1
) -> Value:
    lookup = _diagonal(call.b, x.rank, source.shape[-1], offset, first, second)
    return lookup.scatter(call.b, "set", x, call.tensor(source))


@translates("index_add")
@translates("index_copy", traced_gradient=True)
def index_copy(
    call: Call, x: Value, dim: int, index: Value, source: Value, alpha: Argument = 1
) -> Value:
    x, index, source = map(call.b.with_a_dimension, (x, index, source))
    lookup = along(x, dim, index, elementwise=False)
    kind = "set" if call.name == "index_copy" else "sum"
    source = source if alpha == 1 else call.tensor(multiply(call, source, alpha))
    return lookup.scatter(call.b, kind, x, source)


def _cropped(b: Builder, x: Value, shape: Shape) -> Value:
    for dim, size in enumerate(shape):
        x = b.slice(x, dim, 0, size)
    return x


@translates("gather")
def gather(call: Call, x: Value, dim: int, index: Value, **_options: Any) -> Value:
    x, index = map(call.b.with_a_dimension, (x, index))
    x = _cropped(call.b, x, replaced(index.shape, dim, x.shape[dim]))
    return along(x, dim, index, elementwise=True).gather(call.b, x)


def scatter_elements(
    call: Call,
    x: Value,
    dim: int,
    index: Value,
    source: Argument,
    write: Callable[[Lookup, Value, Value], Value],
) -> Value:
    """Has `write` apply the updates to the part of `x` that the index covers."""
    b, source = call.b, call.tensor(source)
    x, index = map(b.with_a_dimension, (x, index))
    if 0 in index.shape:
        return x
    updates = _cropped(b, source, index.shape) if source.rank else b.broadcast(source, index.shape)
    part = _cropped(b, x, replaced(index.shape, dim, x.shape[dim]))
    y = write(along(x, dim, index, elementwise=True), part, updates)
    if y.shape == x.shape:
        return y
    pairs = zip(x.shape, y.shape, strict=True)
    rest = [0 if n == m else fixed(n, "a size") - fixed(m, "a size") for n, m in pairs]

    def padded(value: Value) -> Value:
        operands, type = [value, b.scalar(0, value.dtype)], Type(value.dtype, x.shape)
        return b.op("pad", operands, type, low=[0] * x.rank, high=rest)

    return b.where(padded(b.full(True, Type("i1", y.shape))), padded(y), x)


@translates("scatter.value scatter_add")
@translates("scatter.src", traced_gradient=True)
def scatter(call: Call, x: Value, dim: int, index: Value, source: Argument) -> Value:
    def write(lookup: Lookup, part: Value, updates: Value) -> Value:
        return lookup.scatter(call.b, "sum" if call.name == "scatter_add" else "set", part, updates)

    return scatter_elements(call, x, dim, index, source, write)


@translates("slice_scatter")
def slice_scatter(
    call: Call,
    x: Value,
    source: Value,
    dim: int = 0,
    start: Argument = None,
    _end: Any = None,
    step: Argument = 1,
) -> Value:
    if source.shape == x.shape:
        return source
    index = slice_positions(call, dim, start, source.shape[dim], step)
    return along(x, dim, index, elementwise=False).scatter(call.b, "set", x, call.tensor(source))


@translates("select_scatter")
def select_scatter(call: Call, x: Value, source: Value, dim: int, index: Argument) -> Value:
    return slice_scatter(call, x, call.b.reshape(source, replaced(x.shape, dim, 1)), dim, index)
